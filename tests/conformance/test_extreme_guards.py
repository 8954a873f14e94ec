"""Guards and divisions whose operands are at the ends of their ranges."""

import numpy as np
import pytest

import gpukern as gk

GUARDS = {
    "below": lambda i, n, p: i < n,
    "up to": lambda i, n, p: i <= n,
    "constant offset": lambda i, n, p: i - 5 < n,
    "offset": lambda i, n, p: i + p <= n,
    "reflected": lambda i, n, p: p - i < n,
}


@gk.kernel
def mark(guard: gk.Const, out, n, p):
    i = gk.grid(1)
    if guard(i, n, p):
        out[i] = 1


@pytest.mark.parametrize("name", GUARDS)
def test_a_guard_against_the_least_and_greatest_integers(target, name):
    guard = GUARDS[name]
    for kind, limits in (int, np.iinfo(np.int64)), (np.int32, np.iinfo(np.int32)):
        for n in limits.min, limits.min + 1, limits.min + 40, limits.max, limits.max - 40, 7:
            for p in 999_999_995, -999_999_995:
                out = np.zeros(64, np.int8)
                mark[2, 32](guard, out, kind(n), p)
                assert out.tolist() == [guard(i, n, p) for i in range(64)], (kind, n, p)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_division_by_constants(target, dtype):
    limits = np.iinfo(dtype)
    divisors = (3, 7, 10, 641, 2**31 - 1, 2**32 + 1, 2**62 + 1, limits.max - 1, limits.max)
    divisors += (-7,) if limits.min else (2**63 + 1,)

    @gk.kernel
    def divide(x, out):
        i = gk.grid(1)
        for k, divisor in enumerate(divisors):
            out[k, i, 0] = x[i] // divisor
            out[k, i, 1] = x[i] % divisor

    multiples = [end // d * d for d in divisors for end in (limits.min, limits.max, 3 * d)]
    edges = [x + gap for x in (0, limits.min, limits.max, *multiples) for gap in (-1, 0, 1)]
    x = [each for each in edges if limits.min <= each <= limits.max]
    x += np.random.default_rng(0).integers(limits.min, limits.max, 200, dtype).tolist()
    out = np.zeros((len(divisors), len(x), 2), dtype)
    divide.forall(len(x))(np.array(x, dtype), out)
    assert out.tolist() == [[list(divmod(each, d)) for each in x] for d in divisors]
