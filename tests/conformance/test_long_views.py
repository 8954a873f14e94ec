"""Expressions over views that are too long to be small arrays, which become loops."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.rows import assert_agrees, awkward, sample

F32 = np.float32


def test_reductions(target):
    def reduced(q, k, points):
        return (
            *(np.dot(q, k), q @ k, (q * k + 1).sum(), np.abs(q - k).max(), (q > k).any()),
            *(q.mean(), q.argmin(), np.argmax(q * k), np.linalg.norm(q - k), sum(q * 2), max(-q)),
            *(points.sum(axis=0), q @ points, points.T @ points, (points - points[0]).max(0)),
            *(np.linalg.norm(points * (1, 2, 3), axis=1).min(), np.vdot(points, points)),
            *(np.sum((q - q.max()) ** 2), np.trace(points), q[3:-2:2].astype(np.int8).sum()),
        )

    operands = sample((40,)), awkward(sample((40,), seed=1)), sample((40, 3), seed=2)
    assert_agrees(reduced, *operands, tolerance=1e-6)


@pytest.mark.parametrize("width", [1, 5, 300])
def test_stores(target, width):
    @checked
    def combine(a, b, m, out):
        i = gk.grid(1)
        out[i, 0] = 2 * a[i] + b
        out[i, 1] = a[i]
        out[i, 2:] = np.where(m > 0, m * a[i], b[0])
        out[i, 0, 1:] += 10
        out[i, 1] *= out[i, 1]
        a[i] = a[i, :1].sum() * (np.ones(2, F32) @ m)

    a, b, m = sample((width,)), sample((width,), seed=1)[0], sample((width,), seed=2)[:2]
    combine.forall(3)(awkward(a), b, m, np.zeros((3, 4, width), F32))


def test_lengths_that_only_the_run_knows(target):
    @checked
    def add(a, b, bounds, out):
        m, n = bounds
        out[: max(m, n)] = a[:m] + b[:n]

    a, b = sample((30,))[:2]
    for bounds in (7, 7), (1, 9), (9, 1), (0, 0):
        add[1, 1](a, b, np.array(bounds), np.zeros(30, F32))
    with pytest.raises(ValueError, match="an axis of length 8 meets one of 7"):
        add[1, 1](a, b, np.array((7, 8)), np.zeros(30, F32))


def test_unequal_lengths(target):
    @checked
    def multiply(q, k, out):
        out[0] = np.dot(q, k)

    @checked
    def largest(q, out):
        out[0] = q[40:].max()

    with pytest.raises(ValueError, match="not aligned: lengths 20 and 21"):
        multiply[1, 1](np.ones(20), np.ones(21), np.zeros(1))
    with pytest.raises(ValueError, match="zero-size array to reduction operation maximum"):
        largest[1, 1](np.ones(20), np.zeros(1))


@checked
def assign(target, source):
    target[...] = source + 1


HARMLESS = [
    (np.s_[0, :-1], np.s_[0, 1:]),
    (np.s_[0], np.s_[0]),
    (np.s_[0, ::2], np.s_[0, 1::2]),
    (np.s_[:, 0], np.s_[:, 1]),
    (np.s_[:, :20], np.s_[:, 20:]),
    (np.s_[:-1], np.s_[1:]),
    (np.s_[:, :3], np.s_[0, :3]),
    (np.s_[0, :0:-1], np.s_[0, -2::-1]),
]
HARMFUL = [
    (np.s_[0, 1:], np.s_[0, :-1]),
    (np.s_[0], np.s_[0, ::-1]),
    (np.s_[:, 30], np.s_[5]),
    (np.s_[1:], np.s_[:-1]),
    (np.s_[:], np.s_[7]),
]


@pytest.mark.slow
@pytest.mark.parametrize("are_arguments", [True, False])
def test_overlaps_give_numpys_result_or_raise(target, are_arguments):
    def run(first, second):
        a = np.arange(1600, dtype=F32).reshape(40, 40)
        if are_arguments:
            return assign[1, 1](a[first], a[second])

        @checked
        def within(a):
            a[first] = a[second] + 1

        return within[1, 1](a)

    for pair in HARMLESS[:: 1 if are_arguments else 3]:
        run(*pair)
    for pair in HARMFUL[:: 1 if are_arguments else 2]:
        with pytest.raises(AssertionError) as caught:
            run(*pair)
        assert isinstance(caught.value.__cause__, ValueError)
        assert "overwrites elements that it has yet to read" in str(caught.value.__cause__)


def test_a_product_may_not_overwrite_its_factor(target):
    @gk.kernel
    def transform(m, v, out):
        out[:] = m @ v

    m, both = np.ones((20, 20), F32), np.ones((20, 2), F32)
    transform[1, 1](m, both[:, 0], both[:, 1])
    np.testing.assert_array_equal(both, np.tile([1, 20], (20, 1)))
    with pytest.raises(ValueError, match="overwrites elements that it has yet to read"):
        transform[1, 1](m, both[:, 0], both[:, 0])


def test_long_shared_and_local_arrays(target):
    @checked
    def shift(out):
        tile, scratch = gk.shared.array(300, F32), gk.local.array(300, F32)
        for k in range(300):
            scratch[k] = k
        scratch[:-1] = scratch[1:]
        tile[:] = scratch * 2
        tile[:-2] += tile[2:]
        out[:] = tile - scratch

    shift[1, 1](np.zeros(300, F32))


def test_a_long_expression_may_have_a_name(target):
    def measured(q, k, m):
        d = q - k
        scores = m @ d / 64
        weights = np.exp(scores - scores.max())
        scale = q[0]
        scaled = d * scale
        scale = scale + 1
        d = d + scaled
        return d @ d, (weights / weights.sum()).max(), d.max() if scale > 0 else scaled.min()

    operands = sample((40,)), awkward(sample((40,), seed=1)), sample((20, 40), seed=2)
    assert_agrees(measured, *operands, tolerance=1e-5)


def test_a_named_expression_is_used_in_branches_and_made_in_loops(target):
    @checked
    def nearest(points, centres, offsets):
        i = gk.grid(1)
        best = np.inf
        for centre in centres:
            d = points[i] - centre
            distance = d @ d
            if distance >= best:
                continue
            best = distance
            offsets[i] = d

    nearest.forall(3)(sample((30,)), sample((30,), seed=1), np.zeros((3, 30), F32))


def test_a_named_expression_fails_on_its_own_line(target):
    def divide(a, out):
        quotients = 1 // a
        out[0] = quotients.sum()

    with pytest.raises(ZeroDivisionError) as caught:
        gk.kernel(divide)[1, 1](np.arange(20), np.zeros(1))
    assert caught.value.lineno == divide.__code__.co_firstlineno + 1


def test_atomics_take_long_rows(target):
    @gk.kernel
    def gather(points, labels, sums, largest):
        i = gk.grid(1)
        gk.atomic.add(sums, labels[i], 2 * points[i])
        gk.atomic.max(largest, slice(len(sums[0]) - 1), points[i, 1:])

    points, labels = sample((20, 30)).reshape(60, 30), np.arange(60) % 2
    sums, largest = np.zeros((2, 30), F32), np.zeros(30, F32)
    gather.forall(60)(points, labels, sums, largest)
    np.testing.assert_array_equal(sums, 2 * points.reshape(30, 2, 30).sum(0))
    np.testing.assert_array_equal(largest[:-1], points[:, 1:].max(0))
    with pytest.raises(ValueError, match="an axis of length 29 meets one of 30"):
        gather.forall(60)(points[:, 1:], labels, sums, largest)
