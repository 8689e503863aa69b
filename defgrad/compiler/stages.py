"""What `trace` and `compile` return."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from defgrad.compiler.arguments import Arguments
from defgrad.compiler.cache.executables import Build
from defgrad.compiler.program import Program
from defgrad.display.traced import Details, Traced
from defgrad.errors import ShapeError
from defgrad.ir import Graph, Type, prim
from defgrad.ir.duration import arithmetic_in
from defgrad.ir.spec import Spec
from defgrad.lowering.executable import Executable

_R = TypeVar("_R", covariant=True)


def _flops(build: Build, executable: Executable) -> float:
    """XLA's count, and ours for the kernels that it cannot see into."""
    nodes = list(build.optimised.walk())
    in_kernels = sum(arithmetic_in(node.attrs["body"]) for node in nodes if node.op is prim.kernel)
    in_routines: int = sum(node.attrs["code"].flops for node in nodes if node.op is prim.routine)
    return executable.flops + in_kernels + in_routines


def _view(program: Program, graph: Graph, build: Build) -> Traced:
    def details() -> Details:
        executable = build.executable(program.name)[0]
        flops = _flops(build, executable)
        return Details(build.optimised, build.stablehlo(), flops, executable.temp_bytes)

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
        return _view(self._program, self._build.optimised, self._build)

    def stablehlo(self) -> str:
        """The program as it is handed to XLA."""
        return self._build.stablehlo()

    @property
    def temp_bytes(self) -> int:
        """The scratch memory of one call, without its arguments and results."""
        return self._executable.temp_bytes

    @property
    def flops(self) -> float:
        """An estimate of the floating-point operations. It counts a loop's body once."""
        return _flops(self._build, self._executable)

    def __repr__(self) -> str:
        return f"<compiled {self._program.name}: {self.flops:.3g} flops, {self.temp_bytes} bytes>"
