"""The type of every operator and function in Numba's dialect, against numba-cuda's own answer."""

import cmath
import itertools
import math
import operator

import numpy as np
import pytest

from gpukern import CompileError, ir
from gpukern.compat.dispatcher import numba_options
from gpukern.frontend.rules.elementwise import has_axes
from gpukern.frontend.syntax.calls import Session
from gpukern.frontend.terms import Pair, Real, Tuple
from gpukern.frontend.terms.small_arrays import new_array, read_array
from gpukern.types import Complex, element_of

pytest.importorskip("numba_cuda", reason="needs numba-cuda (the numba-suite extra)")

NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
DTYPES = [np.dtype(name) for name in f"{NAMES} complex64 complex128".split()]
BINARY = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "^": operator.xor,
}
UNARY = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
OF_ONE = [
    *(abs, int, float, complex, round, math.floor, math.trunc, math.sqrt, math.tan, math.tanh),
    *(math.frexp, math.modf, math.isnan, cmath.sqrt, np.sin, np.sqrt, np.floor),
]
OF_TWO = [
    *(min, max, divmod, complex, math.pow, math.atan2, math.hypot, math.copysign, math.ldexp),
    *(np.add, np.divide, np.maximum, np.arctan2, np.bitwise_and),
]


@pytest.fixture(scope="module")
def numba_type():
    """The result's dtypes, or `None` where Numba refuses the call."""
    from numba.cuda.descriptor import cuda_target
    from numba.cuda.np.numpy_support import as_dtype, from_dtype

    cuda_target.target_context.refresh()
    context = cuda_target.typing_context

    def resolve(function, dtypes):
        try:
            callee = context.resolve_value_type(function)
            found = context.resolve_function_type(callee, tuple(map(from_dtype, dtypes)), {})
        except Exception:
            return None
        result = found and found.return_type
        return result and [str(as_dtype(each)) for each in getattr(result, "types", [result])]

    return resolve


def our_type(apply, dtypes):
    session = Session(numba_options())
    emitter = session.emitter()
    elements = map(element_of, dtypes)
    terms = [
        Pair(ir.Value(e.part), ir.Value(e.part)) if isinstance(e, Complex) else Real(ir.Value(e))
        for e in elements
    ]
    try:
        result = apply(emitter.dialect, emitter, terms)
    except CompileError:
        return "refused"
    items = result.items if isinstance(result, Tuple) else [result]
    return [str(emitter.promotion.kind(item).type) for item in items]


def disagreements(numba_type, function, apply, count):
    answers = {
        ", ".join(map(str, dtypes)): (theirs, our_type(apply, dtypes))
        for dtypes in itertools.product(DTYPES, repeat=count)
        if (theirs := numba_type(function, dtypes))
    }
    assert sum(ours != "refused" for _, ours in answers.values()) >= 4
    return {key: both for key, both in answers.items() if both[1] not in (both[0], "refused")}


@pytest.mark.parametrize("symbol", BINARY)
def test_binary_operators(numba_type, symbol):
    apply = lambda dialect, emitter, terms: dialect.binary(symbol, emitter, *terms)
    assert disagreements(numba_type, BINARY[symbol], apply, 2) == {}


@pytest.mark.parametrize("symbol", UNARY)
def test_unary_operators(numba_type, symbol):
    apply = lambda dialect, emitter, terms: dialect.unary(symbol, emitter, *terms)
    assert disagreements(numba_type, UNARY[symbol], apply, 1) == {}


@pytest.mark.parametrize(
    ("function", "count"),
    [*((each, 1) for each in OF_ONE), *((each, 2) for each in OF_TWO)],
    ids=lambda each: getattr(each, "__name__", None),
)
def test_functions(numba_type, function, count):
    apply = lambda dialect, emitter, terms: dialect.rule_for(function)(emitter, *terms)
    assert disagreements(numba_type, function, apply, count) == {}


def numba_element(function, dtypes):
    """As `numba_type`, where the first operand is an array."""
    from numba.cuda import types
    from numba.cuda.descriptor import cuda_target
    from numba.cuda.np.numpy_support import as_dtype, from_dtype

    first, *others = map(from_dtype, dtypes)
    context = cuda_target.typing_context
    try:
        callee = context.resolve_value_type(function)
        found = context.resolve_function_type(callee, (types.Array(first, 1, "C"), *others), {})
    except Exception:
        return None
    return found and [str(as_dtype(getattr(found.return_type, "dtype", found.return_type)))]


@pytest.mark.usefixtures("numba_type")
@pytest.mark.parametrize(
    ("function", "count"),
    [
        *((each, 1) for each in (operator.neg, operator.invert, np.sum)),
        *((each, 2) for each in (operator.add, operator.truediv, operator.pow, operator.lshift)),
        *((each, 2) for each in (operator.and_, operator.lt, operator.iadd)),
    ],
    ids=lambda each: getattr(each, "__name__", None),
)
def test_arrays(function, count):
    def apply(dialect, emitter, terms):
        first, *others = terms
        result = dialect.rule_for(function)(
            emitter, new_array(emitter, [first], first.type), *others
        )
        return read_array(emitter, result, "the test").at((ir.ZERO,) * has_axes(result))

    assert disagreements(numba_element, function, apply, count) == {}
