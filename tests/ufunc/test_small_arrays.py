"""Ufuncs and fused functions that compute with whole arrays give what NumPy does."""

import numpy as np
import pytest

import gpukern as gk

SCALE = 2


def random(*shape):
    return np.random.default_rng(shape).uniform(1, 2, shape)


def cross(a, b, out):
    out[:] = np.cross(a, b)


def keeps(a, out):
    w = a * SCALE
    w[0] = 7
    out[:] = w[::-1]


def normalises(a, out, length):
    length[0] = np.linalg.norm(a)
    out[:] = a / length[0]


def applies_twice(m, v, out):
    out[:] = m @ (m @ v)


def shifts(a, out):
    out[:] = a
    out[1:] += out[:-1]


def area(a, b, out):
    if len(a) == 3:
        out[0] = np.linalg.norm(np.cross(a, b))
    else:
        out[0] = abs(np.dot(a, b[::-1] * np.array([1, -1])))


def kept(a, scale=2):
    return np.concatenate([scale * a[..., :0:-1], np.full_like(a[..., :1], 7)], axis=-1)


@pytest.mark.parametrize("types", [None, ["void(float64[:], float64[:], float64[:])"]])
def test_a_core_that_is_needed_is_a_constant(target, types):
    ufunc = gk.guvectorize("(n),(n)->(n)", types)(cross)
    assert ufunc.types == (["dd->d"] if types else [])
    a, b = random(50, 6)[:, ::2], random(3)
    np.testing.assert_allclose(ufunc(a, b), np.cross(a, b), atol=1e-14)
    with pytest.raises(ValueError, match="incompatible dimensions for cross product"):
        ufunc(random(5, 4), random(4))


def test_cores_may_be_short_or_long(target):
    ufunc = gk.guvectorize("(n)->(n),()")(normalises)
    for size in 3, 100, 12, 17:
        a = random(5, size)
        unit, length = ufunc(a)
        np.testing.assert_allclose(length, np.linalg.norm(a, axis=1))
        np.testing.assert_allclose(unit, a / length[:, None])


def test_a_product_is_kept_for_the_next_one(target):
    ufunc = gk.guvectorize("(n,n),(n)->(n)")(applies_twice)
    m, v = random(4, 3, 3), random(3)
    np.testing.assert_allclose(ufunc(m, v), m @ m @ v)


def test_linear_systems_are_solved(target):
    @gk.guvectorize("(n,n),(n)->(n)")
    def solve(m, v, out):
        out[:] = np.linalg.solve(m, v)

    m, v = random(20, 3, 3) + np.eye(3), random(3)
    np.testing.assert_allclose(solve(m, v), np.linalg.solve(m, v))
    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
        solve(np.ones((2, 3, 3)), v)


@pytest.mark.usefixtures("on_cpu")
class TestOnHost:
    def test_earlier_shapes_make_no_difference(self, monkeypatch):
        monkeypatch.setattr("gpukern.ufunc.on_host._SPECIAL_VARIANTS", 1)
        ufunc = gk.guvectorize("(n)->(n)")(keeps)
        for a in random(4, 16), random(4, 2), random(4, 4)[:, ::2], random(4, 16):
            for _ in range(3):
                np.testing.assert_array_equal(ufunc(a), kept(a))

    def test_an_overlap_reads_first_up_to_the_longest_constant(self):
        ufunc, a = gk.guvectorize("(n)->(n)")(shifts), random(16)
        np.testing.assert_array_equal(ufunc(a), a + np.r_[0, a[:-1]])
        with pytest.raises(ValueError, match="overwrites elements that it has yet to read"):
            ufunc(random(17))

    def test_a_long_core_cannot_be_changed(self):
        message = r"a.shape\[0\] is 17: only an extent of up to 16 can be a constant"
        with pytest.raises(gk.CompileError, match=message) as caught:
            gk.guvectorize("(n)->(n)")(keeps)(random(2, 17))
        assert caught.value.lineno == keeps.__code__.co_firstlineno + 2

    def test_only_a_long_core_falls_back(self):
        ufunc = gk.guvectorize("(n)->(n)", fallback="python")(keeps)
        long, short = random(2, 17), random(2, 2)
        with pytest.warns(gk.FallbackWarning, match=r"a.shape\[0\] is 17"):
            np.testing.assert_array_equal(ufunc(long), kept(long))
        np.testing.assert_array_equal(ufunc(short), kept(short))
        assert [loop.in_python for loop in ufunc._resolver.loops] == [True, False]

    def test_axes_say_where_the_core_is(self):
        ufunc, a = gk.guvectorize("(n)->(n)")(keeps), random(2, 20)
        for keywords in {"axis": 0}, {"axes": [0, (-2,)]}:
            np.testing.assert_array_equal(ufunc(a, **keywords), kept(a.T).T)
        with pytest.raises(np.exceptions.AxisError, match="axis 2 is out of bounds"):
            ufunc(a, axis=2)
        with pytest.raises(ValueError, match=r"'a' has the core dimensions \(n\), which the axes"):
            ufunc(a, axes=[(0, 1), 0])

    def test_a_branch_may_suit_one_shape_only(self):
        ufunc = gk.guvectorize("(n),(n)->()")(area)
        assert ufunc([2.0, 0, 0], [1.0, 0, 3]) == 6
        assert ufunc([2.0, 0], [1.0, 4]) == 8

    def test_a_changed_global_is_seen(self, monkeypatch):
        ufunc, a = gk.guvectorize("(n)->(n)")(keeps), random(4, 2)
        ufunc(a)
        monkeypatch.setitem(globals(), "SCALE", 5)
        np.testing.assert_array_equal(ufunc(a), kept(a, 5))


ROTATION = np.array([[0.6, -0.8], [0.8, 0.6]])


def turned(x, y):
    v = ROTATION @ np.array([x, y])
    v[int(x > 1.5)] += 1
    return (v * v).sum()


def test_functions_of_numbers_make_small_arrays(target):
    ufunc = gk.vectorize(turned)
    x, y = random(2, 40)
    expected = np.vectorize(turned)(x, y)
    np.testing.assert_allclose(ufunc(x, y), expected)
    fused = gk.fuse(lambda x, y: ufunc(x, y) + 1)
    np.testing.assert_allclose(fused(x, y), expected + 1)
