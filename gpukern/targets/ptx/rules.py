"""NVIDIA's data model, and the ops that lower to its own instructions."""

from __future__ import annotations

import functools

from gpukern.errors import Triple
from gpukern.ir import Arithmetic, Constant, Op
from gpukern.ir.ops import MATHS, NATIVE, SHUFFLES
from gpukern.lowering.control import emit_if, emit_loop
from gpukern.lowering.emitter import Rule
from gpukern.lowering.memory import address, memory_rules, space_of
from gpukern.lowering.model import DataModel, register_type
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.gpu_backend import library_rule, read_position, square_root
from gpukern.targets.ptx import libdevice
from gpukern.types import FLOAT32, Space

MODEL = DataModel(
    spaces={Space.GLOBAL: 1, Space.SHARED: 3, Space.CONSTANT: 4, Space.PRIVATE: 0},
    device_scope="device",
    block_scope="block",
    # ptxas would gather a loop's lanes at a long failing path, and not where the loop ends.
    calls_report=True,
    signals_host=True,
)

INTRINSICS = {
    # These four end in the axis.
    "thread_index": "llvm.nvvm.read.ptx.sreg.tid",
    "block_index": "llvm.nvvm.read.ptx.sreg.ctaid",
    "block_dim": "llvm.nvvm.read.ptx.sreg.ntid",
    "grid_dim": "llvm.nvvm.read.ptx.sreg.nctaid",
    "barrier": "llvm.nvvm.barrier.cta.sync.aligned.all",
    "barrier_count": "llvm.nvvm.barrier.cta.red.popc.aligned.all",
    "syncwarp": "llvm.nvvm.bar.warp.sync",
    "ballot": "llvm.nvvm.vote.ballot.sync",
    "shuffle": "llvm.nvvm.shfl.sync.idx.i32",
    "shuffle_up": "llvm.nvvm.shfl.sync.up.i32",
    "shuffle_down": "llvm.nvvm.shfl.sync.down.i32",
    "shuffle_xor": "llvm.nvvm.shfl.sync.bfly.i32",
    "rsqrt": "llvm.nvvm.rsqrt.approx.f",
    "native_exp2": "llvm.nvvm.ex2.approx.ftz.f32",
    "native_log2": "llvm.nvvm.lg2.approx.ftz.f",
    "native_sin": "llvm.nvvm.sin.approx.ftz.f",
    "native_cos": "llvm.nvvm.cos.approx.ftz.f",
    "float to i32": "llvm.nvvm.f2i.rz",
    "float to u32": "llvm.nvvm.f2ui.rz",
    "float to i64": "llvm.nvvm.f2ll.rz",
    "float to u64": "llvm.nvvm.f2ull.rz",
    "double to i32": "llvm.nvvm.d2i.rz",
    "double to u32": "llvm.nvvm.d2ui.rz",
    "double to i64": "llvm.nvvm.d2ll.rz",
    "double to u64": "llvm.nvvm.d2ull.rz",
}
"""All that the rules use of NVIDIA's own. Each exists on every architecture."""

LARGEST_BLOCK = (1024, 1024, 64)
LARGEST_GRID = (2**31 - 1, 65535, 65535)

# The hardware does not wait for lanes that have ended or never existed, so one mask serves all.
_WHOLE_WARP = literal("i32", -1)
_FIRST_BARRIER = literal("i32", 0)

_FLUSH_IS_HARMLESS = 2.0**-100
"""An addend this large swamps any subnormal, and cannot cancel another number to make one."""

_MEMORY_RULES = memory_rules(MODEL)


def rules(block: Triple | None, capability: int) -> dict[str, Rule]:
    positions = ("thread_index", "block_index", "block_dim", "grid_dim")
    return {
        **dict.fromkeys(positions, functools.partial(_position, block)),
        **dict.fromkeys(SHUFFLES, _shuffle),
        **dict.fromkeys(MATHS, library_rule(lambda op: libdevice.symbol(op.name, op.value.scalar))),
        **dict.fromkeys(NATIVE, lambda body, op, x: body.call("float", INTRINSICS[op.name], x)),
        **dict.fromkeys(("minimum", "maximum") if capability >= 80 else (), _extreme),
        "barrier": _instruction("void", _FIRST_BARRIER),
        "barrier_count": _instruction("i32", _FIRST_BARRIER),
        "syncwarp": _instruction("void", _WHOLE_WARP),
        "ballot": _instruction("i32", _WHOLE_WARP),
        "atomic_add": _atomic_add,
        "brev": lambda body, op, x: body.intrinsic("bitreverse", x),
        "opaque": _opaque,
        "cast": _cast,
        "shl": _shift,
        "shr": _shift,
        "sqrt": square_root,
        "rsqrt": _reciprocal_square_root,
    }


def _instruction(result: str, first: Operand) -> Rule:
    return lambda body, op, *operands: body.call(result, INTRINSICS[op.name], first, *operands)


