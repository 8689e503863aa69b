"""What `trace` and `compile` return."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from defgrad.compiler.arguments import Arguments
from defgrad.compiler.cache.executables import Build
from defgrad.compiler.program import Program
from defgrad.display.traced import Details, Traced
from defgrad.errors import ShapeError
from defgrad.ir import Expr, Graph, Type, costs, prim
from defgrad.ir.spec import Spec
from defgrad.lowering import jax_functions

_R = TypeVar("_R", covariant=True)


def _flops_of(node: Expr) -> float:
    if node.op is prim.from_jax:
        return jax_functions.flops(node.attrs["fn"], [x.type for x in node.inputs])
    return costs.flops_of(node)


def _view(program: Program, graph: Graph, build: Build) -> Traced:
    def details() -> Details:
        executable, own = build.executable(program.name)[0], build.with_lines_of(program.graph)
        flops = costs.total(own.optimised, _flops_of)
        return Details(own.optimised, own.stablehlo(program.name), flops, executable.temp_bytes)

    outputs = program.results.filled(Spec(*type) for type in graph.out_types)
    stored = program.state.stored_names if program.state else []
    return Traced(graph, program.name, program.labels, outputs, stored, details)


def traced_view(program: Program, arguments: Arguments) -> Traced:
    return _view(program, program.graph, program.build(program.operands(arguments)))


def _signature(arguments: Arguments) -> list[tuple[object, object]]:
    kinds = [Type(*kind[0]) if isinstance(kind, tuple) else kind for kind in arguments.kinds]
    return list(zip(arguments.origins(), kinds, strict=True))


class Compiled(Generic[_R]):
    """A function that has been compiled for one kind of arguments. Call it with such arguments."""

    def __init__(
        self,
        function: Callable[..., _R],
        describe: Callable[..., Arguments],
        expected: Arguments,
        program: Program,
        arguments: Arguments,
    ) -> None:
        self._function, self._describe, self._program = function, describe, program
        self._expected = _signature(expected)
        self._build = program.build(program.operands(arguments))
        self._executable = self._build.executable(program.name)[0]
        self._own = self._build.with_lines_of(program.graph)

    def __call__(self, /, *args: Any, **kwargs: Any) -> _R:
        given = _signature(self._describe(*args, **kwargs))
        if given != self._expected:
            expected, got = ([kind for _, kind in pairs] for pairs in (self._expected, given))
            raise ShapeError(
                f"`{self._program.name}` was compiled for the arguments {expected}, not {got}, "
                "passed in the same way. Call the function itself, which compiles as needed."
            )
        return self._function(*args, **kwargs)

    @property
    def graph(self) -> Traced:
        """The graph after optimisation."""
        return _view(self._program, self._own.optimised, self._build)

    def stablehlo(self) -> str:
        """The program as it is handed to XLA, with the source line of each operation."""
        return self._own.stablehlo(self._program.name)

    @property
    def temp_bytes(self) -> int:
        """The scratch memory of one call, without its arguments and results."""
        return self._executable.temp_bytes

    @property
    def flops(self) -> float:
        """An estimate of the floating-point operations.

        It counts every trip of a loop, and the dearest branch. Where the trips depend on the data, it
        takes their bound if one is known, and otherwise one trip.
        """
        return costs.total(self._own.optimised, _flops_of)

    def __repr__(self) -> str:
        return f"<compiled {self._program.name}: {self.flops:.3g} flops, {self.temp_bytes} bytes>"
