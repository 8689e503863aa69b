"""Random generators with a hidden state.

One that the traced code seeds draws what it draws in Python: `mutation/streams.py` follows its
state. The draws of any other would be frozen into the program, so they are refused.
"""

from __future__ import annotations

import copy
import functools
import hashlib
import inspect
import pickle
import random
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from defgrad import ops
from defgrad.errors import TraceError
from defgrad.flow.mutation import snapshots
from defgrad.flow.mutation.streams import GENERATORS, USE_KEYS, Stream, Streams, stream_of
from defgrad.flow.mutation.subscripts import mentions_traced, subscripted
from defgrad.flow.overloads.registry import reaches_traced, register
from defgrad.ir import Type
from defgrad.ir.types import FLOAT64
from defgrad.ops.core import basic
from defgrad.ops.core.effects import require
from defgrad.ops.core.padded import first_padded
from defgrad.source import signature_of
from defgrad.tracer import tree
from defgrad.tracer.array import Array, is_traced
from defgrad.tracer.concreteness import specialise_on
from defgrad.tracer.intake import WEAK_DTYPES, is_array
from defgrad.tracer.scope import Kind, active_scope, traced_state

_Function = Callable[..., Any]
_Options = dict[str, Any]

_GLOBAL = np.random.normal.__self__  # type: ignore[attr-defined]
_BIT_GENERATORS = [
    getattr(np.random, x) for x in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
]
#: The methods that draw nothing, but read or replace the state.
_ON_STATE = frozenset({"getstate", "setstate", "get_state", "set_state", "advance"})
_MAKING_OTHERS = frozenset({"spawn", "jumped"})
#: The draws that are `location + scale * standard draw`, with the names of those two parameters.
_LOCATION_SCALE = {
    **dict.fromkeys(["normal", "laplace", "logistic", "gumbel"], ("loc", "scale")),
    **dict.fromkeys(["exponential", "rayleigh", "gamma"], ("", "scale")),
    **dict.fromkeys(["gauss", "normalvariate"], ("mu", "sigma")),
}


def _refuse(name: str) -> NoReturn:
    raise TraceError(
        f"`{name}` would draw once, while tracing, and every call would reuse that draw. If that is "
        "meant, make the generator in the function, from a seed: `np.random.default_rng(0)`. "
        + USE_KEYS
    )


def _concrete(value: Any, what: str) -> Any:
    """`value` without our arrays."""
    for x in filter(is_traced, tree.leaves(value)):
        specialise_on(x)
        raise TraceError(f"{what} must be known while tracing, but depends on the data. {USE_KEYS}")
    return _on_host(value)


def _on_host(value: Any) -> Any:
    def convert(x: Any) -> Any:
        if not isinstance(x, Array) or is_traced(x):
            return x
        return x.item() if x._weak else np.array(x)[()]

    is_plain = not isinstance(value, Array | list | tuple | dict)
    has_ours = not is_plain and any(isinstance(x, Array) for x in tree.leaves(value))
    return tree.map(convert, value) if has_ours else value


# Seeding


def _is_seed(x: Any) -> bool:
    """Whether `x` fixes a stream. A seed sequence from outside may hold the system's entropy."""
    is_object = isinstance(x, (*GENERATORS, np.random.bit_generator.ISeedSequence))
    return id(x) in traced_state(Streams).made if is_object else x is not None


def _adopt(made: Any) -> None:
    streams = traced_state(Streams)
    bits = getattr(made, "_bit_generator", made)
    is_new = id(bits) not in streams.made
    sequence = getattr(bits, "seed_seq", None)
    streams.made.update((id(x), x) for x in (made, bits, sequence) if x is not None)
    if isinstance(made, np.random.RandomState) and (shared := streams.live.get(id(bits))):
        # It has more state than its bit generator, which can no longer be followed alone.
        shared.require_at_hand("`RandomState`")
        is_new = bool(streams.live.pop(id(bits)))
    if is_new and isinstance(made, GENERATORS):
        streams.start(made)


