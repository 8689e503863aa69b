"""Compiling LLVM's text for this processor, and loading the object code into the process."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import platform
import re
import sys
import threading
import warnings
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import jax

from defgrad.lowering.native import ffi
from defgrad.lowering.native.code import Code

_NAME = re.compile(r"defgrad_[0-9a-f]{32}")

#: How often Ctrl-C has been pressed. Kernels know it as `@interrupts`.
interrupts = ctypes.c_int32(0)
#: In a profile, the number of the loop or the branch that is running: `@region`.
region = ctypes.c_int32(0)

_lock = threading.Lock()
#: The object code of all that has been loaded, by its function's name. XLA cannot unregister one.
_objects: dict[str, bytes] = {}


def obstacle_to_compiling() -> str | None:
    processors = ("x86_64", "aarch64", "arm64")
    if sys.platform not in ("linux", "darwin") or platform.machine() not in processors:
        return "they need Linux or macOS, on x86-64 or ARM64"
    try:
        _toolchain()
    except (ImportError, OSError, RuntimeError) as error:
        return f"llvmlite could not be loaded ({error}). Run `pip install --upgrade llvmlite`"
    return None


def _obstacle_to_calling() -> str | None:
    # Before XLA has started, a registration is only queued, and its refusal would stop the start.
    jax.devices("cpu")
    try:
        registered(ffi.handler(Code()))
    except jax.errors.JaxRuntimeError:
        return f"the call interface of JAX {jax.__version__} is unknown to this version of defgrad"
    return None


@functools.cache
def is_available() -> bool:
    """Whether kernels can be made here. If not, this warns once."""
    if (obstacle := obstacle_to_compiling() or _obstacle_to_calling()) is not None:
        warnings.warn(
            f"Loops will not become native kernels, and may run slower: {obstacle}. "
            "`dg.configure(native=False)` silences this.",
            RuntimeWarning,
            stacklevel=2,
        )
    return obstacle is None


def version() -> str:
    """What object code depends on, besides its text and the processor."""
    try:
        return metadata.version("llvmlite")
    except metadata.PackageNotFoundError:
        return ""


@functools.cache
def _toolchain() -> tuple[Any, Any, Any]:
    """llvmlite's binding, a target for compiling, and the engine that holds what is loaded."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.load_library_permanently("libm.so.6" if sys.platform == "linux" else "libm.dylib")
    llvm.add_symbol("interrupts", ctypes.addressof(interrupts))
    llvm.add_symbol("region", ctypes.addressof(region))

    def target() -> Any:
        return llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
        )

    return llvm, target(), llvm.create_mcjit_compiler(llvm.parse_assembly(""), target())


@functools.cache
def vector_registers() -> tuple[int, int]:
    """How many vector registers this processor has, and the bytes of each."""
    features = _toolchain()[0].get_host_cpu_features()
    if features.get("avx512f"):
        return 32, 64
    return (16, 32 if features.get("avx") else 16) if platform.machine() == "x86_64" else (32, 16)


def _object_code(text: str) -> bytes:
    llvm, target, _ = _toolchain()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = True
        tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(target, tuning)
        builder.getModulePassManager().run(module, builder)
        return target.emit_object(module)  # type: ignore[no-any-return]


def _load(name: str, code: bytes) -> int:
    llvm, _, engine = _toolchain()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(name)  # type: ignore[no-any-return]


def _register(name: str, code: bytes) -> None:
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(_load(name, code))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    _objects[name] = code


def _named(text: str) -> tuple[str, str]:
    name = f"defgrad_{hashlib.sha256(text.encode()).hexdigest()[:32]}"
    return name, text.replace(f" {ffi.ENTRY}(", f" @{name}(")


def address_of(text: str) -> int:
    """Compile a module, and give the address of its function."""
    name, text = _named(text)
    with _lock:
        return _load(name, _object_code(text))


def registered(text: str) -> str:
    """Compile a kernel, unless that has been done, and give the name by which XLA calls it."""
    name, text = _named(text)
    with _lock:
        if name not in _objects:
            _register(name, _object_code(text))
    return name


def kernels_in(program: str) -> dict[str, bytes]:
    """The object code of the kernels that the text of an XLA program names."""
    return {name: _objects[name] for name in _NAME.findall(program) if name in _objects}


def restore(kernels: Mapping[str, bytes]) -> None:
    """Load what `kernels_in` gave, maybe in another process."""
    with _lock:
        for name, code in kernels.items():
            if name not in _objects:
                _register(name, code)
