"""A kernel frees its code, and its launches hold no memory."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import gpukern as gk
from tests.lifetimes import live_programs


@gk.kernel
def add(a, amount):
    a[gk.grid(1)] += amount


@pytest.mark.only_on("cpu", "spir")
def test_a_dropped_kernel_frees_its_code_and_keeps_no_argument(target):
    before = live_programs()
    kern, a = gk.kernel(add.__wrapped__), np.zeros(64, np.int32)
    for _ in range(3):
        kern[1, 64](a, 1)
    [program], array = map(weakref.ref, live_programs() - before), weakref.ref(a)
    del a
    assert array() is None
    del kern
    gk.synchronize()
    gc.collect()
    assert program() is None


def test_memory_is_flat_over_many_launches():
    a = np.zeros(4096, np.int32)

    def launches(count):
        for step in range(count):
            add[1 + step % 64, 64](a, step)
            add.forall(1 + step % 4096)(a, 1)
            if step % 50 == 0:
                add[1, 64](memoryview(a), 1)
                add[1, 64](gk.zeros(64 + step % 7, np.int32), 1)
        gc.collect()
        # Python's cache of attribute names, which is bounded, fills with strings that NumPy makes.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0]

    with gk.device("cpu"):
        launches(5000)
        tracemalloc.start()
        try:
            before, after = launches(5000), launches(20_000)
        finally:
            tracemalloc.stop()
    assert after - before < 10_000
