"""The ops into which a GPU's tiles are lowered, each on every architecture that is at hand."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8
from tests.targets import matrix_kernels as kernels

pytestmark = pytest.mark.only_on("ptx", "amdgpu", "spir")


@pytest.mark.not_on("spir")
def test_each_unit_multiplies_what_its_fragments_describe(target):
    for unit, device in kernels.units_at_hand(target).items():
        a, b, c = kernels.matrices_for(unit)
        *operands, d = kernels.registers(unit, a, b, c)
        with device:
            kernels.product_kernel(unit)[1, unit.lanes](*operands, d[:-3])
        expected = (c + a @ b)[kernels.positions(unit.c)]
        np.testing.assert_array_equal(d[:-3], expected[:-3], str(unit))


@pytest.mark.only_on("ptx")
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("name", ["load_matrix", "load_matrix_transposed"])
def test_each_lane_gets_its_word_of_each_matrix(target, name, count):
    x, out = np.arange(32 * 64, dtype=np.uint16).reshape(32, 64), np.zeros((32, count), np.uint32)
    kernels.matrix_loader(name, count)[1, 32](x, out)
    for number, matrix in enumerate(x[: 8 * count, :8].reshape(count, 8, 8)):
        matrix = matrix.T if name.endswith("transposed") else matrix
        np.testing.assert_array_equal(out[:, number], matrix.flatten().view(np.uint32))


@pytest.mark.only_on("ptx")
@pytest.mark.parametrize(
    ("element", "size", "first", "width", "pitch"),
    [(FLOAT16, 16, 0, 5, 16), (INT8, 8, 8, 7, 24), (FLOAT32, 4, 1, 1, 3), (FLOAT64, 16, 0, 2, 4)],
)
def test_a_copy_has_zeros_beyond_what_it_reads(target, element, size, first, width, pitch):
    if (device := kernels.device_with_copies(target)) is None:
        pytest.skip("needs a GPU of sm_80 or later")
    whole = np.random.default_rng(0).integers(1, 100, (50, pitch)).astype(element.dtype)
    expected = np.zeros((64, size // element.itemsize), element.dtype)
    expected[:50, :width] = whole[:, first : first + width]
    out = np.ones_like(expected)
    with device:
        kernels.copier(element, size)[1, 64](gk.to_device(whole)[:, first : first + width], out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("element", [FLOAT16, BFLOAT16, INT8, FLOAT32])
def test_a_word_keeps_what_was_packed(target, element):
    x = np.random.default_rng(0).integers(-100, 100, (32, 4 // element.itemsize)).astype("f4")
    out = np.zeros_like(x)
    kernels.packer(element)[1, 32](x, out)
    np.testing.assert_array_equal(out, x[np.arange(32) ^ 1])
