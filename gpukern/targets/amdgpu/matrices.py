"""AMD's matrix instructions: MFMA on CDNA, for waves of 64, and WMMA on RDNA 3 and 4.

LLVM ends the process over one that the processor lacks.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gpukern.ir import Op
from gpukern.ir.matrices import Fragment, MatrixUnit, columns, rows
from gpukern.lowering.emitter import Rule
from gpukern.lowering.text import Body, Operand, literal, vector_type
from gpukern.targets.gpu_backend import fragments_of
from gpukern.types import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, Scalar

_SIDE = 16


def _unit(name: str, factor: Scalar, depth: int, a: Fragment, c: Fragment) -> MatrixUnit:
    total = INT32 if factor is INT8 else FLOAT32
    return MatrixUnit(name, (_SIDE, _SIDE, depth), factor, total, a, a.transposed(), c)


def _dealt(depth: int, lanes: int) -> Fragment:
    """Each sixteen lanes hold the next columns, a row for each lane."""
    run = depth * _SIDE // lanes
    return Fragment(rows(1, _SIDE) + columns(run, depth), columns(1, run))


def _cdna(types: str, factor: Scalar, depth: int) -> MatrixUnit:
    total = _dealt(_SIDE, 64).transposed()
    return _unit(f"mfma.{types}", factor, depth, _dealt(depth, 64), total)


def _rdna(factors: Fragment, total: Fragment) -> tuple[MatrixUnit, ...]:
    size = factors.size
    names = {
        FLOAT16: f"wmma.f32.16x16x16.f16.v8f32.v{size}f16",
        BFLOAT16: f"wmma.f32.16x16x16.bf16.v8f32.v{size}i16",
        INT8: f"wmma.i32.16x16x16.iu8.v8i32.v{size // 4}i32",
    }
    return tuple(_unit(name, factor, _SIDE, factors, total) for factor, name in names.items())


@functools.cache
def matrix_units(processor: str) -> tuple[MatrixUnit, ...]:
    if processor.startswith("gfx11"):
        # Both halves of the wave hold all of each factor, and alternate rows of the total.
        factors = Fragment((*rows(1, _SIDE), (0, 0)), columns(1, _SIDE))
        return _rdna(factors, Fragment(columns(1, _SIDE) + rows(1, 2), rows(2, _SIDE)))
    if processor.startswith("gfx120"):
        # The hardware pairs the elements of `a` and `b` in another order, which gives the same sum.
        return _rdna(_dealt(_SIDE, 32), _dealt(_SIDE, 32).transposed())
    floats = _cdna("f32.16x16x16f16", FLOAT16, 16), _cdna("f32.16x16x4f32", FLOAT32, 4)
    brain_floats = _cdna("f32.16x16x16bf16.1k", BFLOAT16, 16)
    match processor:
        case "gfx908":
            return *floats, _cdna("i32.16x16x16i8", INT8, 16)
        case "gfx90a":
            return *floats, brain_floats, _cdna("i32.16x16x16i8", INT8, 16)
        case "gfx942" | "gfx950":
            return *floats, brain_floats, _cdna("i32.16x16x32.i8", INT8, 32)
    return ()


def matrix_rules(processor: str) -> dict[str, Rule]:
    return {"mma": functools.partial(_multiply, matrix_units(processor))}


def _multiply(units: tuple[MatrixUnit, ...], body: Body, op: Op, *operands: Operand) -> Operand:
    unit, a, b, c = fragments_of(op, operands, units)
    left, right, total = _factor(body, unit, a), _factor(body, unit, b), body.pack(c)
    arguments = [left, right, total]
    if unit.name.startswith("mfma"):
        arguments += [literal("i32", 0)] * 3  # no lanes are broadcast or swapped
    elif unit.factor is INT8:
        is_signed, saturates = literal("i1", True), literal("i1", False)
        arguments = [is_signed, left, is_signed, right, total, saturates]
    return body.call(total.element, f"llvm.amdgcn.{unit.name}", *arguments, lanes=total.lanes)


def _factor(body: Body, unit: MatrixUnit, words: Sequence[Operand]) -> Operand:
    """A lane's words, in the type that the intrinsic gives them."""
    element, lanes = "i32", len(words)
    if unit.factor.is_half:
        element, lanes = "half" if unit.factor is FLOAT16 else "i16", 2 * len(words)
    elif unit.name.startswith("mfma"):
        element, lanes = "float" if unit.factor is FLOAT32 else f"i{32 * len(words)}", 0
    return body.let(element, f"bitcast {body.pack(words)} to {vector_type(element, lanes)}", lanes)
