"""The matrix product as a kernel, for devices and dtypes that have no BLAS."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays import DeviceArray
from gpukern.jit.kernel import kernel
from gpukern.language import blockIdx, gridDim, local, shared, static, syncthreads, threadIdx

_SIDE = 16
"""A block is a square of threads this wide, and takes as many terms of each sum at a time."""
_EACH = 4
"""A thread keeps a square of sums this wide in registers, so each load serves that many."""
_TILE = _SIDE * _EACH
_MOST_BLOCKS = 65535


def multiply(a: DeviceArray, b: DeviceArray, out: DeviceArray, zero: np.generic) -> None:
    """Writes the products of two stacks of matrices. The sums have the dtype of `zero`."""
    count, rows, columns = out.shape
    across, down = -(-columns // _TILE), -(-rows // _TILE)
    blocks = across * down, min(count, _MOST_BLOCKS)
    _multiply[blocks, (_SIDE, _SIDE)](a, b, out, zero, across)


@kernel(checks=False)
def _multiply(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any], zero: Any, across: int) -> None:
    x, y = threadIdx.x, threadIdx.y
    top, left = blockIdx.x // across * _TILE, blockIdx.x % across * _TILE
    count, rows, columns = out.shape
    depth = a.shape[2]
    a_tile = shared.array((_TILE, _SIDE), zero.dtype)
    b_tile = shared.array((_SIDE, _TILE), zero.dtype)
    sums = local.array((_EACH, _EACH), zero.dtype)
    for n in range(blockIdx.y, count, gridDim.y):
        sums[:] = zero
        for start in range(0, depth, _SIDE):
            for p in static(range(0, _TILE, _SIDE)):
                i, k = top + p + y, start + x
                a_tile[p + y, x] = a[n, i, k] if i < rows and k < depth else zero
                k, j = start + y, left + p + x
                b_tile[y, p + x] = b[n, k, j] if k < depth and j < columns else zero
            syncthreads()
            for k in range(_SIDE):
                for p, q in static(np.ndindex(_EACH, _EACH)):
                    sums[p, q] += a_tile[p * _SIDE + y, k] * b_tile[k, q * _SIDE + x]
            syncthreads()
        for p, q in static(np.ndindex(_EACH, _EACH)):
            i, j = top + p * _SIDE + y, left + q * _SIDE + x
            if i < rows and j < columns:
                out[n, i, j] = sums[p, q]
