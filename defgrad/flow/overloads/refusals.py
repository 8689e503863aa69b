"""The error for a library's function that has been given traced values, and has no overload."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from defgrad.errors import TraceError
from defgrad.tracer.concreteness import is_refusal, no_overload
from defgrad.tracer.retracing import cure_of


def _refusal_behind(error: BaseException | None) -> BaseException | None:
    while error is not None and not is_refusal(error):
        error = error.__cause__ or error.__context__
    return error


def naming(function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`call(...)`, which runs `function`. If that asks for a traced value, the error names it."""
    try:
        return call(*args, **kwargs)
    except Exception as error:
        if _refusal_behind(error) is None or cure_of(error):
            raise
    raise TraceError(no_overload(function))
