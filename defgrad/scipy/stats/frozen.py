"""What stands in for a frozen distribution whose parameters are traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from defgrad.errors import TraceError
from defgrad.flow.overloads.registry import find, reaches_traced
from defgrad.ir.prim.declare import require_kind
from defgrad.ops.core import basic
from defgrad.options import options
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import no_overload, specialise_on
from defgrad.tracer.intake import ArrayLike


def real(x: ArrayLike) -> Array:
    """`x` in the default float, or a wider one. SciPy's distributions widen float32 too."""
    array = basic.operand(x)
    require_kind("scipy.stats", array.dtype, "biuf")
    default = options().default_float
    is_wider = array.dtype.kind == "f" and array.dtype.itemsize > default.itemsize
    return array if is_wider else basic.cast(array, default)


class FrozenDistribution:
    """SciPy's distribution `dist` with `args` and `kwds`. It is a container of all but `dist`."""

    def __init__(self, dist: Any, /, *args: Any, **kwds: Any) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def __init_subclass__(cls) -> None:
        tree.ADAPTERS[cls] = _DistributionAdapter

    def _reaches(self) -> object:
        return [x for name, x in vars(self).items() if name != "dist"]

    def __getattr__(self, name: str) -> Any:
        """What has no overload is SciPy's own, if the parameters can be known."""
        if name.startswith("_"):
            raise AttributeError(name)
        parameters = self.args, self.kwds
        if not reaches_traced(parameters):
            args, kwds = tree.map(
                lambda x: np.asarray(x) if isinstance(x, Array) else x, parameters
            )
            return getattr(self.dist(*args, **kwds), name)
        method = getattr(self.dist, name, None)
        if not callable(method):
            raise AttributeError(
                f"A distribution with traced parameters has no attribute `{name}`."
            )
        return self._refusing(method)

    def _refusing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def refuse(*args: Any, **kwargs: Any) -> Any:
            if method.__name__ == "rvs" and (refuse_draw := find(method)):
                refuse_draw()
            for x in filter(is_traced, tree.leaves((self.args, self.kwds))):
                specialise_on(x)
            raise TraceError(no_overload(method))

        return refuse


class _DistributionAdapter(tree.Adapter):
    @staticmethod
    def opened(node: FrozenDistribution) -> tuple[Any, dict[str, Any]]:
        children = dict(vars(node))
        return (type(node), children.pop("dist")), children

    @staticmethod
    def closed(fixed: Any, children: dict[str, Any]) -> Any:
        node = object.__new__(fixed[0])
        vars(node).update(dist=fixed[1], **children)
        return node
