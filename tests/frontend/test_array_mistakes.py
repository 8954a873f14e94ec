"""What kernels say of shapes that do not fit, and of arrays that cannot be small."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.frontend.terms.mistakes import RESPELLINGS

TABLE = np.arange(3.0)


def bump(a):
    a[0] += 1
    return 1


def add_to(target, value):
    target += value


def store(target, value):
    target[...] = value


def clear(target, key):
    target[key] = 0


def first_of(v, m):
    v[0] = m[[0, 1]]


def sum_from_zero(rows):
    total = 0
    for row in rows:
        total = total + row
    return total


def refusal(function):
    @gk.kernel
    def use(v, m, long, k):
        function(v, m, long, k)

    with pytest.raises(gk.CompileError) as caught:
        use.compile(np.ones(3), np.ones((2, 3)), np.ones((20, 40)), 1, target="sanitizer")
    assert caught.value.filename == __file__
    return caught.value


@pytest.mark.parametrize(
    "function",
    [
        lambda v, m, long, k: v + m.T,
        lambda v, m, long, k: np.dot(v, m),
        lambda v, m, long, k: store(v, m[:, 0] * 2),
        lambda v, m, long, k: store(v, m[:, 0]),
        lambda v, m, long, k: add_to(v, m),
        lambda v, m, long, k: np.concatenate((v, m)),
        lambda v, m, long, k: np.stack((v, v[1:])),
        lambda v, m, long, k: np.cross(v[:1], v),
        lambda v, m, long, k: m.sum(axis=2),
        lambda v, m, long, k: (v + 1).reshape(2, 2),
        lambda v, m, long, k: v[:0].max(),
        lambda v, m, long, k: np.zeros(-1),
    ],
)
def test_a_mismatch_of_shapes_is_in_numpys_words(function):
    with pytest.raises(ValueError, match=r"\w") as expected:
        function(np.ones(3), np.ones((2, 3)), None, 1)
    error = refusal(function)
    assert isinstance(error, ValueError)
    assert error.message == str(expected.value).strip()


@pytest.mark.parametrize(
    ("function", "phrases"),
    [
        (lambda v, m, long, k: v @ m, ["matmul", "size 2 is different from 3"]),
        (lambda v, m, long, k: np.array([v, v[1:]]), ["inhomogeneous", "(3,) (2,)"]),
        (lambda v, m, long, k: long[0] * 2, ["long.shape[1] is 40", "up to 16", "for k in range"]),
        (lambda v, m, long, k: np.zeros(len(long)), ["long.shape[0] is 20", "up to 16"]),
        (lambda v, m, long, k: tuple(long[0]), ["long.shape[1] is 40", "`for` loop"]),
        (lambda v, m, long, k: np.zeros(k), ["must be known at compile time", "gk.Const"]),
        (lambda v, m, long, k: np.array(v[:k]), ["must be known at compile time", "a[k:k + 3]"]),
        (lambda v, m, long, k: np.zeros((16, 17)), ["more than the 256", "gk.local.array"]),
        (lambda v, m, long, k: np.zeros(10**12), ["more than the 256"]),
        (lambda v, m, long, k: (long[0] * 2 + bump(v)).sum(), ["statement of its own"]),
        (lambda v, m, long, k: (long - long.mean(0)).sum(), ["reduction again", "scratch array"]),
        (lambda v, m, long, k: 1 if v > 0 else 0, ["truth value", "a.any()"]),
        (lambda v, m, long, k: v[v > 0], ["no masks", "np.where"]),
        (lambda v, m, long, k: clear(v, v > 0), ["no masks", "a[...] = np.where(mask, x, a)"]),
        (lambda v, m, long, k: clear(v, [0, 1]), ["not a list", "loop over the indices"]),
        (lambda v, m, long, k: first_of(v, m), ["cannot hold", "a[tuple(v)]"]),
        (lambda v, m, long, k: np.r_[v, 1], ["np.hstack"]),
        (lambda v, m, long, k: gk.shared.array(gk.blockDim, int), ["gk.blockDim.x"]),
        (lambda v, m, long, k: max(v, 0), ["needs a number", "np.maximum"]),
        (lambda v, m, long, k: add_to(np.arange(3), v), ["Cannot cast ufunc 'add'", "same_kind"]),
        (lambda v, m, long, k: add_to(TABLE, v), ["read-only", ".copy()"]),
        (lambda v, m, long, k: add_to(np.diag(m), 1), ["diagonal is a read-only view", "m[k, k]"]),
        (lambda v, m, long, k: bump(long.diagonal()[::-1].reshape(4, 5).T[1]), ["read-only"]),
        (lambda v, m, long, k: store(v if k else np.diag(np.eye(3)), 0), ["read-only"]),
        (lambda v, m, long, k: gk.atomic.add(np.diagonal(m), 0, 1), ["read-only"]),
        (lambda v, m, long, k: bump(long[np.array(k)]), ["0-d array gives a copy", "a[int(k)]"]),
        (lambda v, m, long, k: add_to([1.0], v), ["would change a list"]),
        (lambda v, m, long, k: sum_from_zero(m), ["a Python int", "np.zeros(3)"]),
        (lambda v, m, long, k: gk.atomic.add(m, 0, 1), ["single element", "np.full(3, x)"]),
        (lambda v, m, long, k: gk.atomic.add(long, 0, long[1]).sum(), ["old elements", "`for`"]),
        (lambda v, m, long, k: np.roll(long[0], 1), ["np.roll()", "Only elementwise operations"]),
        (lambda v, m, long, k: gk.atomic.add(v + 1, 0, 1), ["needs an array"]),
        (lambda v, m, long, k: np.sqrt(v, v, v), ["too many positional arguments"]),
        (lambda v, m, long, k: np.zeros(gk.blockDim.x), ["must be known at compile time"]),
    ],
)
def test_refusals(function, phrases):
    text = str(refusal(function))
    assert [phrase for phrase in phrases if phrase not in text] == []


def after_a_store(v, m, long, k):
    d = long[0] * 2
    long[k] = 0
    return d.sum()


def after_a_store_in_a_branch(v, m, long, k):
    d = long[0] * 2
    if k:
        bump(long[k])
        if k > 1:
            long[1] = d


def after_a_warp_barrier(v, m, long, k):
    d = long[k] * 2
    gk.syncwarp()
    return d.sum()


def in_a_later_loop(v, m, long, k):
    d = long[0] * 2
    for _ in range(k):
        long[0] += d


def after_its_branch(v, m, long, k):
    if k:
        d = long[0] * 2
    return d.sum()


def replaced_in_a_branch(v, m, long, k):
    d = long[0] * 2
    if k:
        d = long[1] * 2
    return d.sum()


def replaced_in_a_loop(v, m, long, k):
    d = long[0] * 2
    for row in long:
        d = row * 2
    return d.sum()


def changed_in_place(v, m, long, k):
    d = long[0] * 2
    d += 1


@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (after_a_store, "a store or a barrier may have changed what it reads"),
        (after_a_store_in_a_branch, "a store or a barrier may have changed what it reads"),
        (after_a_warp_barrier, "a store or a barrier may have changed what it reads"),
        (in_a_later_loop, "a loop has begun or a branch has ended"),
        (after_its_branch, "a loop has begun or a branch has ended"),
        (replaced_in_a_branch, "a branch or a loop cannot choose it"),
        (replaced_in_a_loop, "a branch or a loop cannot choose it"),
        (changed_in_place, "an array that is indexed, changed, passed or chosen"),
    ],
)
def test_a_named_long_expression_is_refused_where_it_could_differ(function, phrase):
    assert phrase in str(refusal(function))


@pytest.mark.parametrize(("call", "equal"), RESPELLINGS.items())
def test_what_a_hint_offers_for_a_missing_function_is_the_same(call, equal):
    def kernel_of(text):
        names = {"np": np}
        exec(f"def kernel(a, b, m, out):\n    out[...] = np.array({text}).ravel()", names)
        return gk.kernel(names["kernel"], target="sanitizer")[1, 1]

    given = {"a": np.array([1.0, 0, 4]), "b": np.array([2.0, 5, 3]), "m": np.tri(3) + np.eye(3)}
    expected = np.ravel(eval(call, {"np": np}, given))
    out = np.zeros(expected.shape)
    with pytest.raises(gk.CompileError) as caught:
        kernel_of(call)(**given, out=out)
    assert caught.value.hint == f"In place of {call}, write {equal}."
    kernel_of(equal)(**given, out=out)
    np.testing.assert_allclose(out, expected, atol=1e-14)
