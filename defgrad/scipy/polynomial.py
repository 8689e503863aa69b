"""Overloads of `numpy.polynomial`: its classes here, and its functions in `bases`.

A traced polynomial is an instance of a subclass of NumPy's class. It holds our arrays, and has our
functions in the places where NumPy's methods look for those of its basis.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.polynomial import polyutils

from defgrad import ops
from defgrad.errors import DTypeError, ShapeError
from defgrad.flow.mutation.subscripts import mentions_traced
from defgrad.flow.overloads.registry import register, when_traced
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.scipy.bases import BASES, Basis, series
from defgrad.scipy.binding import COVERED, overloads, unsupported
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.intake import STAND_INS, StandIn, is_array

_BASE: Any = np.polynomial.Polynomial.__mro__[1]
_PARTS = ("coef", "domain", "window")


@overloads(polyutils.mapdomain)
def _mapped(x: Any, old: Any, new: Any) -> Array:
    offset, scale = polyutils.mapparms(old, new)
    return ops.add(offset, scale * basic.operand(x))


def _host_if_known(x: Array) -> Any:
    return x._detached() if is_traced(x) else np.array(x)


class _Traced(StandIn):
    _basis: Basis
    coef: Any
    domain: Any
    window: Any
    _symbol: str

    def __init__(self, coef: Any, domain: Any = None, window: Any = None, symbol: str = "x"):
        self.coef, self._symbol = series(coef)._detached(), symbol
        for name, ends in (("domain", domain), ("window", window)):
            ends = series(getattr(self._plain, name) if ends is None else ends)
            if ends.shape != (2,):
                raise ShapeError(f"The {name} of a polynomial is its two ends, not {ends._type}.")
            setattr(self, name, _host_if_known(ends))

    def _reaches(self) -> object:
        return self.coef, self.domain, self.window

    def _operand(self) -> NoReturn:
        raise DTypeError("Expected an array, but got a polynomial. Its coefficients are `.coef`.")

    def _like(self, coef: Any) -> Any:
        return type(self)(coef, self.domain, self.window, self._symbol)

    def _get_coefficients(self, other: Any) -> Any:
        if not isinstance(other, _BASE):
            return other
        if not isinstance(other, self._plain):
            raise TypeError("Polynomials in different bases do not combine. Use `convert`.")
        for name in _PARTS[1:]:
            same = ops.equal(getattr(self, name), getattr(other, name))
            require(same, TypeError, f"Polynomials whose {name}s differ do not combine.")
        if self._symbol != other.symbol:
            raise ValueError("Polynomials whose symbols differ do not combine.")
        return other.coef

    def __call__(self, arg: Any) -> Any:
        if not isinstance(arg, _BASE):
            return self._basis.val(_mapped(arg, self.domain, self.window), self.coef)
        offset, scale = polyutils.mapparms(self.domain, self.window)
        inner = _twin(arg) * scale + offset
        return inner._like(self._basis.composed(self.coef, inner._basis, inner.coef))

    def __truediv__(self, other: Any) -> Any:
        is_number = is_array(other) and not np.ndim(other)
        return self._like(self.coef / other) if is_number else NotImplemented

    def __pow__(self, power: Any) -> Any:
        return self._like(self._basis.pow(self.coef, power, self._plain.maxpower))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _BASE):
            return NotImplemented
        unsupported(f"numpy.polynomial.{self._plain.__name__}", "==", "Compare `.coef`.")

    __ne__ = __eq__

    def __repr__(self) -> str:
        return f"{self._plain.__name__}({self.coef}, domain={self.domain}, window={self.window})"

    def __format__(self, spec: str = "") -> str:
        return repr(self)

    __str__ = __format__

    def roots(self) -> Array:
        return _mapped(self._basis.roots(self.coef), self.window, self.domain)

    def convert(self, domain: Any = None, kind: Any = None, window: Any = None) -> Any:
        target = _twin_class(kind or self._plain)([0], domain, window, self._symbol)
        return self(
            target._like(target._basis.line(*polyutils.mapparms(target.window, target.domain)))
        )

    @classmethod
    def cast(cls, series: Any, domain: Any = None, window: Any = None) -> Any:
        return _twin(series).convert(domain, cls, window)

    @classmethod
    def _spanning(cls, x: Any, domain: Any, window: Any, symbol: str) -> Any:
        if domain is None:
            low, high = series(x).min(), series(x).max()
            domain = ops.stack([low - (low == high), high + (low == high)])
        return cls([0], domain if len(domain) else None, window, symbol)

    @classmethod
    def fit(
        cls,
        x: Any,
        y: Any,
        deg: Any,
        domain: Any = None,
        rcond: Any = None,
        full: bool = False,
        w: Any = None,
        window: Any = None,
        symbol: str = "x",
    ) -> Any:
        like = cls._spanning(x, domain, window, symbol)
        result = cls._basis.fit(_mapped(x, like.domain, like.window), y, deg, rcond, full, w)
        return (like._like(result[0]), result[1]) if full else like._like(result)

    @classmethod
    def fromroots(cls, roots: Any, domain: Any = (), window: Any = None, symbol: str = "x") -> Any:
        like = cls._spanning(roots, domain, window, symbol)
        offset, scale = like.mapparms()
        coef = cls._basis.fromroots(offset + scale * series(roots))
        return like._like(coef / scale ** (len(coef) - 1))


def _operators(name: str, function: Callable[[Basis, Any, Any], Any]) -> None:
    def method(p: _Traced, other: Any, order: int) -> Any:
        result = function(p._basis, *(p.coef, p._get_coefficients(other))[::order])
        return tuple(map(p._like, result)) if isinstance(result, tuple) else p._like(result)

    setattr(_Traced, f"__{name}__", functools.partialmethod(method, order=1))
    setattr(_Traced, f"__r{name}__", functools.partialmethod(method, order=-1))


for _name, _function in {
    "add": Basis.add, "sub": Basis.sub, "mul": Basis.mul, "divmod": Basis.div,
    "floordiv": lambda *args: Basis.div(*args)[0], "mod": lambda *args: Basis.div(*args)[1],
}.items():  # fmt: skip
    _operators(_name, _function)

_TWINS: dict[type, Any] = {}


def _twin_class(cls: type) -> Any:
    return next(_TWINS[base] for base in cls.__mro__ if base in _TWINS)


def _twin(p: Any) -> Any:
    return _twin_class(type(p))(p.coef, p.domain, p.window, p.symbol)


class _Adapter(tree.Adapter):
    @staticmethod
    def opened(node: Any) -> tuple[Any, dict[str, Any]]:
        return (type(node), node.symbol), {name: getattr(node, name) for name in _PARTS}

    @staticmethod
    def closed(fixed: Any, children: dict[str, Any]) -> Any:
        cls, symbol = fixed
        if all(is_array(x) and not is_traced(x) and np.ndim(x) == 1 for x in children.values()):
            return cls._plain(*map(np.asarray, children.values()), symbol)
        vars(result := object.__new__(cls)).update(children, _symbol=symbol)
        return result


def _on_twin(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    twin = _twin_class(owner) if isinstance(owner, type) else _twin(owner)
    return operator.methodcaller(name, *args, **kwargs)(twin)


for _plain, _basis in BASES.items():
    _own = {"_basis": _basis, "_plain": _plain, "__module__": __name__}
    _own |= {"_der": staticmethod(_basis.der), "_int": staticmethod(_basis.int)}
    _TWINS[_plain] = _class = type(_plain.__name__, (_Traced, _plain), _own)
    STAND_INS[_plain], tree.ADAPTERS[_class] = _twin, _Adapter
    register(_plain, when_traced(_plain, _class, mentions_traced))
    COVERED.append(_plain)
for _name in ("__call__", "integ", "convert", "cast", "fit", "fromroots"):
    _method = getattr(vars(_BASE)[_name], "__func__", vars(_BASE)[_name])
    register(_method, when_traced(_method, functools.partial(_on_twin, _name), mentions_traced))
