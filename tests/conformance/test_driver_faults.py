"""Kernels that an OpenCL driver miscompiles if left alone. Every target must get them right."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same

pytestmark = pytest.mark.usefixtures("target")

BLOCK = 16
THREADS = np.arange(BLOCK)
# The first and the last thread each take both sides.
CHOICES = [THREADS % 2, 1 - THREADS % 2, THREADS % 3, THREADS // 15]


def test_an_exchange_in_the_last_round_of_a_grid_stride_loop():
    @gk.kernel(checks=False)
    def exchange(out):
        tile = gk.shared.array(BLOCK, np.int64)
        for i in range(gk.grid(1), out.size, gk.gridsize(1)):
            tile[gk.threadIdx.x] = i
            gk.syncthreads()
            partner = tile[(i % BLOCK) ^ 1]
            gk.syncthreads()
            out[i] = partner

    for size in (62, 66, 150):
        out = np.zeros(size, np.int64)
        exchange[4, BLOCK](out)
        assert_same(out, np.arange(size) ^ 1)


def test_an_exchange_among_the_lanes_that_pass_a_guard():
    @gk.kernel
    def exchange(out, wanted):
        i, t = gk.grid(1), gk.threadIdx.x
        tile = gk.shared.array(BLOCK, np.int64)
        tile[t] = -1
        gk.syncthreads()
        if i < out.size:
            partner = 0
            if wanted:
                tile[t] = i
                gk.syncwarp()
                partner = tile[t ^ 1]
                gk.syncwarp()
            out[i] = partner

    out = np.zeros(BLOCK + 6, np.int64)
    exchange[2, BLOCK](out, True)
    assert_same(out, np.arange(out.size) ^ 1)


def test_a_divergent_branch_that_opens_an_arm_with_a_barrier():
    """Its own arms have no arithmetic in common, which LLVM would move in front of it."""

    @gk.kernel(checks=False)
    def mark(choices, marks, others, out, wanted):
        t = gk.threadIdx.x
        chosen = choices[t] > 0
        out[t] = chosen
        if wanted:
            if chosen:
                marks[t] = 1
            else:
                gk.atomic.add(others, 0, 1)
            gk.syncthreads()
            partner = marks[t ^ 1]
            if chosen:
                out[t] += 2 * partner

    for choices in CHOICES:
        marks, others, out = (np.zeros(BLOCK, np.int32) for _ in range(3))
        mark[1, BLOCK](choices, marks, others, out, True)
        chosen = choices > 0
        assert_same(out, chosen * (1 + 2 * chosen[THREADS ^ 1]))
        assert others[0] == np.sum(~chosen)


def test_a_divergent_loop_that_opens_an_arm_with_a_barrier():
    """The loop keeps its state in memory, so no instruction need come before it."""

    @gk.kernel(checks=False)
    def count(limits, counts, out, wanted):
        t = gk.threadIdx.x
        limit = limits[t]
        out[t] = limit + gk.atomic.exch(counts, t, 0)
        if wanted:
            while gk.atomic.add(counts, t, 1) < limit:
                pass
            gk.syncthreads()
            out[t] += counts[t ^ 1]

    for choices in CHOICES:
        limits = choices.astype(np.int32)
        counts, out = np.zeros(BLOCK, np.int32), np.zeros(BLOCK, np.int32)
        count[1, BLOCK](limits, counts, out, True)
        assert_same(out, limits + limits[THREADS ^ 1] + 1)
