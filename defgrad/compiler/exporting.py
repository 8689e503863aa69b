"""`export`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from defgrad.compiler.function import Function, defn
from defgrad.compiler.lambda_captures import KEYWORD
from defgrad.compiler.transforms.implicit import without_host
from defgrad.errors import ArgumentError, without_own_frames
from defgrad.lowering.devices import to_host
from defgrad.lowering.export import PLATFORMS, Exported, export_for, spec_of, standalone
from defgrad.passes.pipeline import optimise
from defgrad.tracer import tree
from defgrad.tracer.scope import outside_traces


def _plain(structure: tree.Structure, leaves: Iterator[Any]) -> Any:
    """The container made of tuples, lists and dicts, which a process with only JAX can rebuild."""
    kind, extra, children = structure
    if kind is None or kind is type(None):
        return None if kind else next(leaves)
    items = [_plain(child, leaves) for child in children]
    names = extra[0] if kind is dict else extra if isinstance(kind, type) else None
    return (
        dict(zip(names, items, strict=True))
        if names is not None
        else items
        if kind is list
        else tuple(items)
    )


def _export(
    function: Function[..., Any], args: tuple[Any, ...], platforms: Sequence[str]
) -> Exported:
    program, arguments = function._prepare_for_one_run(args, {}, "an exported function")
    program.results.require_fixed_shapes(program.name, "`export`")
    with outside_traces():
        run = standalone(optimise(program.graph, "any"))
    dynamic, origins = arguments.dynamic(), arguments.origins()
    fixed = {
        position: to_host(arguments.buffers[position]).astype(
            program.graph.params[len(program.captures) + position].type.dtype
        )
        for position, i in enumerate(dynamic)
        if position in program.concrete or origins[i][0] == KEYWORD
    }
    numbers = {i: position for position, i in enumerate(dynamic) if position not in fixed}
    structure = arguments.structure or tree.flatten((args, {}))[1]
    slots = _plain(structure.children[0], iter(numbers.get(i) for i in range(len(origins))))
    slots = [
        slot
        for slot, part in zip(slots, structure.children[0].children, strict=True)
        if tree.leaves(slot) or not tree.count(part)
    ]

    def exported(*given: Any) -> Any:
        values = fixed | dict(zip(tree.leaves(slots), tree.leaves(given), strict=True))
        outputs = iter(
            run(*map(to_host, program.captures), *(values[i] for i in range(len(values))))
        )
        leaves = (next(outputs) if static is None else None for static in program.results.statics)
        return _plain(program.results.structure, leaves)

    exported.__name__ = function.__name__
    types = program.graph.in_types[len(program.captures) :]
    return export_for(platforms, exported, tree.map(lambda i: spec_of(types[i]), slots), {})


def export(
    f: Callable[..., Any], *args: Any, platforms: Sequence[str] = ("cpu", "cuda", "tpu")
) -> Exported:
    """`f` for such arguments, as a `jax.export.Exported` that runs wherever JAX does.

    Captured values are compiled in. So are static arguments and the integers whose values tracing
    needed; they are left out of the exported signature. Where a run-time check fails, float results
    are NaN, integer ones are their dtype's largest, and bools are false.

    >>> exported = dg.export(dg.grad(lambda x: (x**2).sum()), dg.Spec((2,), "float32"))
    >>> exported.call(np.ones(2, "float32")).tolist()
    [2.0, 2.0]
    """
    names = [platforms] if isinstance(platforms, str) else list(platforms)
    if not names or not set(names) <= set(PLATFORMS):
        raise ArgumentError(f"`platforms` takes some of {PLATFORMS}, not {platforms!r}.")
    try:
        with without_host():
            return _export(defn(f, mutates=()), args, names)
    except Exception as error:
        without_own_frames(error)
        raise
