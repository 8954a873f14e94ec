"""The IR's builder, printer and verifier."""

import textwrap

import pytest

from gpukern import ir
from gpukern.errors import NOWHERE, InternalError
from gpukern.types import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, UINT32, Array
from tests.ir.parser import parse


def function(parameters, build):
    builder = ir.Builder()
    return ir.Function("f", tuple(parameters), builder.region(lambda: build(builder)), NOWHERE)


@pytest.mark.parametrize(
    ("name", "type", "numbers", "expected"),
    [
        ("add", INT8, (127, 1), -128),
        ("floordiv", INT32, (-6, 5), -2),
        ("mod", INT32, (-6, 5), 4),
        ("shl", UINT8, (1, 8), 0),
        ("shr", INT8, (-5, 100), -1),
        ("add", FLOAT32, (2.0**24, 1.0), 2.0**24),
    ],
)
def test_constants_fold_in_their_own_type(name, type, numbers, expected):
    builder = ir.Builder()
    assert builder.op(name, *(ir.constant(type, n) for n in numbers)) == ir.Constant(type, expected)
    assert not builder.statements


@pytest.mark.parametrize(("number", "expected"), [(3e9, 3 * 10**9), (-1.0, 0), (1e30, 2**32 - 1)])
def test_a_folded_cast_saturates(number, expected):
    assert ir.Builder().cast(ir.constant(FLOAT32, number), UINT32).value == expected


def test_adding_a_float_zero_is_kept_since_it_changes_minus_zero():
    builder, x = ir.Builder(), ir.Value(FLOAT32)
    assert builder.op("add", x, ir.constant(FLOAT32, 0)) is not x
    assert ir.constant(FLOAT32, 0.0) != ir.constant(FLOAT32, -0.0)


def test_the_printed_form():
    a, n = ir.Value(Array(INT64, 1), "a"), ir.Value(INT64, "n")

    def build(builder):
        index = ir.Value(INT64, "i")

        def body(carried):
            return [builder.op("add", carried[0], builder.op("load", a, index))]

        counter = ir.Counter(index, ir.ZERO, n, ir.ONE)
        [total] = builder.loop([ir.ZERO], lambda carried: ir.TRUE, body, counter)
        builder.branch(
            builder.op("lt", total, n), lambda: builder.effect("store", a, ir.ZERO, total)
        )

    built = function([a, n], build)
    ir.verify(built)
    assert ir.format_function(built) == textwrap.dedent("""\
        def f(%a: global int64[:], %n: int64):
            %0: int64 = for %i: int64 in range(0, %n, 1) with %1 = 0:
                %2: int64 = load %a, %i
                %3: int64 = add %1, %2
                yield %3
            %4: bool = lt %0, %n
            if %4:
                store %a, 0, %0
        """)


X, Y, FLAG = ir.Value(INT32), ir.Value(INT64), ir.Value(BOOL)
GRID = ir.Value(Array(INT32, 2))


def escaping(builder):
    inner = []
    builder.branch(FLAG, lambda: inner.append(builder.op("neg", X)))
    return inner


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (lambda b: [b.op("add", X, Y)], "cannot take"),
        (lambda b: [b.op("sqrt", X)], "cannot take"),
        (lambda b: [b.op("load", GRID, Y)], "cannot take"),
        (lambda b: b.effect("store", GRID, Y, Y, Y), "cannot take"),
        (lambda b: [b.op("bitcast", Y, type=FLOAT32)], "cannot take"),
        (lambda b: b.branch(X, tuple), "a condition must be bool"),
        (lambda b: b.branch(FLAG, lambda: [X], lambda: [Y]), "arms disagree"),
        (lambda b: b.loop([X], lambda carried: FLAG, lambda carried: [Y]), "types drift"),
        (escaping, "out of scope"),
    ],
)
def test_the_verifier_refuses(build, fault):
    with pytest.raises(InternalError, match=fault):
        ir.verify(function([X, Y, FLAG, GRID], build))


def test_an_invoked_function_is_read_back_with_its_caller():
    text = textwrap.dedent("""\
        def f(%x: float32):
            %y: float32 = invoke[twice] %x
            return %y

        def twice(%v: float32):
            %w: float32 = mul %v, 2.0
            return %w
    """)
    ir.verify(function := parse(text))
    assert ir.format_function(function) == text
