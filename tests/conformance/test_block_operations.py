"""Reductions and scans over a block."""

import math

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import scrambled

pytestmark = pytest.mark.usefixtures("target")


@checked
def summarise(a, out):
    size = gk.blockDim.x * gk.blockDim.y * gk.blockDim.z
    t = gk.threadIdx.x + gk.blockDim.x * (gk.threadIdx.y + gk.blockDim.y * gk.threadIdx.z)
    i = gk.blockIdx.x * size + t
    x = a[i]
    out[i] = gk.block.sum(x), gk.block.min(x), gk.block.max(x), gk.block.cumsum(x)


@pytest.mark.parametrize("block", [(1,), (45,), (256,), (7, 5, 2)], ids=str)
def test_block_shapes(block):
    count = 2 * math.prod(block)
    summarise[2, block](scrambled(count, low=-100, high=-1), np.zeros((count, 4), np.int32))


@pytest.mark.parametrize(
    ("dtype", "high"),
    [(np.uint32, 2**32), (np.int64, 2**55), (np.float32, 99), (np.float64, 2**40)],
)
def test_element_types(dtype, high):
    summarise[2, 70](scrambled(140, dtype, low=1, high=high), np.zeros((140, 4), dtype))


def test_threads_that_have_left_contribute_nothing():
    @checked
    def dwindle(a, out):
        i = gk.grid(1)
        if i >= a.size or a[i] % 4 == 0:
            return
        for k in range(a[i] % 4):
            x = a[i] + k
            out[i, k] = gk.block.sum(x), gk.block.min(x), gk.block.max(-x), gk.block.cumsum(1)

    dwindle[3, 70](scrambled(150), np.zeros((150, 3, 4), np.int32))


def test_a_block_operation_is_a_barrier():
    @checked
    def centre(a, out):
        t = gk.threadIdx.x
        shared = gk.shared.array(70, np.int32)
        shared[t] = a[t]
        lowest = gk.block.min(a[t])
        out[t] = gk.block.cumsum(gk.block.max(shared[69 - t] - lowest) - shared[t // 2])

    centre[1, 70](scrambled(70), np.zeros(70, np.int32))
