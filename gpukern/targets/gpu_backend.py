"""What the PTX and AMDGPU code generators share, such as linking the vendor's maths library."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from gpukern.errors import CompileError, InternalError
from gpukern.ir import Arithmetic, Kernel, Op, walk_ops
from gpukern.ir.matrices import MatrixUnit
from gpukern.lowering.device_function import LoweredKernel
from gpukern.lowering.emitter import Rule
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.lowering.text import Body, Operand, pointer_type
from gpukern.structs import dataclass
from gpukern.targets.llvm_driver import optimise, parsed, run_passes
from gpukern.types import Space

_MANY_ACCESSES = 256


@functools.cache
def target_machine(triple: str, processor: str, features: str = "") -> Any:
    """The caller vouches for the processor: LLVM ends the process over an unknown one."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(
        processor, features, opt=2, reloc="pic", codemodel="default"
    )


@contextmanager
def optimised(function: LoweredKernel, machine: Any, library: MathsLibrary | None) -> Iterator[Any]:
    """A kernel's module, with the library's functions that it calls, ready for the back end."""
    pieces = [library.bitcode(name, machine) for name in function.module.globals] if library else []
    with parsed(str(function.module), machine, [*filter(None, pieces)]) as module:
        _keep_only(module, [function.kernel.name])
        optimise(module, machine)
        yield module


def _keep_only(module: Any, names: Collection[str]) -> None:
    """Makes every other definition internal, so that the optimiser drops what is unused."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and not value.name.startswith("llvm."):
            value.linkage = "external" if value.name in names else "internal"


def is_slow_to_merge(kernel: Kernel) -> bool:
    """Whether LLVM's search for adjacent accesses would take long, and repeat `merge_accesses`.

    It compares each access with dozens of others. Only it merges those to a kernel's own arrays.
    """
    if kernel.allocations or any(each.word is None for each in kernel.parameters):
        return False
    accesses = (op for op in walk_ops(kernel.function.body) if op.name in ("load", "store"))
    return sum(1 for _ in accesses) > _MANY_ACCESSES


def check_memory(kernel: Kernel, space: Space, limit: int, arch: str) -> None:
    """Refuses arrays that the back end would abort on. Each takes a multiple of 16 bytes."""
    sizes = (max(each.nbytes, 1) for each in kernel.allocations if each.space is space)
    total = sum(-(-size // 16) * 16 for size in sizes)
    if total > limit:
        kind, owner = ("shared", "block") if space is Space.SHARED else ("local", "thread")
        raise CompileError(
            f"the kernel's {kind} arrays take {total:,} bytes, "
            f"and {arch} gives a {owner} {limit:,}",
            kernel.function.span,
            "Make them smaller, or pass scratch memory in as an array.",
        )


def dynamic_shared(function: LoweredKernel, start: int = 0) -> Operand:
    """The shared memory whose size a launch gives, from a byte on."""
    name, space = f"{function.kernel.name}_dynamic_shared", function.model.spaces[Space.SHARED]
    function.module.globals[name] = (
        f"@{name} = external addrspace({space}) global [0 x i8], align 16"
    )
    block = Operand(pointer_type(space), f"@{name}")
    return Operand(block.element, f"getelementptr (i8, {block}, i32 {start})") if start else block


def read_position(body: Body, intrinsic: str, least: int, greatest: int) -> Operand:
    """An index or a size that the hardware gives, with its bounds for the optimiser."""
    if least == greatest:
        return Operand("i32", str(least))
    body.module.globals[intrinsic] = f"declare i32 @{intrinsic}()"
    return body.let("i32", f"call range(i32 {least}, {greatest + 1}) i32 @{intrinsic}()")


@dataclass(frozen=True)
class MathsLibrary:
    """A vendor's bitcode, cut up so that a kernel pays only for the functions it calls."""

    path: Path
    symbols: frozenset[str]
    """The functions that kernels may want."""
    settings: str = ""
    """LLVM text that defines what the library leaves to its user."""

    def bitcode(self, symbol: str, machine: Any) -> bytes | None:
        """One function, optimised, with what it needs; `None` if this library cannot give that."""
        return _cut_out(self, symbol, machine) if symbol in self.symbols else None


@functools.cache
def _catalogue(library: MathsLibrary, machine: Any) -> bytes | None:
    with llvm.create_context() as context:
        try:
            module = llvm.parse_bitcode(library.path.read_bytes(), context)
        except (OSError, RuntimeError):  # written by a later LLVM, say
            return None
        with module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            _keep_only(module, library.symbols)
            run_passes(module, machine, "global_dead_code_eliminate")
            return bytes(module.as_bitcode())


@functools.cache
def _cut_out(library: MathsLibrary, symbol: str, machine: Any) -> bytes | None:
    if (catalogue := _catalogue(library, machine)) is None:
        return None
    with parsed(library.settings, machine, [catalogue]) as module:
        _keep_only(module, [symbol])
        run_passes(module, machine, "global_dead_code_eliminate")
        optimise(module, machine)
        values = (*module.functions, *module.global_variables)
        defined = {value.name: not value.is_declaration for value in values}
        is_whole = all(is_here or name.startswith("llvm.") for name, is_here in defined.items())
        return bytes(module.as_bitcode()) if is_whole and symbol in defined else None


def square_root(body: Body, op: Op, x: Operand) -> Operand | None:
    """Approximate under `fastmath=True`."""
    if op.attribute is not Arithmetic.FAST:
        return SCALAR_RULES["sqrt"](body, op, x)
    name = f"llvm.sqrt.{x.suffix}"
    body.module.globals[name] = f"declare {x.type} @{name}({x.type})"
    return body.let(x.element, f"call afn contract {x.type} @{name}({x})")


def fragments_of(
    op: Op, operands: Sequence[Operand], units: Collection[MatrixUnit]
) -> tuple[MatrixUnit, Sequence[Operand], Sequence[Operand], Sequence[Operand]]:
    """The unit of an `mma`, which must be one of `units`, and its operands `a`, `b` and `c`."""
    unit = op.attribute_as(MatrixUnit)
    if unit not in units:
        raise InternalError(f"this architecture has no {unit}")
    b, c = unit.words(unit.a), -unit.c.size
    return unit, operands[:b], operands[b:c], operands[c:]


def library_rule(symbol_of: Callable[[Op], str]) -> Rule:
    def call(body: Body, op: Op, *operands: Operand) -> Operand:
        return body.call(operands[0].element, symbol_of(op), *operands)

    return call
