"""Globals and closure cells are constants, and rebinding one is seen at the next launch."""

import importlib.util
import math
import sys
import types

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import scrambled

pytestmark = [
    pytest.mark.usefixtures("target"),
    pytest.mark.filterwarnings("ignore::gpukern.PerformanceWarning"),
]

GAIN = 2
TENTH = np.float32(0.1)
settings = types.SimpleNamespace(limits=types.SimpleNamespace(high=50))


def amplify(x):
    return GAIN * x


def process(x):
    return min(amplify(x), settings.limits.high)


def test_captured_numbers_keep_their_types():
    small, wide = np.uint32(2**32 - 1), 2**40

    @checked
    def constants(out):
        i = gk.grid(1)
        out[i] = TENTH * i, small + i, wide + i, math.pi * i, -np.inf, GAIN / 3

    constants[1, 40](np.zeros((40, 6)))


def test_rebinding_is_seen(monkeypatch):
    bias = 1

    @checked
    def apply(a, out):
        i = gk.grid(1)
        out[i] = process(a[i]) + bias

    def launch():
        apply[1, 40](scrambled(40), np.zeros(40))

    launch()
    bias = 0.5
    launch()
    monkeypatch.setitem(globals(), "GAIN", -3)
    launch()
    monkeypatch.setattr(settings.limits, "high", -99)
    launch()
    monkeypatch.setitem(globals(), "amplify", lambda x: -x * x)
    launch()


def test_captured_arrays():
    weights = scrambled((3, 5), np.float32).T[::-1]
    flags = np.array([True, False, True])
    large = scrambled(20_000, np.int64, high=2**40)

    @checked
    def look_up(out):
        i = gk.grid(1)
        row = weights[i % 5]
        out[i] = row[-1 - i % 3], weights[1, 2], weights.shape[0], flags[i % 3], large[i * 499]

    look_up[1, 40](np.zeros((40, 5)))
    with pytest.raises(IndexError, match="20000"):
        look_up[1, 42](np.zeros((42, 5)))


@pytest.mark.filterwarnings("ignore:.table. has been changed in place")
def test_a_captured_array_is_a_copy():
    table = np.int32([1, 2, 3])

    @gk.kernel
    def read(out):
        out[gk.grid(1)] = table[gk.grid(1)]

    out = np.zeros((3, 3), np.int32)
    read[1, 3](out[0])
    table[:] = 0
    read[1, 3](out[1])
    table = np.int32([7, 8, 9])
    read[1, 3](out[2])
    assert_same(out, [[1, 2, 3], [1, 2, 3], [7, 8, 9]])


MODULE = """\
import gpukern as gk

def inner(x):
    return x {operator} 3

def outer(x):
    return inner(x)

@gk.kernel
def run(a):
    a[0] = outer(a[0])
"""


def test_editing_a_helper_two_calls_deep_defeats_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "edited.py"
    for operator, expected in (("+", 13), ("*", 30), ("+", 13)):
        path.write_text(MODULE.format(operator=operator))
        spec = importlib.util.spec_from_file_location("edited", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        a = np.array([10])
        module.run[1, 1](a)
        assert a[0] == expected
