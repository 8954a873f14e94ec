"""Products of tiles reach each matrix unit that is at hand, and are exact there."""

import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from gpukern.types import BFLOAT16, FLOAT16
from tests.targets.matrix_kernels import units_at_hand

pytestmark = pytest.mark.only_on("ptx", "amdgpu")


def two_products(a, b, c, out, which):
    """The first result is a factor of the second, as in attention."""
    first = gk.tile.load(a, (0, 0), (32, 32)) @ gk.tile.load(b, (0, 0), (32, 32))
    second = first.astype(c.dtype) @ gk.tile.load(c[which[gk.blockIdx.x]], (0, 0), (32, 32)).T
    gk.tile.store(out, (0, 0), second)


def arguments_for(unit):
    """Ragged, and so small that the first product is exact in any type."""
    dtype = ml_dtypes.bfloat16 if unit.factor is BFLOAT16 else unit.factor.dtype
    random, shapes = np.random.default_rng(0), ((29, 24), (24, 32), (1, 27, 32))
    a, b, c = (random.integers(-2, 3, shape) for shape in shapes)
    out = np.zeros((29, 27), unit.total.dtype)
    return (*(each.astype(dtype) for each in (a, b, c)), out, np.zeros(1, np.int32)), a @ b @ c[0].T


def test_a_product_runs_on_each_unit(target):
    for unit, device in units_at_hand(target).items():
        kernel = gk.kernel(fastmath=not unit.is_exact)(two_products)
        arguments, expected = arguments_for(unit)
        with device:
            kernel[1, 128](*arguments)
            assert f"mma[{unit}]" in kernel.compile(*arguments, grid=1, block=128).ir
        np.testing.assert_array_equal(arguments[3], expected, str(unit))


def test_a_block_that_ends_within_a_wave_and_a_failure_between_products(target):
    kernel = gk.kernel(two_products)
    for unit, device in units_at_hand(target).items():
        if unit.factor is FLOAT16:
            (*arguments, which), expected = arguments_for(unit)
            with device:
                kernel[1, 96](*arguments, which)
                np.testing.assert_array_equal(arguments[3], expected, str(unit))
                with pytest.raises(IndexError, match="index 1 is out of bounds"):
                    kernel[1, 96](*arguments, which + 1)