def _constructed(make: _Function, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = _concrete((args, kwargs), "A seed")
    made = make(*args, **kwargs)
    names = ("seed", "entropy", "key", "bit_generator", "x")
    if any(map(_is_seed, [*args[:1], *map(kwargs.get, names)])):
        _adopt(made)
    return made


def _seeded(method: _Function, generator: Any, /, *args: Any, **kwargs: Any) -> None:
    args, kwargs = _concrete((args, kwargs), "A seed")
    streams, stream = traced_state(Streams), stream_of(generator)
    if stream:
        stream.require_at_hand("`seed`")
    method(generator, *args, **kwargs)
    is_global = generator is _GLOBAL or generator is random.seed.__self__  # type: ignore[attr-defined]
    if not any(map(_is_seed, [*args[:1], kwargs.get("seed"), kwargs.get("a")])):
        streams.live.pop(id(generator), None)
    elif stream is None and is_global:
        if (scope := active_scope()).kind is not Kind.FUNCTION:
            raise TraceError(
                f"The global generator is seeded in {scope.label}. Seed it before that, or make a "
                "generator there with `np.random.default_rng(seed)`."
            )
        streams.start(generator)


def _on_state(method: _Function, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    if stream := stream_of(generator):
        stream.require_at_hand(f"`{name}`")
    args, kwargs = _concrete((args, kwargs), f"The argument of `{name}`")
    result = method(generator, *args, **kwargs)
    if name in _MAKING_OTHERS and id(generator) in traced_state(Streams).made:
        if any(snapshot.is_outer(generator) for snapshot in snapshots.active()):
            raise TraceError(f"`{name}` would run just once in traced control flow. Call it first.")
        for made in result if isinstance(result, list) else [result]:
            _adopt(made)
    return result


# Drawing


def _example(name: str, x: Array) -> Any:
    """A value that is valid for the parameter `name`, to learn the type of a draw from."""
    if name == "cov":
        return np.eye(x.shape[-1])
    share = 1 / x.shape[-1] if name in ("p", "pvals") and x.shape else name not in ("low", "left")
    return np.full(x.shape, share, x.dtype)[()]


def _key(*parts: Any) -> str:
    """Equal for draws that behave alike."""
    try:
        return hashlib.sha256(pickle.dumps(parts)).hexdigest()
    except Exception:
        return ""


def _drawn(stream: Stream, name: str, call: _Function, options: _Options, identity: Any) -> Any:
    """`call(holder, **options)`, now or else when the program runs."""
    traced_state(Streams).has_drawn = True
    traced = {key: basic.weak_operand(x) for key, x in options.items() if mentions_traced(x)}
    fixed = {key: _on_host(x) for key, x in options.items() if key not in traced}
    if not traced and stream.is_at_hand():
        return call(stream.holder, **fixed)
    if not (is_traced(stream.writable()) or traced):
        return stream.drawn_now(lambda holder: call(holder, **fixed))
    if (padded := first_padded([*traced.values()])) is not None:
        padded.refuse(name)
    for x in traced.values():
        specialise_on(x)
    fixed = copy.deepcopy(fixed)

    def run(holder: Any, *values: Any) -> Any:
        return call(holder, **fixed, **{k: x[()] for k, x in zip(traced, values, strict=True)})

    examples = [np.asarray(_example(key, x)) for key, x in traced.items()]
    try:
        sample = run(copy.deepcopy(stream.twin), *examples)
    except ValueError:
        if not traced:
            raise
        sample = None
    if not is_array(sample) or (type(sample) is int and name == "getrandbits" and fixed["k"] > 63):
        raise TraceError(
            f"This call of `{name}` cannot be put off until the program runs, as traced control "
            f"flow or a traced argument requires. {USE_KEYS}"
        )
    key = _key(name, identity, type(stream.twin).__name__, fixed, [*traced])
    result_type = Type(np.shape(sample), np.asarray(sample).dtype)
    result = stream.drawn_later(run, [*traced.values()], result_type, key)
    return result._detached(weak=type(sample) in WEAK_DTYPES)


def _real(x: Any) -> Array:
    return basic.operand(x, FLOAT64)


def _scaled(draw: _Function, options: _Options, location: Any, scale: Any, checks: bool) -> Array:
    """`location + scale * draw(**options)`, with a draw for each element of the result."""
    location, scale = _real(location), _real(scale)
    if (padded := first_padded([location, scale])) is not None:
        padded.refuse("a draw")
    if checks:
        message = "The scale or the range of a draw cannot be negative, but it is {}."
        require(~(scale < 0), ValueError, message, scale)
    shape = basic.common_shape(location.shape, scale.shape, np.shape(options.get("shape", 0)))
    if options.get("size") is None and shape:
        options = options | {"size": shape}
    standard = draw(**options)
    if basic.common_shape(shape, np.shape(standard)) != np.shape(standard):
        raise ValueError(f"Parameters of the shape {shape} do not fit the size {options['size']}.")
    return (location + scale * standard)._detached(weak=options.get("size") is None)  # type: ignore[no-any-return]


def _reparametrised(draw: _Function, name: str, options: _Options, generator: Any) -> Any:
    """A draw whose traced parameters only move and stretch it, or `NotImplemented`."""
    rest, is_numpys = dict(options), not isinstance(generator, random.Random)
    if name == "uniform":
        first, second = ("low", "high") if is_numpys else ("a", "b")
        low, high = _real(rest.get(first, 0)), _real(rest.get(second, 1))
        checks = isinstance(generator, np.random.Generator)
        return _scaled(draw, rest | {first: 0.0, second: 1.0}, low, high - low, checks)
    if name == "lognormal":
        location, scale = rest.pop("mean", 0), rest.pop("sigma", 1)
        logarithm = _scaled(
            functools.partial(_draw, "normal", generator), rest, location, scale, True
        )
        return ops.exp(logarithm)._detached(logarithm._weak)
    if name == "multivariate_normal" and mentions_traced(rest.get("mean")):
        mean = _real(rest.pop("mean"))
        return mean + draw(mean=np.zeros(mean.shape), **rest)
    where, spread = _LOCATION_SCALE.get(name, ("", ""))
    if not mentions_traced([rest.get(where), rest.get(spread)]):
        return NotImplemented
    standard = rest | {spread: 1.0} | ({where: 0.0} if where else {})
    return _scaled(draw, standard, rest.get(where, 0), rest.get(spread, 1), is_numpys)


def _by_position(draw: _Function, name: str, options: _Options, is_numpys: bool) -> Any:
    """A draw from among items, made as a draw of their positions, or `NotImplemented`."""
    rest = dict(options)
    items = rest.pop(key := next(iter(rest), ""), None)
    if isinstance(items, range) or (is_array(items) and not np.shape(items)):
        return NotImplemented
    if not is_numpys and name == "choice":
        return subscripted(items)[draw(**{key: range(len(items))})]
    if not is_numpys:
        return NotImplemented
    axis = rest.pop("axis", 0)
    count = np.shape(items)[axis] if is_array(items) else len(items)
    positions = (
        draw(**{key: count}, **rest) if name == "choice" else draw(name="permutation", x=count)
    )
    if name == "shuffle" and not is_array(items):
        return _reorder(items, positions)
    is_ours = mentions_traced([items, positions]) or isinstance(items, Array)
    result = (
        ops.take(items, positions, axis=axis)
        if is_ours
        else np.take(np.asanyarray(items), positions, axis)
    )
    if name != "shuffle":
        return result
    subscripted(items)[...] = result
    return None


def _reorder(items: Any, positions: Any) -> None:
    for i, item in enumerate([subscripted(items)[position] for position in positions]):
        subscripted(items)[i] = item


def _call_method(holder: Any, /, *, name: str, is_wrapped: bool, **options: Any) -> Any:
    method = getattr(np.random.Generator(holder) if is_wrapped else holder, name)
    return method(*options.pop("", ()), **options)


@functools.cache
def _parameters(method: Any, name: str) -> list[str]:
    """The names of the parameters that a method takes by position or by name."""
    try:
        parameters = list(signature_of(method).parameters.values())[1:]
    except (TypeError, ValueError):
        # Older versions of NumPy give a signature only as the first line of the docstring.
        written = re.match(rf"\s*{name}\((.*)\)", method.__doc__ or "")
        is_fixed = written and "..." not in written[1]
        return re.findall(r"(?:^|, )(\w+)", written[1]) if written and is_fixed else []
    return [x.name for x in parameters if x.kind is inspect.Parameter.POSITIONAL_OR_KEYWORD]


def _draw(name: str, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (stream := stream_of(generator)) is None:
        _refuse(name)
    values, names = (*args, *kwargs.values()), _parameters(getattr(type(generator), name), name)
    if set(map(type, values)) <= {int, float} and stream.is_at_hand():
        traced_state(Streams).has_drawn = True
        return getattr(generator, name)(*args, **kwargs)
    if len(args) > len(names):
        options = {"": _concrete(args, f"Each argument of `{name}`"), **kwargs}
    elif not kwargs.keys().isdisjoint(names[: len(args)]):
        raise TypeError(f"`{name}` got an argument both by position and by name.")
    else:
        given = dict(zip(names, args, strict=False)) | kwargs
        options = {key: given[key] for key in [*names, *given] if key in given}
    if "size" in options:
        options["size"] = _concrete(options["size"], "The size of a draw")

    def draw(name: str = name, **options: Any) -> Any:
        is_wrapped = generator is not stream.holder
        call = functools.partial(_call_method, name=name, is_wrapped=is_wrapped)
        return _drawn(stream, name, call, options, is_wrapped)

    is_numpys = not isinstance(generator, random.Random)
    if (out := options.pop("out", None)) is not None:
        sized = options if name == "permuted" else {"size": out.shape} | options
        subscripted(out)[...] = draw(**sized)
        return out
    if name in ("choice", "permutation", "shuffle"):
        if (result := _by_position(draw, name, options, is_numpys)) is not NotImplemented:
            return result
        if name == "shuffle":
            return _shuffle_list(stream, options["x"])
    if mentions_traced(values):
        if (result := _reparametrised(draw, name, options, generator)) is not NotImplemented:
            return result
    return draw(**options)


def _shuffle_list(stream: Stream, items: Any) -> None:
    """`random.shuffle`."""

    def order(holder: Any, count: int) -> Any:
        holder.shuffle(positions := list(range(count)))
        return np.array(positions, np.int64)

    _reorder(items, _drawn(stream, "shuffle", order, {"count": len(items)}, None))


def _library_draw(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    name = function.__name__
    signature = signature_of(function)
    key = "rng" if "rng" in signature.parameters else "random_state"
    if key in signature.parameters:
        (bound := signature.bind(*args, **kwargs)).arguments.setdefault(key, None)
        given = bound.arguments.pop(key)
        args, kwargs = bound.args, bound.kwargs
    else:
        given = kwargs.pop(key, None)
    if given is None and args:
        given = getattr(args[0], "random_state", None)
    given = _concrete(given, "A seed")
    stream = stream_of(given)
    if stream is None and not isinstance(given, int | np.integer):
        _refuse(name)
    args, kwargs = _concrete((args, kwargs), f"Each parameter of `{name}`")
    if reaches_traced(args):
        raise TraceError(f"`{name}` needs parameters that are known while tracing. {USE_KEYS}")
    if stream is None:
        return function(*args, **kwargs, **{key: given})

    def call(holder: Any) -> Any:
        generator = holder if given is stream.holder else np.random.Generator(holder)
        return function(*args, **kwargs, **{key: generator})

    # A function that cannot be pickled gives the callback a key of its own.
    return _drawn(stream, name, call, {}, call)


def refuse_draws(functions: Iterable[Any]) -> None:
    """Have a library's `functions` draw only from a seed, or a generator that the trace has seeded."""
    for function in filter(callable, functions):
        register(function, functools.partial(_library_draw, function))


def _stand_in(name: str, method: _Function) -> _Function:
    if name == "seed":
        return functools.partial(_seeded, method)
    if name in _ON_STATE | _MAKING_OTHERS:
        return functools.partial(_on_state, method)
    return functools.partial(_draw, name)


for _class in (*GENERATORS, *_BIT_GENERATORS, random.SystemRandom, np.random.SeedSequence):
    for _name in dir(_class):
        if _name[0] != "_" and _name != "generate_state":
            if inspect.isroutine(_method := getattr(_class, _name)):
                register(_method, _stand_in(_name, _method))
for _make in (
    *(np.random.default_rng, np.random.Generator, np.random.RandomState, np.random.SeedSequence),
    *(*_BIT_GENERATORS, random.Random),
):
    register(_make, functools.partial(_constructed, _make))
for _function in (np.random.sample, np.random.ranf):
    register(_function, functools.partial(_draw, "random_sample", _GLOBAL))
register(np.random.seed, functools.partial(_seeded, np.random.RandomState.seed, _GLOBAL))
