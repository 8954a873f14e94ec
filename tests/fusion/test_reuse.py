"""A fused function compiles once, sees what changes, and frees what it made."""

import copy
import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern.jit import versions
from tests.fusing import assert_same, normal
from tests.lifetimes import live_programs

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture
def compiles():
    with mock.patch.object(versions, "build", wraps=versions.build) as build:
        yield build


def test_nothing_goes_stale():
    settings = {"axis": 0, "weights": np.ones(3)}

    def function(x, p):
        assert isinstance(x, np.ndarray)
        x = x * settings["weights"]
        return (x * math.sqrt(p) if p > 0 else -x).sum(axis=settings["axis"])

    fused, x = gk.fuse(function), normal(3, 3)
    for p, axis in (2.0, 0), (-1.0, 0), (3.0, 1):
        settings["axis"] = axis
        settings["weights"] += 1
        assert_same(fused(x, p), function(x, p))


def test_new_sizes_and_values_do_not_compile(compiles):
    fused = gk.fuse(lambda x, y, a: (a * x + 2.0, (y * a).sum(1)))
    fused(normal(100), normal(50, 60), 1.5)
    assert compiles.call_count == 2
    for size, a in (1000, 2.0), (100_001, -1), (37, 0.0):
        fused(normal(size), normal(size % 97 + 9, 77), a)
    assert compiles.call_count == 2


def test_threads_share_one_compilation(compiles):
    fused = gk.fuse(target="cpu")(lambda x, a: x * a - 7)
    x = normal(5000)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda a: fused(x, a), range(32)))
    assert_same(results, [x * a - 7 for a in range(32)])
    assert compiles.call_count == 1


def test_devices_that_match_share_one_compilation(compiles):
    fused, x = gk.fuse(lambda x: x * x - 11), normal(10)
    for device in gk.device("cpu"), copy.copy(gk.device("cpu")):
        with device:
            assert_same(fused(x), x * x - 11)
    assert compiles.call_count == 1


def test_programs_and_arrays_are_released():
    before = live_programs()
    fused, x = gk.fuse(lambda x: x * 3 + 1), normal(10)
    for _ in range(4):
        fused(x)
    [program], array = map(weakref.ref, live_programs() - before), weakref.ref(x)
    del x
    assert array() is None
    del fused
    gc.collect()
    assert program() is None
