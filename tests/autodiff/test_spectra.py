"""Which treatment a decomposition gets."""

import pytest

from gpukern.autodiff.activity import Activity
from gpukern.autodiff.refusals import may_refuse
from gpukern.autodiff.repeated_values import treat_repeated_values
from gpukern.errors import NOWHERE
from gpukern.ir import ZERO, Builder, Constant, Function, Region, Value, walk_ops
from gpukern.types import FLOAT32, Array


def treated(use):
    """A kernel that stores what `use` makes of a 2 x 2 `eigh`, before and after."""
    builder, out = Builder(), Value(Array(FLOAT32, 1))
    matrix = [Value(FLOAT32) for _ in range(4)]
    x = Value(FLOAT32)
    eigh = Function("eigh", (x, *(Value(FLOAT32) for _ in range(3))), Region((), (x,) * 6), NOWHERE)
    results = builder.several("apply", *matrix, types=[FLOAT32] * 6, attribute=eigh)
    for value in use(builder.op, results[:2], results[2::2]):
        builder.effect("store", out, ZERO, value)
    before = Function("f", (out, *matrix), Region(tuple(builder.statements)), NOWHERE)
    return before, treat_repeated_values(Activity(before, matrix), {}).function


def rebuilt(op, first, second, v):
    return [
        op("add", op("mul", first, op("mul", v[0], v[0])), op("mul", second, op("mul", v[1], v[1])))
    ]


def test_values_alone_are_left_as_they_are():
    before, after = treated(lambda op, w, v: [op("mul", *w)])
    assert after is before


def test_each_product_of_a_value_and_a_vector_gets_a_limit():
    _, after = treated(lambda op, w, v: rebuilt(op, *w, v))
    made_by = {op.results[0]: op for op in walk_ops(after.body) if op.results}
    terms = made_by[after.body.statements[-1].operands[-1]].operands
    assert [made_by[each].name for each in terms] == ["attach", "attach"]
    assert [made_by[made_by[each].operands[0]].name for each in terms] == ["mul", "mul"]
    assert not may_refuse(after)


@pytest.mark.parametrize(
    "use",
    [
        lambda op, w, v: v,
        lambda op, w, v: [*w, *v],
        lambda op, w, v: [op("add", *v)],
        lambda op, w, v: [op("mul", *v)],
        lambda op, w, v: rebuilt(op, *w, [op("mul", x, x) for x in v]),
        lambda op, w, v: rebuilt(op, w[0], op("mul", w[1], Constant(FLOAT32, 2.0)), v),
        lambda op, w, v: rebuilt(op, op("sin", w[0]), op("cos", w[1]), v),
        lambda op, w, v: [op("select", op("lt", *w), *(op("mul", x, x) for x in v))],
    ],
)
def test_a_use_that_depends_on_the_choice_of_vectors_gets_a_check(use):
    assert may_refuse(treated(use)[1])
