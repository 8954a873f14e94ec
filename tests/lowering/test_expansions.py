"""Each expansion equals its row's NumPy function, and gives no primitive an undefined operand."""

import numpy as np
import pytest

from gpukern import ir
from gpukern.errors import NOWHERE
from gpukern.ir.ops import EXACT, PRIMITIVES
from gpukern.lowering.expansions import EXPANSIONS, expand
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.types import BOOL, SCALARS
from tests.conformance.checking import assert_same
from tests.conformance.data import edges, pairs
from tests.conformance.test_op_table import operands_for, scalar_cells

TYPES = [type for type in SCALARS if not type.is_half]  # a pass has replaced the other casts


def primitive(op, x, y=None):
    """The op over NumPy arrays, where it is defined."""
    to = op.value.scalar
    match op.name:
        case "truncdiv" | "truncmod":
            assert not np.any((y == 0) | (y == -1))
            return np.fmod(x, y) if op.name == "truncmod" else (x - np.fmod(x, y)) // y
        case "shift_left" | "shift_right":
            assert np.all((y >= 0) & (y < to.bits))
            return x << y if op.name == "shift_left" else x >> y
    assert to is not BOOL
    if x.dtype.kind == "f" and to.is_integer:
        assert all(to.limits[0] <= int(each) <= to.limits[1] for each in x.tolist())
    return x.astype(to.dtype)


def evaluate(op, arrays):
    """Runs the op's expansion on an array for each operand that is no constant."""
    region, values = expand(op), dict(zip(op.operands, arrays))
    inputs = tuple(value for value in op.operands if not isinstance(value, ir.Constant))
    ir.verify(ir.Function("expansion", inputs, region, NOWHERE))

    def get(value):
        is_constant = isinstance(value, ir.Constant)
        return (
            np.full(len(arrays[0]), value.value, value.type.dtype) if is_constant else values[value]
        )

    for step in region.statements:
        assert step.name not in EXPANSIONS
        row, operands = ir.OPS[step.name], list(map(get, step.operands))
        if row.effect is ir.Effect.PARTIAL:
            values[step.value] = primitive(step, *operands)
        else:
            types = [step.value.type] if step.name == "bitcast" else []
            values[step.value] = row.reference(*operands, *types)
    return get(region.yields[0])


def check(name, to, operands, arrays):
    op = ir.Op(name, tuple(operands), (ir.Value(to),), None, NOWHERE)
    with np.errstate(all="ignore"):
        actual = evaluate(op, arrays)
        expected = ir.OPS[name].reference(*arrays, *([to] if name == "cast" else []))
    if name in ("minimum", "maximum"):  # either zero will do for 0.0 and -0.0
        actual, expected = actual + 0, expected + 0
    assert actual.dtype == to.dtype
    assert_same(actual, expected, label=f"{name} to {to}")


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_unknown_operands(type):
    values = edges(type.dtype.type)
    for name, to in scalar_cells(type):
        if name in EXPANSIONS and not to.is_half:
            arrays = operands_for(name, type, *pairs(values, values))
            check(name, to, [ir.Value(type) for _ in arrays], arrays)


@pytest.mark.parametrize("type", [type for type in TYPES if type.is_integer], ids=str)
@pytest.mark.parametrize("name", ["floordiv", "mod", "shl", "shr"])
def test_a_constant_second_operand(name, type):
    x = edges(type.dtype.type)
    for number in {*x.tolist(), -1, 0, 1, 4, 7, type.bits - 1, type.bits}:
        y = ir.constant(type, number)
        check(name, type, [ir.Value(type), y], [x, np.full_like(x, y.value)])


def test_every_scalar_op_has_a_rule():
    assert set(SCALAR_RULES) == {*EXACT, *PRIMITIVES, "pack", "unpack"}
