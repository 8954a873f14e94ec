"""`gk.warp.prod` and `gk.block.prod`, against NumPy."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same
from tests.conformance.data import bfloat16, scrambled

pytestmark = pytest.mark.usefixtures("target")

BLOCK = 75
THREAD = np.arange(2 * BLOCK)
BLOCKS = THREAD // BLOCK
WARPS = 3 * BLOCKS + THREAD % BLOCK // 32


def factors(dtype):
    """Numbers whose product is the same in any order: integers wrap, and the others are exact."""
    match np.dtype(dtype).kind:
        case "b":
            return THREAD != 40
        case "i" | "u":
            return scrambled(THREAD.size, dtype, low=0, high=100) | 1
        case "c":
            choices = [1j, -1, 1 + 1j, 0.5 - 0.5j, 2j, -0.5]
        case _:
            choices = [-1, 2, 0.5, -2, -0.5, 1]
    return np.array(choices)[scrambled(THREAD.size) % 6].astype(dtype)


def products(values, groups, present):
    """For each thread, the product over those of its group that are present; 0 if it is not."""
    if values.dtype in (np.float16, bfloat16):
        return products(values.astype(np.float32), groups, present).astype(values.dtype)
    totals = np.array([np.prod(values[present & (groups == group)]) for group in groups])
    return np.where(present, totals, 0)


def assert_products(actual, expected):
    assert_same(actual + 0, expected + 0)  # the order decides the sign of a part that is zero


@pytest.mark.parametrize(
    "dtype",
    [
        *(np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64),
        *(np.uint64, np.float16, bfloat16, np.float32, np.float64, np.complex64, np.complex128),
    ],
    ids=lambda dtype: np.dtype(dtype).name,
)
def test_every_type_that_sum_takes(dtype):
    @gk.kernel
    def multiply(a, out):
        i = gk.grid(1)
        in_warp, in_block = gk.warp.prod(a[i]), gk.block.prod(a[i])
        assert in_warp.dtype == in_block.dtype == out.dtype
        out[i] = in_warp, in_block

    a, everyone = factors(dtype), THREAD >= 0
    expected = np.stack([products(a, groups, everyone) for groups in (WARPS, BLOCKS)], axis=1)
    out = np.zeros_like(expected)
    multiply[2, BLOCK](a, out)
    assert_products(out, expected)


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.complex64])
def test_threads_that_have_left_contribute_nothing(dtype):
    @gk.kernel
    def dwindle(a, rounds, out):
        i = gk.grid(1)
        if rounds[i] == 0:
            return
        for k in range(rounds[i]):
            out[k, i] = gk.block.prod(a[i])

    a, rounds, out = factors(dtype), scrambled(THREAD.size) % 4, np.zeros((3, THREAD.size), dtype)
    rounds[WARPS == 0] = rounds[WARPS == 4] = 0
    dwindle[2, BLOCK](a, rounds, out)
    for k in range(3):
        assert_products(out[k], products(a, BLOCKS, k < rounds))


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.complex64])
def test_lanes_multiply_with_those_in_the_same_branch(dtype):
    @gk.kernel
    def diverge(a, way, out):
        i = gk.grid(1)
        if way[i] == 0:
            return
        if way[i] == 1:
            out[i] = gk.warp.prod(a[i])
        else:
            out[i] = -gk.warp.prod(a[i])

    a, way, out = factors(dtype), scrambled(THREAD.size) % 3, np.zeros(THREAD.size, dtype)
    diverge[2, BLOCK](a, way, out)
    assert_products(out, products(a, WARPS, way == 1) - products(a, WARPS, way == 2))


def test_zeros_infinities_and_nan():
    @gk.kernel
    def multiply(a, out):
        i = gk.grid(1)
        out[i] = gk.warp.prod(a[i]), gk.block.prod(a[i])

    a = np.array([[0, -1, 2], [np.inf, -3, 1], [np.inf, 1, 0], [1, np.nan, 0]], np.float32)
    out = np.ones((a.size, 2), np.float32)
    multiply[4, 3](a.ravel(), out)
    with np.errstate(invalid="ignore"):
        assert_same(out, a.prod(axis=1).repeat(6).reshape(-1, 2))


def test_python_numbers_stay_python_numbers():
    @gk.kernel
    def multiply(out):
        t = gk.threadIdx.x
        out[t] = (
            gk.block.prod(t + 1),
            gk.warp.prod(0.5),
            gk.warp.prod(1j),
            gk.block.prod(1j * t + 1),
        )

    out = np.zeros((5, 4), np.complex128)
    multiply[1, 5](out)
    assert_products(out, np.tile([120, 0.5**5, 1j**5, np.prod(1j * np.arange(5) + 1)], (5, 1)))
