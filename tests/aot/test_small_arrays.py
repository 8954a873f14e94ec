"""A module takes the extents that a kernel needs from its examples, and any others as they come."""

import numpy as np
import pytest

import gpukern as gk
from tests.aot.building import OLDEST_CPU, build


@gk.kernel
def advance(x, v, dt):
    i = gk.grid(1)
    x[i] += dt * v[i]


@gk.kernel
def reverse_sum(a, b, out):
    i = gk.grid(1)
    w = a[i] + b[i]
    out[i] = w[::-1]


@gk.kernel(checks=False)
def transform(matrix, x):
    i = gk.blockIdx.x
    x[i] = matrix @ x[i]


@gk.kernel
def mirror(a):
    kept = gk.shared.array(gk.blockDim.x, a.dtype)
    kept[gk.threadIdx.x] = a[gk.grid(1)]
    gk.syncthreads()
    a[gk.grid(1)] = kept[-1 - gk.threadIdx.x]


@gk.kernel(wraparound=False)
def total(a, start, out):
    out[0] = a[start] + a[: gk.blockDim.x].sum()


def random(*shape):
    return np.random.default_rng(shape).integers(1, 10, shape).astype(float)


def layouts(a):
    """Copies for the versions that take dense, strided and unaligned arrays."""
    unaligned = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    unaligned[...] = a
    return a.copy(), np.repeat(a, 2, axis=-1)[..., ::2], unaligned


@pytest.fixture(scope="module")
def module():
    module, empty = gk.aot.Module("vectors"), np.empty((0, 3))
    module.export("advance", advance, empty, empty, 1.0)
    module.export("reverse_sum", reverse_sum, empty, empty, empty)
    module.export("reverse_sum", reverse_sum, *[np.empty((4, 2))] * 3)
    module.export("transform", transform, np.empty((3, 3)), empty)
    module.export("mirror", mirror, np.empty(0), block=4)
    module.export("mirror", mirror, np.empty(0), block=8)
    module.export("total", total, np.empty(0), 0, np.empty(0), block=2)
    return module


@pytest.fixture(scope="module")
def built(module, tmp_path_factory):
    return build(module, tmp_path_factory.mktemp("vectors"), architectures=OLDEST_CPU)


@pytest.mark.parametrize("width", [3, 0, 1, 16, 40])
def test_an_extent_that_is_not_needed_may_be_any(built, width):
    x, v = random(8, width), random(9, width)
    for launch in {"forall": 8}, {"grid": 2, "block": 4}:
        for moved in layouts(x):
            built.advance(moved, v, 2, **launch)
            np.testing.assert_array_equal(moved, x + 2 * v[:8])


def test_the_fastest_version_has_the_examples_extents(module):
    (overload,) = module._exports["advance"]
    assert [guard.most for guard in overload.fastest.sizes] == [3, 3]


def test_lengths_broadcast_or_raise_as_in_numpy(built):
    x, v = random(8, 3), random(8, 1)
    expected = x + v
    built.advance(x, v, 1, forall=8)
    np.testing.assert_array_equal(x, expected)
    with pytest.raises(ValueError, match="could not be broadcast together"):
        built.advance(x, random(8, 2), 1, forall=8)


@pytest.mark.parametrize("width", [3, 16])
def test_short_views_that_overlap_are_read_first_in_every_version(built, width):
    matrix, x = random(width, width), random(8, width)
    for moved in layouts(x):
        built.transform(matrix, moved, grid=8, block=1)
        np.testing.assert_array_equal(moved, x @ matrix.T)
    for moved in layouts(x):
        built.advance(moved, moved[:, ::-1], 1, forall=8)
        np.testing.assert_array_equal(moved, x + x[:, ::-1])


@pytest.mark.parametrize("width", [2, 3])
def test_needed_extents_choose_among_overloads(built, width):
    a, b = random(2, 30, width)
    for launch in {"forall": 30}, {"grid": 6, "block": 5}:
        for out in layouts(a):
            built.reverse_sum(a, b, out, **launch)
            np.testing.assert_array_equal(out, (a + b)[:, ::-1])


def test_another_extent_is_refused(built):
    a = random(5, 4)
    with pytest.raises(ValueError, match="fit no signature") as caught:
        built.reverse_sum(a, a, a, forall=5)
    for width in 2, 3:
        assert f"b: float64[:, {width}], out: float64[:, :])" in str(caught.value)
        assert (
            f"argument 'b' of reverse_sum must have a length of {width} along axis 1, not 4, since "
            "the kernel was built for that; export it again with an example of this shape"
        ) in str(caught.value)


def test_a_needed_block_is_the_exports(built):
    for block, size in (None, 4), (4, 4), (8, 8):
        for a in layouts(np.arange(16.0)):
            built.mirror(a, grid=16 // size, block=block)
            np.testing.assert_array_equal(a, np.arange(16).reshape(-1, size)[:, ::-1].ravel())
    with pytest.raises(ValueError, match=r"works only with the block \(8, 1, 1\), since the kern"):
        built.mirror(a, grid=8, block=2)


def test_a_block_that_is_not_needed_may_be_any(built):
    a, out = random(10), np.zeros(1)
    for block in 2, 5:
        built.total(a, 9, out, grid=1, block=block)
        assert out[0] == a[9] + a[:block].sum()


def test_a_kernel_without_wraparound_keeps_that(built):
    with pytest.raises(IndexError, match="-1"):
        built.total(random(10), -1, np.zeros(1), grid=1)


def test_exports_that_lack_a_needed_size_are_refused(module):
    with pytest.raises(
        ValueError, match=r"needs b.shape\[1\] as a constant, and in the example it"
    ):
        module.export("other", reverse_sum, *[np.empty((0, 0))] * 3)
    with pytest.raises(gk.CompileError, match="must be known at compile time"):
        module.export("other", reverse_sum, *[np.empty((0, 17))] * 3)
    with pytest.raises(gk.CompileError, match=r"gk\.blockDim, so give the export a block="):
        module.export("other", mirror, np.empty(0))
    with pytest.raises(ValueError, match=r"b: float64\[:, 2\].* is exported already"):
        module.export("reverse_sum", reverse_sum, *[np.empty((9, 2))] * 3)
