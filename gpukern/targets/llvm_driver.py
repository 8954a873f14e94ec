"""Parses, checks and optimises LLVM text, for any target machine."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from gpukern.errors import InternalError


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


def optimise(module: Any, machine: Any) -> None:
    """LLVM's standard pipeline, with the passes that the back end adds to it."""
    with _pass_builder(machine) as builder:
        _run_once(_standard_pipeline(builder), module, builder)


def emit_object(module: Any, machine: Any, listings: bool) -> tuple[bytes, str, str]:
    """The object file and, if asked for, the LLVM text and the assembly."""
    text = assembly = ""
    if listings:
        with module.clone() as copy:  # the back end changes what it is given
            text, assembly = str(module), machine.emit_assembly(copy)
    return bytes(machine.emit_object(module)), text, assembly


def _standard_pipeline(builder: Any) -> Any:
    """Without constraint elimination, whose work range analysis has done.

    That pass expands shared sums as trees, so `x, y = x + y, x` repeated takes exponential time.
    The option is the whole process's, and is read only here, so it is put back for other users.
    """
    llvm.set_option("gpukern", "-enable-constraint-elimination=false")
    try:
        return builder.getModulePassManager()
    finally:
        llvm.set_option("gpukern", "-enable-constraint-elimination=true")


def _pass_builder(machine: Any) -> Any:
    # Level 3 takes no longer on kernels than level 2, and unrolls as far as the vendors' compilers.
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.loop_interleaving = options.slp_vectorization = False
    return llvm.create_pass_builder(machine, options)


def _run_once(manager: Any, subject: Any, builder: Any) -> None:
    manager.run(subject, builder)
    # llvmlite's `close` finds the wrong base class's method, and would leak the whole pipeline.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
