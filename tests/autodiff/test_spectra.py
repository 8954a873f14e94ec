"""Which treatment a decomposition gets."""

from gpukern.autodiff.activity import Activity
from gpukern.autodiff.repeated_values import needs_own_launch, treat_repeated_values
from gpukern.errors import NOWHERE
from gpukern.ir import ZERO, Builder, Function, Region, Value, walk_ops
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


def test_values_or_vectors_alone_are_left_as_they_are():
    for use in (lambda op, w, v: [op("mul", *w)]), (lambda op, w, v: v):
        before, after = treated(use)
        assert after is before


def test_each_product_of_a_value_and_a_vector_gets_a_limit():
    _, after = treated(lambda op, w, v: [op("add", op("mul", w[0], v[0]), op("mul", w[1], v[1]))])
    made_by = {op.results[0]: op for op in walk_ops(after.body) if op.results}
    terms = made_by[after.body.statements[-1].operands[-1]].operands
    assert [made_by[each].name for each in terms] == ["attach", "attach"]
    assert [made_by[made_by[each].operands[0]].name for each in terms] == ["mul", "mul"]
    assert not needs_own_launch(after)


def test_values_that_are_stored_with_vectors_are_split():
    assert needs_own_launch(treated(lambda op, w, v: [*w, *v])[1])
