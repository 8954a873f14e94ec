"""Promotion between types, casts, and the conversion that a store makes."""

import math

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import FLOATS, INTEGERS, cover, edges, pairs, scrambled

pytestmark = [
    pytest.mark.usefixtures("target"),
    pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning"),
]


@pytest.mark.parametrize("left", [np.int8, np.uint8, np.int32, np.uint32, np.uint64, np.float32])
def test_promotion_follows_numpy(left):
    @checked
    def mix(a, others, out):
        i = gk.grid(1)
        for k, b in enumerate(others):
            x, y = a[i], b[i]
            out[i, k] = x + y, x * y, x / y, x < y, x == y

    rights = (np.bool_, *INTEGERS, np.float16, *FLOATS)
    others = tuple(np.resize(np.tile(edges(right), 2)[1:], 192) for right in rights)
    mix[3, 64](np.resize(edges(left), 192), others, np.zeros((192, len(rights), 5)))


def test_python_numbers_take_the_type_they_meet():
    @checked
    def weak(small, words, floats, out):
        i = gk.grid(1)
        u, w, x = small[i], words[i], floats[i]
        out[i, 0] = u + 200, u * i, u - small.size, u * 0.1, 255 - u, u / 300
        out[i, 1] = w * 2**30, w + i, w * 0.1, w / 3, w * gk.blockDim.x, int(w) * 2**30
        out[i, 2] = 0.1 * x, x / 3, x + i, x * (i / 7), x + 2**24, float(x) * 0.1
        out[i, 3] = x == 0.1, x > 0.1, u < 300, u > -1, u == 256 + i, float(x) == 0.1
        for k in range(2):
            out[i, 4, k] = u + (k + 250)

    floats = (np.arange(1, 41) / 10).astype(np.float32)
    words = scrambled(40, low=2**30, high=2**31)
    weak[1, 40](scrambled(40, np.uint8, high=256), words, floats, np.zeros((40, 5, 6)))


def test_default_float_narrows_only_what_has_no_type():
    @gk.kernel(default_float=np.float32)
    def thirds(words, doubles, scale, out):
        i = gk.grid(1)
        out[i] = i / 3, words[i] / 3, words[i] * scale, doubles[i] / 3

    words, out = np.arange(40, dtype=np.int32), np.zeros((40, 4))
    thirds[1, 40](words, words.astype(float), 0.1, out)
    singles = words.astype(np.float32)
    assert_same(out.T, [singles / 3, singles / 3, singles * 0.1, words / 3])


@pytest.mark.parametrize("source", [np.int8, np.uint8, np.uint32, np.int64, np.uint64])
def test_integer_casts_and_stores_wrap(source):
    @gk.kernel
    def convert(a, results, casts):
        i = gk.grid(1)
        x = a[i]
        for result in results:
            result[i] = x
        casts[i] = np.int8(x), np.uint8(x), np.int16(x), np.uint32(x), np.float32(x), bool(x)

    a = np.concatenate(
        [edges(source), np.array([200, 256, 2**24 + 1, 2**60 + 2**36 + 1])],
        None,
        dtype=source,
        casting="unsafe",
    )
    results = tuple(np.zeros(a.size, dtype) for dtype in (np.bool_, *INTEGERS, *FLOATS))
    casts = np.zeros((a.size, 6))
    convert[1, a.size](a, results, casts)
    for result in results:
        assert_same(result, a.astype(result.dtype), label=str(result.dtype))
    columns = (np.int8, np.uint8, np.int16, np.uint32, np.float32, bool)
    assert_same(casts.T, [a.astype(dtype) for dtype in columns])


def saturate(x, dtype):
    info = np.iinfo(dtype)
    return 0 if math.isnan(x) else int(min(max(x, info.min), info.max))


