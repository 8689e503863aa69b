"""Time each workload against JAX and PyTorch, and print Markdown tables.

Besides its own target, each should be as fast as PyTorch, and 0.97 as fast as JAX.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import platform
import statistics
import sys

import jax
import numpy as np

import defgrad as dg
from benchmarks.figures import FIGURES
from benchmarks.timing import interleaved, require_agreement, seconds, turn
from benchmarks.torch_peer import TorchPeer
from benchmarks.workload import Workload, all_workloads

_COLUMNS = (
    *(
        "Workload",
        "defgrad, ms",
        "JAX, ms",
        "PyTorch, ms",
        "JAX / ours",
        "Target",
        "PyTorch / ours",
    ),
    *("Temporary MB, ours : JAX", "First call in s, ours : JAX"),
)


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _measure(workload: Workload, torch: TorchPeer | None, rounds: int) -> float:
    inputs = workload.inputs(np.random.default_rng(0))
    our_args, jax_args = dg.tree.map(dg.asarray, inputs), jax.device_put(inputs)
    ours, theirs = (
        functools.partial(workload.ours, *our_args),
        functools.partial(workload.jax, *jax_args),
    )
    first = seconds(ours), seconds(theirs)
    require_agreement(f"{workload.name}, against JAX", ours(), theirs(), workload.tolerance)
    turns = {"ours": lambda: turn(ours), "jax": lambda: turn(theirs)}
    if torch and workload.torch:
        require_agreement(
            f"{workload.name}, against PyTorch",
            ours(),
            torch.start(workload.name),
            workload.tolerance,
        )
        turns["torch"] = torch.turn
    times = interleaved(turns, rounds)
    memory = (
        workload.ours.compile(*our_args).temp_bytes,
        workload.jax.lower(*jax_args).compile().memory_analysis().temp_size_in_bytes,
    )
    ratio = times["jax"] / times["ours"]
    _row(
        workload.name,
        *(
            f"{1000 * times[name]:.1f}" if name in times else ""
            for name in ("ours", "jax", "torch")
        ),
        f"{ratio:.2f}",
        f"{workload.target:g}" + (" (missed)" if ratio < workload.target else ""),
        f"{times['torch'] / times['ours']:.2f}" if "torch" in times else "",
        " : ".join(f"{size / 2**20:.1f}" for size in memory),
        " : ".join(f"{time:.2f}" for time in first),
    )
    return ratio


def main() -> None:
    workloads = all_workloads()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join([*workloads, *FIGURES])}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--torch",
        metavar="PYTHON",
        default=sys.executable if importlib.util.find_spec("torch") else "",
        help="an interpreter that has PyTorch and defgrad; empty to go without",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - {*workloads, *FIGURES}:
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    names = options.names or [*workloads, *FIGURES]
    chosen = [workloads[name] for name in names if name in workloads]

    dg.configure(cache_dir=None)
    torch = TorchPeer(options.torch) if options.torch and chosen else None
    peers = f"JAX {jax.__version__}" + (f", PyTorch {torch.version}" if torch else "")
    print(f"Python {platform.python_version()}, {peers}\n")
    # Start XLA before any first call is timed.
    seconds(lambda: dg.grad(dg.sin)(1.0))
    if chosen:
        _row(*_COLUMNS)
        _row(*["---"] * len(_COLUMNS))
    ratios = []
    for workload in chosen:
        with jax.enable_x64(workload.float64):
            ratio = _measure(workload, torch, options.rounds)
        ratios += [] if workload.float64 else [ratio]
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean of {len(ratios)} float32 workloads: {mean:.2f}\n")
    if figures := [FIGURES[name] for name in names if name in FIGURES]:
        _row("Figure", "Measured", "Target")
        _row(*["---"] * 3)
        for figure in figures:
            for cells in figure(options.rounds):
                _row(*cells)


main()
