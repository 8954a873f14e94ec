"""The portable library as plain Python, which tells its faults from the compiler's."""

import runpy
from pathlib import Path

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest

from gpukern import types
from gpukern.frontend import translate_library
from gpukern.ir import format_function
from gpukern.library import MATH, halves, random, trigonometry
from gpukern.library.complexes import COMPLEX
from gpukern.passes.inline import inline
from gpukern.signature import ConstArgument
from tests.conformance.maths_cases import CASES, any_floats, reference, special_values

HALVES = pytest.mark.parametrize(
    ("half", "widen", "narrow"),
    [
        (np.float16, halves.float16_to_float32, halves.float32_to_float16),
        (ml_dtypes.bfloat16, halves.bfloat16_to_float32, halves.float32_to_bfloat16),
    ],
)


@pytest.fixture(autouse=True)
def _quiet_floating_point():
    with np.errstate(all="ignore"):
        yield


def assert_same_floats(actual, expected):
    number = expected == expected
    np.testing.assert_array_equal(actual == actual, number)
    assert actual[number].tobytes() == expected[number].tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_function_keeps_its_type_and_its_bound(case, dtype):
    expected = reference(case, dtype, 20)
    results = [MATH[case.name](*values) for values in expected.operands.T]
    assert {type(result) for result in results} == {dtype}
    error, where = expected.worst(np.array(results))
    assert error <= case.bound, where


def test_float32_code_never_touches_float64():
    single, dtype = types.FLOAT32, ConstArgument(np.float32, np.float32)
    rounded = [MATH[case.name] for case in CASES]
    exact = [MATH[name] for name in ("float_divmod", "remainder", "modf", "nextafter", "ulp")]
    signatures = {
        **{f: [single] * f.__code__.co_argcount for f in (*rounded, *exact, *COMPLEX.values())},
        **{MATH[name]: [single, types.INT64] for name in ("ldexp", "round_digits")},
        **{f: [types.UINT64, types.UINT64, dtype] for f in (random.uniform, random.normal)},
        MATH["isqrt"]: [types.UINT64],
    }
    for function, operands in signatures.items():
        text = format_function(inline(translate_library(function, operands)))
        assert "float64" not in text, function.__name__


def test_table_of_turns_is_one_over_two_pi():
    with mp.workprec(1400):
        assert int.from_bytes(trigonometry.TURNS) == int(2 ** (19 * 64) / (2 * mp.pi))


def test_polynomials_are_what_their_script_writes():
    with mp.workprec(mp.mp.prec):
        script = runpy.run_path(str(Path(__file__).parents[2] / "ci" / "fit_polynomials.py"))
        assert script["source"]() == script["OUTPUT"].read_text()


@HALVES
def test_every_half_widens_exactly(half, widen, narrow):
    bits = np.arange(2**16).astype(np.uint16)
    assert_same_floats(np.array(list(map(widen, bits))), bits.view(half).astype(np.float32))


@HALVES
def test_narrowing_rounds_to_nearest_even(half, widen, narrow):
    below = np.append(np.arange(0, 2**16 - 1, 23), [0x03FF, 0x7BFF, 0x7F7F]).astype(np.uint16)
    low, high = (bits.view(half).astype(np.float32) for bits in (below, below + 1))
    ties = np.append(low + (high - low) / 2, np.float32(65520)).view(np.uint32)
    odd_nans = np.array([0x7F800001, 0xFFFFFFFF], np.uint32)
    near_ties = np.concatenate([ties - 1, ties, ties + 1, odd_nans]).view(np.float32)
    anywhere = any_floats(np.random.default_rng(0), np.float32, 2000)
    x = np.concatenate([near_ties, anywhere, special_values(np.float32)])
    assert_same_floats(np.array(list(map(narrow, x))).view(half), x.astype(half))


def test_rounding_to_odd_avoids_double_rounding():
    values = np.arange(0, 0x7C00, 7, dtype=np.uint16).view(np.float16)
    ties = values + np.spacing(values).astype(np.float64) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    x = np.concatenate([x, special_values(np.float64)])
    odd = np.array(list(map(halves.float64_to_float32_odd, x)))
    assert_same_floats(odd.astype(np.float16), x.astype(np.float16))


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # Random123's known-answer vectors
        ([0] * 4, [0] * 2, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ([2**32 - 1] * 4, [2**32 - 1] * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_published_answers(counter, key, expected):
    with np.errstate(all="raise"):
        assert random.philox(tuple(np.uint32(counter)), tuple(np.uint32(key))) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("word", [0, 2**32 - 1])
def test_extreme_random_words_stay_in_range(monkeypatch, dtype, word):
    monkeypatch.setattr(random, "draw", lambda seed, counter: (np.uint32(word),) * 4)
    assert 0 <= random.uniform(0, 0, dtype) < 1
    assert np.isfinite(random.normal(0, 0, dtype))