def _position(block: Triple | None, body: Body, op: Op) -> Operand:
    axis = op.axis
    threads, blocks = (block or LARGEST_BLOCK)[axis], LARGEST_GRID[axis]
    bounds = {
        "thread_index": (0, threads - 1),
        "block_index": (0, blocks - 1),
        "block_dim": (threads if block else 1, threads),
        "grid_dim": (1, blocks),
    }
    return read_position(body, f"{INTRINSICS[op.name]}.{'xyz'[axis]}", *bounds[op.name])


def _shuffle(body: Body, op: Op, value: Operand, lane: Operand) -> Operand:
    last_lane = literal("i32", 0 if op.name == "shuffle_up" else 31)
    return body.call("i32", INTRINSICS[op.name], _WHOLE_WARP, value, lane, last_lane)


def _extreme(body: Body, op: Op, x: Operand, y: Operand) -> Operand | None:
    """One instruction, such as `max.NaN.f32`, which chooses between zeros unlike NumPy."""
    if op.attribute is Arithmetic.FAST and op.value.type is FLOAT32:
        return body.intrinsic(op.name, x, y)
    return SCALAR_RULES[op.name](body, op, x, y)


def _opaque(body: Body, op: Op, x: Operand) -> Operand:
    """A move that LLVM cannot see into, and that the assembler removes."""
    move = 'asm "mov.b32 $0, $1;", "=r,r"'
    return body.let("i32", f"call i32 {move}({x}) nounwind willreturn memory(none)")


def _shift(body: Body, op: Op, x: Operand, count: Operand) -> Operand | None:
    """In two steps, since LLVM turns a test of a 64-bit count into a shift by its low half."""
    scalar = op.value.scalar
    keeps_sign = op.name == "shr" and scalar.kind == "i"
    if scalar.bits < 64 or keeps_sign or isinstance(op.operands[1], Constant):
        return SCALAR_RULES[op.name](body, op, x, count)
    count = body.intrinsic("umin", count, count.like(64))
    half = body.binary("lshr", count, count.like(1))
    opcode = "shl" if op.name == "shl" else "lshr"
    return body.binary(opcode, body.binary(opcode, x, half), body.binary("sub", count, half))


def _reciprocal_square_root(body: Body, op: Op, x: Operand) -> Operand | None:
    if op.value.type is FLOAT32:
        return body.call("float", INTRINSICS["rsqrt"], x)
    return SCALAR_RULES["rsqrt"](body, op, x)


def _cast(body: Body, op: Op, x: Operand) -> Operand | None:
    """`cvt` saturates by itself, but turns NaN into zero only from 32 bits to 32."""
    source, to = op.operands[0].scalar, op.value.scalar
    if not source.is_float or not to.is_integer:
        return SCALAR_RULES["cast"](body, op, x)
    bits = max(to.bits, 32)
    result = body.call(f"i{bits}", INTRINSICS[f"{x.element} to {to.kind}{bits}"], x)
    if 64 in (source.bits, bits):
        result = body.select(body.compare("uno", x, x), result.like(0), result)
    if to.bits < bits:
        least, greatest = map(result.like, to.limits)
        if to.kind == "i":
            result = body.intrinsic("smin", body.intrinsic("smax", result, least), greatest)
        else:
            result = body.intrinsic("umin", result, greatest)
    return body.resize(result, register_type(to))


def _atomic_add(
    body: Body, op: Op, pointer: Operand, offset: Operand, value: Operand
) -> Operand | None:
    """In global memory `atom.add.f32` flushes subnormals, so it runs only where none matters."""

    def natively() -> list[Operand]:
        old = _MEMORY_RULES["atomic_add"](body, op, pointer, offset, value)
        return [old] if old else []

    if op.value.type is not FLOAT32 or space_of(op) is not Space.GLOBAL:
        return natively()[0]
    place = address(body, op, pointer, offset)
    is_large = body.compare("uge", body.intrinsic("fabs", value), value.like(_FLUSH_IS_HARMLESS))
    return emit_if(body, is_large, natively, lambda: [_add_by_swapping(body, place, value)], True)[
        0
    ]


def _add_by_swapping(body: Body, place: Operand, value: Operand) -> Operand:
    """Writes nothing if the sum is what is there already, as it nearly always is for zero."""
    order = MODEL.scope(Space.GLOBAL) + "monotonic"

    def total(bits: Operand) -> Operand:
        old = body.convert("bitcast", bits, "float")
        return body.convert("bitcast", body.binary("fadd", old, value), "i32")

    def is_pending(state: list[Operand]) -> Operand:
        seen, is_outdated = state
        return body.binary("and", is_outdated, body.compare("ne", total(seen), seen))

    def swap(state: list[Operand]) -> list[Operand]:
        seen = state[0]
        pair = body.let("{i32, i1}", f"cmpxchg {place}, {seen}, {total(seen)} {order} monotonic")
        found = body.let("i32", f"extractvalue {pair}, 0")
        return [found, body.compare("ne", found, seen)]

    first = body.let("i32", f"load atomic i32, {place} {order}, align 4")
    old, _ = emit_loop(body, [first, literal("i1", True)], is_pending, swap)
    return body.convert("bitcast", old, "float")
