"""float16 and bfloat16."""

import math

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import HALVES, bfloat16, cover, edges, pairs, scrambled

pytestmark = [
    pytest.mark.usefixtures("target"),
    pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning"),
]


@pytest.mark.parametrize("dtype", HALVES)
def test_every_operation_rounds_to_16_bits(dtype):
    @checked(fastmath="strict")
    def operators(a, b, out, comparisons):
        i = gk.grid(1)
        if i < a.size:
            x, y = a[i], b[i]
            out[i, 0] = x + y, x - y, x * y, x / y, (x + y) - y
            out[i, 1] = -x, abs(x), max(x, y), x * y + x, x + np.float32(y)
            comparisons[i] = x < y, x == y, x != y, x >= y, math.isnan(x)

    a, b = pairs(edges(dtype), edges(dtype))
    operators[cover(a.size)](a, b, np.zeros((a.size, 2, 5)), np.zeros((a.size, 5), bool))


@pytest.mark.parametrize("dtype", HALVES)
def test_widening_and_rounding_across_the_whole_range(dtype):
    @gk.kernel
    def convert(halves, singles, widened, rounded):
        i = gk.grid(1)
        widened[i] = halves[i]
        for k in range(3):
            rounded[i, k] = singles[i, k]

    bits = np.arange(0, 2**16 - 1, 31, dtype=np.uint16)
    halves = np.concatenate([bits.view(dtype), edges(dtype)])
    with np.errstate(all="ignore"):
        following = (halves.view(np.uint16) + 1).view(dtype)
        ties = halves.astype(np.float32) / 2 + following.astype(np.float32) / 2
        singles = np.column_stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
        singles[0] = np.uint32([0x7F800001, 0x7FFFFFFF, 0x7F7FFFFF]).view(np.float32)
        expected = halves.astype(np.float32), singles.astype(dtype)

    widened, rounded = np.zeros(halves.size, np.float32), np.zeros(singles.shape, dtype)
    convert.forall(halves.size)(halves, singles, widened, rounded)
    assert_same(widened, expected[0])
    assert_same(rounded, expected[1])


def test_float64_is_rounded_to_float16_once():
    @checked
    def convert(a, words, out):
        i = gk.grid(1)
        half = np.float16(a[i])
        out[i] = half, np.float16(words[i]), half * 0.1, half + i, int(half), np.int8(half / 999)

    a = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-11, 2.0**-25 + 2.0**-70, 65519.999, -0.1])
    convert[1, 5](a, np.int32([2049, 2051, 65519, 65520, -(2**31)]), np.zeros((5, 6)))


def test_python_numbers_are_weak_beside_bfloat16():
    @gk.kernel(fastmath="strict")
    def scale(a, out):
        i = gk.grid(1)
        out[i] = a[i] * 0.1, a[i] + 1000, bfloat16(i + 250), math.sqrt(a[i])

    a, out = scrambled(40, bfloat16), np.zeros((40, 4))
    scale[1, 40](a, out)
    counted = np.arange(250, 290).astype(bfloat16)
    assert_same(out.T, [a * bfloat16(0.1), a + bfloat16(1000), counted, np.sqrt(a)])


@pytest.mark.parametrize("dtype", HALVES)
def test_collective_sums_run_in_float32_and_keep_nan(dtype):
    @gk.kernel
    def sums(a, out):
        i = gk.grid(1)
        serial = 0
        for x in a[i - gk.threadIdx.x :][:2]:
            serial += x
        out[i] = gk.warp.sum(a[i]), gk.block.sum(a[i]), gk.block.cumsum(a[i]), serial

    a = np.ones((2, 64), dtype)
    a[0, 0], a[1, 1] = 2048, np.nan
    out = np.zeros((128, 4), dtype)
    sums[2, 64](a.ravel(), out)
    singles = a.astype(np.float32)
    expected = (
        np.repeat(singles.reshape(4, 32).sum(axis=1), 32),
        np.repeat(singles.sum(axis=1), 64),
        singles.cumsum(axis=1).ravel(),
        np.repeat([2048, np.nan], 64),
    )
    assert_same(out.T, np.array(expected).astype(dtype))
