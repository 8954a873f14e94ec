"""NVIDIA's tensor cores, and the instructions that feed them: `ldmatrix` and `cp.async`.

LLVM ends the process over one that the architecture lacks, so only those that it has get a rule.
"""

from __future__ import annotations

import functools

from gpukern.ir import Op
from gpukern.ir.matrices import Fragment, MatrixUnit, columns, rows
from gpukern.lowering.emitter import Rule
from gpukern.lowering.memory import address
from gpukern.lowering.scalars import half_type
from gpukern.lowering.text import Body, Operand, literal, struct_type
from gpukern.targets.gpu_backend import fragments_of
from gpukern.types import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, Scalar

FIRST_WITH_COPIES = 80
"""The least capability that has `cp.async`."""


def _unit(depth: int, types: str, factor: Scalar) -> MatrixUnit:
    """Four neighbouring lanes hold a row of `a` or `c`, or a column of `b`, a word at a time."""
    word = 4 // factor.itemsize
    lanes = columns(word, 4 * word) + rows(1, 8)
    within, beyond = columns(1, word), columns(4 * word, depth)
    return MatrixUnit(
        f"mma.m16n8k{depth}.row.col.{types}",
        (16, 8, depth),
        factor,
        INT32 if factor is INT8 else FLOAT32,
        a=Fragment(lanes, within + rows(8, 16) + beyond),
        b=Fragment(lanes, within + beyond).transposed(),
        c=Fragment(columns(2, 8) + rows(1, 8), columns(1, 2) + rows(8, 16)),
        is_exact=factor is not FLOAT32,
    )


@functools.cache
def matrix_units(capability: int) -> tuple[MatrixUnit, ...]:
    if capability < 80:
        return (_unit(8, "f32.f32", FLOAT16),)
    return (
        _unit(16, "f32.f32", FLOAT16),
        _unit(16, "bf16", BFLOAT16),
        _unit(32, "s8", INT8),
        _unit(8, "tf32", FLOAT32),
    )


def matrix_rules(capability: int) -> dict[str, Rule]:
    rules: dict[str, Rule] = {
        "mma": functools.partial(_multiply, matrix_units(capability)),
        "load_matrix": functools.partial(_load_matrix, "b16"),
        "load_matrix_transposed": functools.partial(_load_matrix, "trans.b16"),
        "pack": _pack,
    }
    if capability >= FIRST_WITH_COPIES:
        rules |= {"copy_async": _copy, "commit_copies": _commit, "await_copies": _await}
    return rules


def _multiply(units: tuple[MatrixUnit, ...], body: Body, op: Op, *operands: Operand) -> Operand:
    unit, a, b, c = fragments_of(op, operands, units)
    factors = [*a, *b]
    if unit.factor is FLOAT16:
        factors = [body.let("half", f"bitcast {word} to <2 x half>", 2) for word in factors]
    result = struct_type(c[0].element, len(c))
    # LLVM's own declaration does not say that the lanes must reach it together.
    return body.call(result, f"llvm.nvvm.{unit.name}", *factors, *c, is_convergent=True)


def _load_matrix(suffix: str, body: Body, op: Op, pointer: Operand, offset: Operand) -> Operand:
    count = len(op.results)
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{count}.{suffix}.p3"
    result = struct_type("i32", count) if count > 1 else "i32"
    return body.call(result, name, address(body, op, pointer, offset))


def _pack(body: Body, op: Op, *items: Operand) -> Operand:
    """As a vector of floats, so that one `cvt` rounds a pair of them."""
    if (scalar := op.operands[0].scalar).is_half:
        items = tuple(body.convert("bitcast", each, half_type(scalar)) for each in items)
    return body.let("i32", f"bitcast {body.pack(items)} to i32")


def _copy(body: Body, op: Op, *operands: Operand) -> None:
    """Only a copy of 16 bytes may pass the first-level cache by."""
    shared, place, pointer, offset, size, valid = operands
    source = address(body, op, pointer, offset, is_inside=False)
    name = f"llvm.nvvm.cp.async.{'cg' if size.text == '16' else 'ca'}.shared.global.{size.text}.s"
    body.call("void", name, address(body, op, shared, place), source, valid)


def _commit(body: Body, op: Op) -> None:
    body.call("void", "llvm.nvvm.cp.async.commit.group")


def _await(body: Body, op: Op) -> None:
    body.call("void", "llvm.nvvm.cp.async.wait.group", literal("i32", op.attribute_as(int)))