@pytest.mark.parametrize("source", FLOATS)
def test_floats_saturate_as_integers(source):
    @gk.kernel
    def convert(a, results, casts, flags):
        i = gk.grid(1)
        x = a[i]
        for result in results:
            result[i] = x
        casts[i] = np.int8(x), np.uint8(x), np.int32(x), np.uint32(x)
        flags[i] = x

    limits = np.array([2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64)], source)
    sizes = np.concatenate([limits, np.nextafter(limits, 0), np.array([0.9, 200, 3e9], source)])
    a = np.concatenate([edges(source), sizes, -sizes])
    results = tuple(np.ones(a.size, dtype) for dtype in INTEGERS)
    casts, flags = np.ones((a.size, 4), np.int64), np.zeros(a.size, bool)
    convert[1, a.size](a, results, casts, flags)
    for result in results:
        assert result.tolist() == [saturate(x, result.dtype) for x in a.tolist()], result.dtype
    columns = (np.int8, np.uint8, np.int32, np.uint32)
    assert casts.tolist() == [[saturate(x, dtype) for dtype in columns] for x in a.tolist()]
    assert_same(flags, a != 0)


def test_python_integers_wrap_in_stores_and_casts():
    @gk.kernel
    def store(n, small, wide):
        i = gk.grid(1)
        small[i] = n + i, 300, -1
        wide[i] = np.uint8(n + i), np.int8(200), np.uint32(-1 - i)

    small, wide = np.zeros((40, 3), np.uint8), np.zeros((40, 3), np.int64)
    store[1, 40](2**40 + 240, small, wide)
    assert small.tolist() == [[(240 + i) % 256, 44, 255] for i in range(40)]
    assert wide.tolist() == [[(240 + i) % 256, -56, 2**32 - 1 - i] for i in range(40)]


def test_narrowing_and_reinterpreting_floats():
    @checked
    def narrow(a, floats, bits):
        i = gk.grid(1)
        single = np.float32(a[i])
        floats[i] = single, np.float64(single), np.int64(i << 52).view(np.float64), a.dtype.type(i)
        if not math.isnan(single):
            bits[i] = a[i].view(np.int64), single.view(np.uint32), single.view(np.int32)

    a = np.concatenate([edges(np.float64), [1e-40, 1e39, 1 + 2.0**-24, 1 + 3 * 2.0**-24]])
    narrow[1, a.size](a, np.zeros((a.size, 4)), np.zeros((a.size, 3), np.int64))


def test_an_accumulator_takes_the_type_of_what_it_adds():
    @checked
    def totals(floats, words, out):
        i = gk.grid(1)
        single, word, double = 0, 0, np.float64(0)
        for k in range(i):
            single += floats[k]
            word += words[k]
            double += floats[k]
        out[i] = single, word, double

    words = scrambled(40, low=2**29, high=2**30)
    totals[1, 40]((np.arange(40) / 7).astype(np.float32), words, np.zeros((40, 3)))


def test_types_from_different_paths_promote():
    @gk.kernel
    def merge(a, b, out):
        i = gk.grid(1)
        if i < a.size:
            if i % 2:
                x, y, z = a[i], np.float32(0.1), a[i]
            else:
                x, y, z = b[i], 0.1, 0.5
            out[i] = x * 200, y, z

    a, b = pairs(edges(np.int8), edges(np.uint8))
    out = np.zeros((a.size, 3))
    merge[cover(a.size)](a, b, out)
    odd = np.arange(a.size) % 2 == 1
    assert_same(out[:, 0], np.where(odd, a, b) * np.int16(200))
    assert_same(out[:, 1], np.full(a.size, np.float32(0.1)))
    assert_same(out[:, 2], np.where(odd, a, 0.5))


def test_a_variable_may_change_type_in_straight_code():
    @checked
    def reuse(a, out):
        i = gk.grid(1)
        x = a[i]
        x = x * 2**30
        x = x / 3
        if i % 2:
            unread = a
            x += unread[0]
        else:
            unread = 1.5
            x -= unread
        x = x, i
        out[i] = x

    reuse[1, 40](scrambled(40), np.zeros((40, 2)))


def test_types_settle_over_several_iterations():
    @checked
    def rotate(a, out):
        i = gk.grid(1)
        x = y = z = 0
        for k in range(i):
            x, y, z = y, z, a[k]
        out[i] = x, y, z

    rotate[1, 20](scrambled(20) / 8, np.zeros((20, 3)))
