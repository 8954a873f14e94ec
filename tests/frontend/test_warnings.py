"""Arithmetic that loses precision is warned of once, at its line."""

import linecache
import warnings

import numpy as np
import pytest

import gpukern as gk


def precision_warnings(function, dtype):
    kernel = gk.kernel(target="sanitizer")(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            kernel[1, 1](np.ones(4, dtype), np.zeros(4, dtype))
    found = [each for each in caught if each.category is gk.PrecisionWarning]
    for each in found:
        assert linecache.getline(each.filename, each.lineno).endswith("# here\n")
    return [str(each.message) for each in found]


def test_narrow_integer_arithmetic_warns_once():
    def grey(a, out):
        out[0] = (a[0] + a[1] + a[2]) // 3  # here
        out[1] = (np.int32(a[0]) + a[1] + a[2]) // 3
        out[2] = a[0] >> 1 & a[1] // 2

    (message,) = precision_warnings(grey, np.uint8)
    assert "'+' on uint8" in message
    assert "np.int32(x)" in message
    assert precision_warnings(grey, np.int32) == []


def test_adding_numpy_bools_warns():
    def count(a, out):
        out[0] = (a[0] > 0) + (a[1] > 0)  # here
        out[1] = (gk.grid(1) > 0) + (a.size > 0)

    (message,) = precision_warnings(count, np.float32)
    assert "int(a) + int(b)" in message


def test_accumulating_in_a_half_warns():
    def sums(a, out):
        total, wide = 0, np.float32(0)
        for k in range(a.size):
            total += a[k]  # here
            out[0] = out[0] + a[k]  # here
            wide += a[k]
            out[k] += a[k]
            fresh = a[k]
            fresh += a[0]
        out[1] = total + wide

    messages = precision_warnings(sums, np.float16)
    assert len(messages) == 2
    assert "'total' in float16" in messages[0]
    assert precision_warnings(sums, np.float32) == []


def test_narrow_arithmetic_that_cannot_wrap_does_not_warn():
    def pack(a, out):
        r, g, b = a[0], a[1], a[2]
        out[0] = (np.uint16(r) & 0xF8) << 8 | (np.uint16(g) & 0xFC) << 3 | b >> 3
        out[1] = (np.uint16(r) * 77 + np.uint16(g) * 150 + np.uint16(b) * 29) >> 8
        out[2] = 255 - r + (0 & g)
        out[3] = (r >> 1) + (g >> 1)
        out[0] = (np.uint16(r) & 0xF8) << 9  # here
        out[1] = np.uint16(r) * 258  # here
        out[2] = np.uint16(r) - g  # here
        out[3] = np.uint16(np.int8(r)) + 1  # here

    assert len(precision_warnings(pack, np.uint8)) == 4


def test_tiles_warn_only_where_they_may_wrap():
    @gk.kernel
    def unpack(a):
        t = gk.tile.load(a, 0, 8)
        gk.tile.store(a, 0, ((t & 15) - 8) * (t >> 4))
        gk.tile.store(a, 0, np.int8(np.int32(t) * t))
        gk.tile.store(a, 0, (t & 127) + 1)

    with pytest.warns(gk.PrecisionWarning) as caught:
        unpack.compile(np.zeros(8, np.int8), target="sanitizer", block=32)
    assert len(caught) == 1
    assert str(caught[0].message).endswith("np.int8(np.int32(x) + y).")
