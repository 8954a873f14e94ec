"""AMD's data model, and the ops that lower to its own instructions.

A warp is 32 lanes everywhere, so a wave of 64 holds two, and each half keeps to itself.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from gpukern.errors import Triple
from gpukern.ir import WARP_SIZE, Op
from gpukern.ir.ops import MATHS, NATIVE, SHUFFLES
from gpukern.lowering.emitter import Rule
from gpukern.lowering.model import DataModel
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.amdgpu import ocml
from gpukern.targets.gpu_backend import library_rule, read_position, square_root
from gpukern.types import Space

MODEL = DataModel(
    spaces={Space.GLOBAL: 1, Space.SHARED: 3, Space.CONSTANT: 4, Space.PRIVATE: 5},
    constant_bytes=2**31,  # constant memory is global memory that nothing writes
    device_scope="agent",
    block_scope="workgroup",
    signals_host=True,
)

INTRINSICS = {
    # These two end in the axis.
    "thread_index": "llvm.amdgcn.workitem.id",
    "block_index": "llvm.amdgcn.workgroup.id",
    "hidden arguments": "llvm.amdgcn.implicitarg.ptr",
    "barrier": "llvm.amdgcn.s.barrier",
    "syncwarp": "llvm.amdgcn.wave.barrier",
    "lanes below, low": "llvm.amdgcn.mbcnt.lo",
    "lanes below, high": "llvm.amdgcn.mbcnt.hi",
    "ballot": "llvm.amdgcn.ballot",  # ends in the type of a wave's mask
    "shuffle": "llvm.amdgcn.ds.bpermute",
    "native_exp2": "llvm.amdgcn.exp2.f32",
    "native_log2": "llvm.amdgcn.log.f32",
    "native_sin": "llvm.amdgcn.sin.f32",
    "native_cos": "llvm.amdgcn.cos.f32",
}
"""All that the rules use of AMD's own. Each exists on every architecture."""

LARGEST_BLOCK = 1024
_LARGEST_GRID = 2**31 - 1

# The type of each size among the hidden arguments of code object version 5, and its x's offset.
_HIDDEN_SIZES = {"grid_dim": (32, 0), "block_dim": (16, 12)}


def rules(block: Triple | None, wave_size: int) -> dict[str, Rule]:
    return {
        **dict.fromkeys(("thread_index", "block_index"), functools.partial(_index, block)),
        **dict.fromkeys(_HIDDEN_SIZES, functools.partial(_size, block)),
        **dict.fromkeys(SHUFFLES, functools.partial(_shuffle, wave_size)),
        **dict.fromkeys(MATHS, library_rule(lambda op: ocml.symbol(op.name, op.value.scalar))),
        **dict.fromkeys(NATIVE, _native),
        "sqrt": square_root,
        "barrier": functools.partial(_barrier, "workgroup"),
        "syncwarp": functools.partial(_barrier, "wavefront"),
        "ballot": functools.partial(_ballot, wave_size),
        "brev": lambda body, op, x: body.intrinsic("bitreverse", x),
    }


def _index(block: Triple | None, body: Body, op: Op) -> Operand:
    threads = block[op.axis] if block else LARGEST_BLOCK
    count = threads if op.name == "thread_index" else _LARGEST_GRID
    return read_position(body, f"{INTRINSICS[op.name]}.{'xyz'[op.axis]}", 0, count - 1)


def _size(block: Triple | None, body: Body, op: Op) -> Operand:
    if block and op.name == "block_dim":
        return literal("i32", block[op.axis])
    bits, first = _HIDDEN_SIZES[op.name]
    hidden = body.call("ptr addrspace(4)", INTRINSICS["hidden arguments"])
    offset = first + op.axis * bits // 8
    place = body.let(hidden.element, f"getelementptr inbounds i8, {hidden}, i64 {offset}")
    greatest = LARGEST_BLOCK if op.name == "block_dim" else _LARGEST_GRID
    bounds = body.module.metadata(f"i{bits} 1", f"i{bits} {greatest + 1}")
    size = body.let(f"i{bits}", f"load i{bits}, {place}, align {bits // 8}, !range {bounds}")
    return body.resize(size, "i32")


def _native(body: Body, op: Op, x: Operand) -> Operand:
    """Angles are counted in turns, of which some processors take no more than 256."""
    if op.name in ("native_sin", "native_cos"):
        turns = body.binary("fmul", x, x.like(float(np.float32(1 / math.tau))))
        x = body.binary("fsub", turns, body.intrinsic("rint", turns))
    return body.call("float", INTRINSICS[op.name], x)


def _barrier(scope: str, body: Body, op: Op) -> None:
    """The instruction only waits: the fences are what order memory."""
    body.do(f'fence syncscope("{scope}") release')
    body.call("void", INTRINSICS[op.name])
    body.do(f'fence syncscope("{scope}") acquire')


def _lane_in_wave(body: Body, wave_size: int) -> Operand:
    everyone = literal("i32", -1)
    lane = body.call("i32", INTRINSICS["lanes below, low"], everyone, everyone.like(0))
    if wave_size == WARP_SIZE:
        return lane
    return body.call("i32", INTRINSICS["lanes below, high"], everyone, lane)


def _ballot(wave_size: int, body: Body, op: Op, vote: Operand) -> Operand:
    mask = body.call(f"i{wave_size}", f"{INTRINSICS['ballot']}.i{wave_size}", vote)
    if wave_size == WARP_SIZE:
        return mask
    lane = _lane_in_wave(body, wave_size)
    first = body.resize(body.binary("and", lane, lane.like(WARP_SIZE)), mask.element)
    return body.resize(body.binary("lshr", mask, first), "i32")


def _shuffle(wave_size: int, body: Body, op: Op, value: Operand, operand: Operand) -> Operand:
    own = _lane_in_wave(body, wave_size)
    if op.name == "shuffle":
        source = body.binary("or", body.binary("and", own, own.like(WARP_SIZE)), operand)
    elif op.name == "shuffle_xor":
        source = body.binary("xor", own, operand)
    else:
        source = body.binary("sub" if op.name == "shuffle_up" else "add", own, operand)
        is_same_warp = body.compare("ult", body.binary("xor", source, own), own.like(WARP_SIZE))
        source = body.select(is_same_warp, source, own)
    byte_offset = body.binary("shl", source, source.like(2))
    return body.call("i32", INTRINSICS["shuffle"], byte_offset, value)
