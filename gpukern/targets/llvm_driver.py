"""Parses, checks and optimises LLVM text, for any target machine."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import llvmlite.binding as llvm

from gpukern.errors import InternalError
from gpukern.locks import compiler_lock


class Skip(enum.Enum):
    """Passes that can do harm or waste time, each with its option and the value for off."""

    CONSTRAINT_ELIMINATION = "enable-constraint-elimination", False
    SINKING = "disable-machine-sink", True
    VECTOR_COMBINING = "disable-vector-combine", True
    NVPTX_MERGING = "disable-nvptx-load-store-vectorizer", True
    AMDGPU_MERGING = "amdgpu-load-store-vectorizer", False


@contextmanager
def switched(option: str, value: int, default: int) -> Iterator[None]:
    """An option is the whole process's, so it is put back for LLVM's other users."""
    llvm.set_option("gpukern", f"-{option}={value:d}")
    try:
        yield
    finally:
        llvm.set_option("gpukern", f"-{option}={default:d}")


@contextmanager
def skipping(passes: Collection[Skip]) -> Iterator[None]:
    with ExitStack() as stack:
        for option, off in (each.value for each in passes):
            stack.enter_context(switched(option, off, not off))
        yield


@contextmanager
def parsed(text: str, machine: Any, libraries: Collection[bytes] = ()) -> Iterator[Any]:
    """A checked module with the bitcode of `libraries` linked in.

    It has a context of its own, so that compiles share nothing and leave nothing behind.
    """
    with llvm.create_context() as context:
        header = (
            f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        )
        try:
            module = llvm.parse_assembly(header + text, context)
        except RuntimeError as error:
            raise InternalError(f"LLVM cannot read the lowered kernel: {error}") from None
        with module:
            try:
                module.verify()
            except RuntimeError as error:
                raise InternalError(f"the lowered kernel is not valid LLVM: {error}") from None
            for bitcode in libraries:
                module.link_in(llvm.parse_bitcode(bitcode, context))
            yield module


def run_passes(module: Any, machine: Any, *names: str) -> None:
    manager = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(manager, f"add_{name}_pass")()
    with _pass_builder(machine) as builder:
        _run_once(manager, module, builder)


def optimise(module: Any, machine: Any, vectorises_loops: bool = False) -> None:
    """LLVM's standard pipeline, with the passes that the back end adds to it."""
    with _pass_builder(machine, vectorises_loops) as builder:
        _run_once(_pipeline(builder.getModulePassManager), module, builder)


def simplify(module: Any, machine: Any) -> None:
    """Two thirds of the work of `optimise`, for code that is already vectors.

    It leaves out the late passes, whose partial unrolling pays only in scalar loops, and all that
    look across functions. So a module that still has calls gets the whole pipeline.
    """
    run_passes(module, machine, "always_inliner")
    function, *others = (each for each in module.functions if not each.is_declaration)
    if others:
        optimise(module, machine)
        return
    with _pass_builder(machine) as builder:
        _run_once(_pipeline(builder.getFunctionPassManager), function, builder)


def polish(module: Any, machine: Any, entry: str) -> None:
    """As `simplify` for the function `entry`. Those that it calls are finished vector loops.

    They are only tidied. The whole pipeline would take thrice as long, and unroll them in vain.
    """
    tidying = "sroa", "simplify_cfg", "instruction_combine", "loop_rotate", "simplify_cfg"
    run_passes(module, machine, "always_inliner", *tidying)
    with _pass_builder(machine) as builder:
        _run_once(_pipeline(builder.getFunctionPassManager), module.get_function(entry), builder)


def emit_object(
    module: Any, machine: Any, listings: bool, skipped: Collection[Skip] = ()
) -> tuple[bytes, str, str | Callable[[], str]]:
    """The object file and, if asked for, the LLVM text and a function that gives the assembly."""
    text = str(module) if listings else ""

    def assembly() -> str:
        """It takes a second run of the back end, so it waits until it is wanted."""
        with compiler_lock, parsed(text, machine) as copy, skipping(skipped):
            return str(machine.emit_assembly(copy))

    with skipping(skipped):
        return bytes(machine.emit_object(module)), text, assembly if listings else ""


def _pipeline(build: Callable[[], Any]) -> Any:
    """Without constraint elimination, whose work range analysis has done.

    That pass expands shared sums as trees, so `x, y = x + y, x` repeated takes exponential time.
    """
    with skipping([Skip.CONSTRAINT_ELIMINATION]):
        return build()


def _pass_builder(machine: Any, vectorises_loops: bool = False) -> Any:
    # Level 3 takes no longer on kernels than level 2, and unrolls as far as the vendors' compilers.
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = vectorises_loops
    options.loop_interleaving = options.slp_vectorization = False
    return llvm.create_pass_builder(machine, options)


def _run_once(manager: Any, subject: Any, builder: Any) -> None:
    manager.run(subject, builder)
    # llvmlite's `close` finds the wrong base class's method, and would leak the whole pipeline.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
