"""Kernels whose accesses a GPU merges, at every alignment, size and overlap."""

import math

import numpy as np
import pytest

import gpukern as gk

pytestmark = pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning")


def numbers(size, dtype, seed=0):
    """An array whose address is a multiple of 16."""
    memory = np.empty(size * np.dtype(dtype).itemsize + 16, np.uint8)
    array = memory[-memory.ctypes.data % 16 :][: memory.size - 16].view(dtype)
    array[:] = np.random.default_rng(seed).integers(0, 2 if dtype is bool else 50, size)
    return array


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, np.int64, np.complex64])
def test_every_element_and_no_other(target, dtype):
    @gk.kernel
    def add(a, b, out):
        i = gk.grid(1)
        out[i] = a[i] + b[i]

    a, b = numbers(4200, dtype), numbers(4200, dtype, 1)
    for size, start in [(4099, 0), (1, 0), (16, 0), (37, 0), (100, 1), (4096, 16)]:
        out = numbers(4200, dtype, 2)
        expected = out.copy()
        expected[:size] = a[start:][:size] + b[:size]
        add.forall(size)(a[start:], b, out)
        np.testing.assert_array_equal(out, expected)


def test_any_alignment_after_any_other(target):
    @gk.kernel
    def double(a, out):
        i = gk.grid(1)
        for k in range(4):
            out[4 * i + k] = 2 * a[4 * i + k]

    a = numbers(300, np.int32)
    for source, destination in [(1, 0), (0, 0), (2, 0), (0, 2), (0, 3), (2, 2), (3, 1), (4, 4)]:
        out = numbers(300, np.int32, 1)
        expected = out.copy()
        expected[destination:][:280] = 2 * a[source:][:280]
        double.forall(70)(a[source:], out[destination:])
        np.testing.assert_array_equal(out, expected)


def test_rows_of_any_length_and_stride(target):
    @gk.kernel
    def shift(a, row, column, out):
        i, j = gk.grid(2)
        if a[i, j] > 20:
            out[i, j] = a[i, j] + row[j]
        elif a[i, j] > 10:
            out[i, j] = column[i]
        else:
            out[i, j] = 0

    row, column = numbers(300, np.int16, 1), numbers(11, np.int16, 2)
    for stride, width in [(272, 270), (64, 64), (40, 19), (41, 41), (44, 40)]:
        a, out = (numbers(11 * stride, np.int16, seed).reshape(11, -1) for seed in (3, 4))
        part, expected = a[:, :width], out.copy()
        choices = [part + row[:width], column[:, None]]
        expected[:, :width] = np.select([part > 20, part > 10], choices)
        shift.forall(part.shape)(a, row, column, out)
        np.testing.assert_array_equal(out, expected)


def test_a_stencil_keeps_to_its_own_bounds(target):
    @gk.kernel
    def smooth(a, first, is_scaled, out):
        i = gk.grid(1)
        if i >= a.size - 1:
            return
        if i > 0 and i >= first:
            total = a[i - 1] + a[i] + a[i + 1]
            if is_scaled:
                total = math.sqrt(total) * a[i]
            out[i] = total

    for size, first, is_scaled in [(1030, 0, False), (64, 6, True), (9, 8, True), (3, 1, False)]:
        a, out = numbers(size, np.float32), numbers(size, np.float32, 1)
        expected, total = out.copy(), a[:-2] + a[1:-1] + a[2:]
        result = np.sqrt(total) * a[1:-1] if is_scaled else total
        expected[max(first, 1) : -1] = result[max(first - 1, 0) :]
        smooth.forall(size + 5)(a, first, is_scaled, out)
        np.testing.assert_allclose(out, expected, rtol=1e-6)


def test_a_thread_sees_its_own_stores_through_any_name(target):
    def shuffle(a, b, i):
        a[i, 0] = b[i, 0] + 1
        a[i, 1] = b[i, 0] + b[i, 1]
        b[i, 2] = a[i, 1] + a[i, 2]
        a[i, 2] = a[i, 3]
        a[i, 3] = b[i, 2] + b[i, 3]

    @gk.kernel
    def each(a, b):
        shuffle(a, b, gk.grid(1))

    for is_same in (False, True):
        arrays = [numbers(160, np.float32, seed).reshape(40, 4) for seed in range(2)]
        expected = [array.copy() for array in arrays]
        for i in range(40):
            shuffle(expected[0], expected[not is_same], i)
        each.forall(40)(arrays[0], arrays[not is_same])
        np.testing.assert_array_equal(arrays, expected)


@pytest.mark.parametrize(
    ("shape", "place"), [((9000,), (5037,)), ((9003,), (9001,)), ((20, 608), (13, 549))]
)
def test_a_failure_names_the_same_thread_at_any_alignment(target, shape, place):
    @gk.kernel
    def copy(a, out):
        at = gk.grid(a.ndim)
        assert a[at] < 100, f"{a[at]} is too large"
        out[at] = a[at]

    positions, size = set(), math.prod(shape)
    for start in (0, 1):
        a, out = (numbers(size + 1, np.uint8)[start:][:size].reshape(shape) for _ in range(2))
        a[place] = 123
        with pytest.raises(AssertionError, match="123 is too large") as caught:
            copy.forall(shape)(a, out)
        positions.add((caught.value.block, caught.value.thread))
    assert len(positions) == 1


@pytest.mark.only_on("ptx", "amdgpu")
def test_more_tiles_than_a_row_of_the_grid_holds(device, monkeypatch):
    @gk.kernel
    def increment(a):
        a[gk.grid(1)] += 1

    monkeypatch.setattr(device, "max_grid", (3, 65535, 65535))
    a = gk.zeros(11_000, np.float32)
    for _ in range(4):
        increment.forall(a.size - 1)(a)
    assert np.asarray(a).tolist() == [4] * (a.size - 1) + [0]


@pytest.mark.only_on("ptx", "amdgpu")
def test_warm_launches_choose_by_alignment_and_keep_their_other_guards(target):
    @gk.kernel(cache=False)
    def increment(a):
        a[gk.grid(1)] += 1

    a, expected = gk.zeros(5000, np.uint8), np.zeros(5000, np.uint8)
    for start in [1] * 4 + [0] * 4 + [*range(17)] * 2:
        increment.forall(4099 + start)(a[start:])
        expected[start:][: 4099 + start] += 1
    np.testing.assert_array_equal(np.asarray(a), expected)
    [versions] = increment._versions._versions.values()
    artifacts = [version.program.artifact for version in versions]
    assert artifacts[1].elements == 16
    assert len(artifacts) <= 5
    assert not any(artifact.can_fail for artifact in artifacts)
