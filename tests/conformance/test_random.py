"""Random numbers: the same stream on every target, with the right distribution."""

import math

import numpy as np
import pytest

import gpukern as gk
from gpukern.library import random as library

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def philox(seed, counter):
    """The first 64 bits of Philox4x32-10, in Python's integers."""
    (key_high, key_low), (b, a), c, d = divmod(seed, 2**32), divmod(counter, 2**32), 0, 0
    for _ in range(10):
        first, second = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = second[0] ^ b ^ key_low, second[1], first[0] ^ d ^ key_high, first[1]
        key_low, key_high = (key_low + 0x9E3779B9) % 2**32, (key_high + 0xBB67AE85) % 2**32
    return b << 32 | a


@gk.kernel
def draw(seeds, counters, bits, uniform, normal):
    i = gk.grid(1)
    bits[i] = gk.random.bits(seeds[i], counters[i])
    uniform[i] = gk.random.uniform(seeds[i], counters[i], uniform.dtype)
    normal[i] = gk.random.normal(seeds[i], counters[i], dtype=normal.dtype)


def drawn(seeds, counters, dtype):
    outputs = [np.zeros(len(seeds), kind) for kind in (np.uint64, dtype, dtype)]
    draw.forall(len(seeds))(seeds, counters, *outputs)
    return outputs


@FLOATS
def test_every_target_gives_the_philox_stream(target, dtype):
    seeds, counters = np.random.default_rng(0).integers(0, 2**64, (2, 100), np.uint64)
    seeds[:2] = counters[:2] = 0, 2**64 - 1
    bits, uniform, normal = drawn(seeds, counters, dtype)

    assert bits[0] == 0xE169C58D_6627E8D5  # the published answer for a zero key and counter
    assert bits.tolist() == list(map(philox, seeds.tolist(), counters.tolist()))
    precision = np.finfo(dtype).nmant + 1
    np.testing.assert_array_equal(uniform, (bits >> (64 - precision)) / 2**precision)
    on_host = [library.normal(*pair, dtype) for pair in zip(seeds, counters, strict=True)]
    np.testing.assert_allclose(normal, on_host, rtol=16 * np.finfo(dtype).eps)


def test_python_ints_are_taken_modulo_two_to_the_64(target):
    @gk.kernel
    def from_indices(seed, out):
        i = gk.grid(1)
        out[i] = gk.random.bits(seed, i - 2)

    out = np.zeros(5, np.uint64)
    from_indices.forall(5)(-7, out)
    assert out.tolist() == [philox(2**64 - 7, (i - 2) % 2**64) for i in range(5)]


def largest_gap(probabilities):
    """Kolmogorov's statistic, scaled so that one fair sample in 1000 exceeds 1.95."""
    count = len(probabilities)
    return abs(np.sort(probabilities) - (np.arange(count) + 0.5) / count).max() * math.sqrt(count)


@FLOATS
@pytest.mark.slow
def test_consecutive_counters_and_seeds_have_the_right_distribution(target, dtype):
    steps = np.arange(2**16, dtype=np.uint64)
    for seeds, counters in ((np.ones_like(steps), steps), (steps, np.ones_like(steps))):
        _, uniform, normal = drawn(seeds, counters, dtype)
        assert 0 <= uniform.min() and uniform.max() < 1
        assert largest_gap(uniform) < 1.95
        assert largest_gap([math.erfc(-x / math.sqrt(2)) / 2 for x in normal.tolist()]) < 1.95
        for values in (uniform, normal):
            assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / math.sqrt(len(values))
