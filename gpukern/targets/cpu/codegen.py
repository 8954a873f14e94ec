"""The CPU target's code generator: a block's threads become SIMD lanes.

The entry point is the `run_blocks` of `core.pool.HostKernel`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from gpukern.analysis.effects import op_names
from gpukern.analysis.uniformity import classify
from gpukern.artifact import Code
from gpukern.core.pool import FIRST_CHUNK, LAST_CHUNK
from gpukern.host_llvm import stack_probes
from gpukern.ir import Kernel, Parameter, Value
from gpukern.lowering.control import emit_if
from gpukern.lowering.model import from_memory
from gpukern.lowering.text import Body, ModuleText, Operand, literal
from gpukern.passes import indices
from gpukern.passes.blends import hide_blends
from gpukern.passes.counters import expand_counters
from gpukern.passes.global_ids import expand_global_ids
from gpukern.signature import Word
from gpukern.targets.base import Pass, Traits, Warps
from gpukern.targets.cpu.blocks import MODEL, BlockRunner
from gpukern.targets.cpu.costs import block_cost
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.layout import choose_layout, choose_scalar, widest_gang
from gpukern.targets.cpu.passes.axes import choose_axes
from gpukern.targets.cpu.passes.hoisting import hoist_gathers
from gpukern.targets.cpu.passes.interchange import interchange_loops
from gpukern.targets.cpu.passes.interior import split_interior
from gpukern.targets.cpu.passes.predication import predicate_loops
from gpukern.targets.cpu.passes.prefetch import add_prefetches
from gpukern.targets.cpu.passes.saturate import saturate_sums
from gpukern.targets.cpu.passes.shorten import shorten
from gpukern.targets.cpu.processor import compile_module, processor
from gpukern.targets.cpu.reductions.privatisation import finish_sums
from gpukern.targets.cpu.reductions.sums import Sums
from gpukern.targets.cpu.reductions.totals import unroll_totals
from gpukern.targets.cpu.schedule import schedule
from gpukern.targets.cpu.storage import Storage, plan_storage
from gpukern.targets.cpu.vectorize import Vectorizer
from gpukern.types import FLOAT16, Scalar, Space

MAX_SHARED_BYTES = 1 << 20

_FRAME, _MAILBOX = Operand("ptr", "%frame"), Operand("ptr", "%mailbox")
_FIRST, _END = Operand("i64", "%first"), Operand("i64", "%end")
_PLACE = Operand("i64", "%place")


def resolve_arch(arch: str | None) -> str:
    processor(arch or "host")
    return arch or "host"


def traits(arch: str) -> Traits:
    def supports(name: str, type: Scalar) -> bool:
        if name == "cast":
            return type is FLOAT16 and processor(arch).converts_float16
        return name == "barrier_count" or (name == "atomic_add" and not type.is_half)

    return Traits(supports, Warps.MASKED, is_gpu=False, max_shared_bytes=MAX_SHARED_BYTES)


def passes(arch: str) -> Sequence[Pass]:
    return (
        run_alone,
        # These put the work in an order that suits the processor's caches.
        functools.partial(choose_axes, lanes=widest_gang(processor(arch))),
        expand_global_ids,
        interchange_loops,
        add_prefetches,
        choose_scalar,
        unroll_totals,
        hoist_gathers,
        saturate_sums,
        shorten,
        split_interior,
        predicate_loops,
        *([hide_blends] if processor(arch).has("avx512f") else []),
        expand_indices,
        expand_counters,
    )


def run_alone(kernel: Kernel) -> Kernel:
    """Gives a block one thread if all its threads would do the same, and call the same routines."""
    names = op_names(kernel.function)
    is_alike = "routine" in names and "thread_index" not in names
    return dataclasses.replace(kernel, block=(1, 1, 1)) if is_alike else kernel


def expand_indices(kernel: CpuKernel) -> CpuKernel:
    return indices.expand_indices(kernel, branching=kernel.is_scalar)


def generate(kernel: CpuKernel, arch: str, listings: bool) -> Code:
    cpu = processor(arch)
    steps = schedule(kernel.function)
    layout = choose_layout(kernel, widest_gang(cpu))
    patterns = classify(kernel.function, layout.group)
    storage = plan_storage(kernel, layout, steps, patterns)

    module = ModuleText()
    arguments = {
        parameter: Operand(MODEL.register(parameter.type), f"%p{position}")
        for position, parameter in enumerate(kernel.parameters)
    }
    unaliased = [piece for piece, _ in storage.pieces]
    unaliased += (
        x for each, x in arguments.items() if each in kernel.exclusive or each.word is None
    )
    operands = [_FRAME, _MAILBOX, _FIRST, _END, *(piece for piece, _ in storage.pieces)]
    operands += arguments.values()
    declared = [f"{x.type} {'noalias ' * (x in unaliased)}{x.text}" for x in operands]
    attributes = f"nounwind {stack_probes(cpu.triple)}"
    # Left to the ordinary inliner, it would be optimised twice: before and after.
    body = module.function("internal void @blocks", declared, f"alwaysinline {attributes}")

    gang = Gang(body, cpu, layout, patterns)
    gang.values.update(arguments.items())
    gang.private_stride = storage.private_stride
    gang.padded = {x for each, x in storage.arrays.items() if each.space is Space.SHARED}
    storage.open(body, kernel, layout)
    sizes = [
        _read(body, "i64", word + axis) for word in (Word.GRID, Word.BLOCK) for axis in kernel.axes
    ]
    if kernel.block:
        sizes[3:] = (literal("i64", size) for size in kernel.block)
    cost = block_cost(kernel.function, layout.gangs)
    privatised = {
        pointer: Sums(gang, room, piece, gang.held(pointer))
        for pointer, (room, piece) in storage.sums.items()
    }
    vectorizer = Vectorizer(gang, kernel, _MAILBOX, storage.arrays, privatised)
    BlockRunner(vectorizer, storage, sizes).emit(steps, _FIRST, _END)
    _define_entry(gang, kernel, storage, attributes)

    # A block of one thread has no threads to make lanes of, so LLVM may make them of its loops.
    is_alone = kernel.block == (1, 1, 1)
    caller = kernel.name if "routine" in op_names(kernel.function) else None
    binary, llvm, assembly = compile_module(
        str(module), cpu, listings, layout.lanes == 1, is_alone, caller
    )
    properties = {"scratch_bytes": storage.scratch_bytes, "cost": -1 if cost is None else cost}
    # Each chunk of blocks starts an interchanged loop afresh.
    properties["long_chunks"] = int(kernel.merges_blocks and not steps.only_sweep)
    return Code(binary, properties, llvm, assembly)


def _read(body: Body, element: str, word: int) -> Operand:
    place = body.let("ptr", f"getelementptr i64, {_FRAME}, i64 {int(word)}")
    return body.let(element, f"load {element}, {place}")


def _define_entry(gang: Gang, kernel: Kernel, storage: Storage, attributes: str) -> None:
    parameters = [*map(str, (_FRAME, _FIRST, _END)), "ptr align 64 %scratch", str(_PLACE)]
    entry = gang.body.module.function(f"void @{kernel.name}", parameters, attributes)
    gang = Gang(entry, gang.cpu, gang.layout, gang.patterns)

    def scratch(offset: int) -> Operand:
        return entry.let("ptr", f"getelementptr i8, ptr %scratch, i64 {offset}")

    def argument(parameter: Parameter) -> Operand:
        if parameter.word is None:
            return scratch(storage.scratch_bytes)
        word = _read(entry, MODEL.argument(parameter.type), parameter.word)
        return from_memory(entry, word, parameter.type)

    pieces = {piece: scratch(offset) for piece, offset in storage.pieces}
    arguments: dict[Value, Operand] = {each: argument(each) for each in kernel.parameters}

    def at_chunk(bit: int, emit: Callable[[Sums], None]) -> None:
        for pointer, (room, piece) in storage.sums.items():
            sums = Sums(gang, room, pieces[piece], arguments[pointer])
            bits = entry.binary("and", _PLACE, _PLACE.like(bit))
            emit_if(entry, entry.compare("ne", bits, bits.like(0)), functools.partial(emit, sums))

    at_chunk(FIRST_CHUNK, Sums.reset)
    operands = [_FRAME, _read(entry, "ptr", Word.MAILBOX), _FIRST, _END, *pieces.values()]
    entry.call("void", "blocks", *operands, *arguments.values(), declare=False)
    at_chunk(LAST_CHUNK, finish_sums)
    entry.do("ret void")
