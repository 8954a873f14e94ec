"""NumPy's ufuncs on scalars, translated and interpreted, against NumPy's types and values."""

import itertools

import numpy as np
import pytest

import gpukern as gk
from gpukern import ir
from gpukern.frontend import translate
from gpukern.frontend.rules.ufuncs import NUMPY_FUNCTIONS
from gpukern.signature import ConstArgument, Options, ScalarArgument, Signature, TupleArgument
from gpukern.types import element_of
from tests.frontend.elementwise import apply

DTYPES = "bool int8 uint8 int16 int32 uint32 int64 uint64 float16 float32 float64 complex64".split()
UFUNCS = [each for each in NUMPY_FUNCTIONS if isinstance(each, np.ufunc)]
ORDERINGS = "less less_equal greater greater_equal minimum maximum fmin fmax".split()


def show_result(function, operands):
    print(function(*operands))


def types_in_a_kernel(ufunc, operands):
    arguments = tuple(
        ScalarArgument(element_of(np.asarray(x).dtype), not isinstance(x, np.generic))
        for x in operands
    )
    signature = Signature(
        ("function", "operands"), (ConstArgument(ufunc), TupleArgument(arguments))
    )
    try:
        function = translate(show_result, signature, Options()).function
    except gk.CompileError:
        return None
    ir.verify(function)
    holes = [p for p in function.body.statements[-1].attribute.parts if isinstance(p, ir.Hole)]
    return [None if hole.weak else hole.type.dtype for hole in holes]


def is_refused_on_purpose(ufunc, operands):
    if ufunc is np.reciprocal:
        return not isinstance(operands[0], float | complex | np.inexact)
    return ufunc.__name__ in ORDERINGS and any(map(np.iscomplexobj, operands))


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs_have_numpys_types(ufunc):
    examples = [np.dtype(name).type(1) for name in DTYPES] + [True, 1, 1.0, 1j]
    wrong = []
    for operands in itertools.product(examples, repeat=ufunc.nin):
        try:
            with np.errstate(all="ignore"):
                results = ufunc(*operands)
            expected = [each.dtype for each in (results if ufunc.nout > 1 else [results])]
        except TypeError:
            expected = None
        actual = types_in_a_kernel(ufunc, operands)
        if ufunc is np.ldexp and (type(operands[0]) is int or type(operands[1]) is np.uint64):
            continue  # NumPy takes a Python int as a float16 here, and refuses a uint64
        if actual != (None if is_refused_on_purpose(ufunc, operands) else expected):
            wrong.append(f"{operands}: {actual}, not {expected}")
    assert not wrong, "\n".join(wrong)


def of_first(function):
    return lambda x, _: function(x)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16", "float32", "complex64"])
def test_ufuncs_have_numpys_values(dtype):
    values = np.array([0, 1, 2, 3, 7, 100, -1, -3, -128]).astype(dtype)
    if values.dtype.kind == "f":
        values = np.append(values, np.array([-0.0, 0.3, -2.5, np.inf, -np.inf, np.nan], dtype))
    if values.dtype.kind == "c":
        values = np.array([1, 0.5 + 2j, -3 + 0.25j, -0.1 - 1j], dtype)
    pairs = np.array(list(itertools.product(values, repeat=2))).T
    for ufunc in UFUNCS:
        x, y = pairs
        if values.dtype.kind in "iu" and ufunc in (
            np.floor_divide,
            np.remainder,
            np.fmod,
            np.power,
        ):
            x, y = pairs[:, (y > 0) if ufunc is np.power else (y != 0)]
        operands = (x, y)[: ufunc.nin]
        if ufunc.nout > 1 or not types_in_a_kernel(ufunc, [each[0] for each in operands]):
            continue
        with np.errstate(all="ignore"):
            expected = ufunc(*operands)
        actual = apply(ufunc if ufunc.nin == 2 else of_first(ufunc), x, y, expected.dtype)
        tolerance = 4 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
        if ufunc in (np.nextafter, np.spacing):
            tolerance = 0
        elif dtype == "complex64" and tolerance:
            tolerance = 1e-5
        np.testing.assert_allclose(actual, expected, rtol=tolerance, err_msg=ufunc.__name__)
