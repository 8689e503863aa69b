"""SciPy's result objects as containers, and their messages, which depend on how a run ends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.optimize import OptimizeResult, RootResults

from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced

_Texts = tuple[tuple[int, str], ...]


class Message(str):
    """While tracing, the text for a traced status: its value, followed by what each value means."""

    status: Any
    texts: _Texts

    def __new__(cls, status: Any, texts: _Texts) -> Self:
        meanings = " ".join(f"{code}: {text}" for code, text in texts)
        # The text of an integer could be a key, and would keep a loop from being traced once.
        shown = f"{status * 1.0:.0f}" if is_traced(status) and not status.shape else status
        message = super().__new__(cls, f"Status {shown}. ({meanings})")
        message.status, message.texts = status, texts
        return message

    def __eq__(self, other: object) -> Any:
        return sum(self.status == code for code, text in self.texts if text == other) > 0

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True

    __hash__ = str.__hash__


def message(status: Array, texts: Mapping[int, str]) -> str:
    return Message(status, tuple(texts.items()))


class _Messages(tree.Adapter):
    @staticmethod
    def opened(node: Message) -> tuple[Any, dict[str, Any]]:
        return node.texts, {"status": node.status}

    @staticmethod
    def closed(fixed: _Texts, children: dict[str, Any]) -> Any:
        status = children["status"]
        if is_traced(status) or not isinstance(status, Array | np.ndarray):
            return Message(status, fixed)
        return np.vectorize(dict(fixed).get, otypes=[object])(np.asarray(status)).tolist()


class _Results(tree.Adapter):
    @staticmethod
    def opened(node: Any) -> tuple[Any, dict[str, Any]]:
        return type(node), dict(node)

    @staticmethod
    def closed(fixed: Any, children: dict[str, Any]) -> Any:
        return result(fixed, **children)


def result(kind: type = OptimizeResult, /, **fields: Any) -> Any:
    """An `OptimizeResult`, or one of its subclasses, which from now on is a container."""
    tree.ADAPTERS[kind] = _Results
    instance: dict[str, Any] = dict.__new__(kind)
    instance.update(fields)
    return instance


tree.ADAPTERS.update({Message: _Messages, OptimizeResult: _Results, RootResults: _Results})
