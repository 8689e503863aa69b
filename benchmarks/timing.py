"""Interleaved timing, and the comparison of values that goes with it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import defgrad as dg

#: Seconds of calls in one contender's turn, and of rest before it, for idle threads to stop spinning.
_TURN, _REST = 0.1, 0.03


def finished(result: Any) -> Any:
    for leaf in dg.tree.leaves(result):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return result


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    finished(call())
    return time.perf_counter() - start


def turn(call: Callable[[], Any]) -> float:
    """The best time of one call, in a short run of them."""
    time.sleep(_REST)
    times = [seconds(call)]
    while sum(times) < _TURN:
        times.append(seconds(call))
    return min(times)


def interleaved(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of each contender's turns, which are taken in rotation."""
    results = [{name: take() for name, take in turns.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in turns}


def require_agreement(what: str, ours: Any, theirs: Any, tolerance: float) -> None:
    for x, y in zip(dg.tree.leaves(ours), dg.tree.leaves(theirs), strict=True):
        x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
        if x.shape != y.shape or not np.linalg.norm(x - y) <= tolerance * np.linalg.norm(y):
            raise SystemExit(f"{what}: results of the shapes {x.shape} and {y.shape} disagree.")
