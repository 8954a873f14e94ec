"""Additions that a gang makes to one row, or to adjacent elements, as a few vector operations."""

import numpy as np
import pytest

import gpukern as gk


@pytest.mark.parametrize(
    ("width", "count", "dtype"), [(2, 3, np.float32), (40, 19, np.float32), (16, 6, np.int64)]
)
def test_rows_and_adjacent_lanes(on_cpu, width, count, dtype):
    @gk.kernel
    def add(x, far, rows, columns, by_block):
        tile = gk.shared.array(count + width, dtype)
        t, b = gk.threadIdx.x, gk.blockIdx.x
        for k in range(t, len(tile), width):
            tile[k] = 0
        gk.syncthreads()
        if x[b, t] > 1:
            for k in range(count):
                gk.atomic.add(tile, k, x[b, t] * k)
            gk.atomic.add(tile, len(tile) - 1 - t, x[b, t])
            gk.atomic.add(rows, far * b, np.array([x[b, t], 1, 2], dtype))
            gk.atomic.add(columns, far * b + t, x[b, t])
        gk.syncthreads()
        for k in range(t, len(tile), width):
            by_block[b, k] = tile[k]

    x, far = np.random.default_rng(0).integers(0, 9, (50, width)).astype(dtype), 250
    rows, columns = np.zeros((50 * far, 3), dtype), np.zeros((50, far), dtype)
    by_block = np.zeros((50, count + width), dtype)
    add[50, width](x, far, rows, columns.ravel(), by_block)
    x = np.where(x > 1, x, 0)
    totals, taken = x.sum(axis=1), (x > 0).sum(axis=1)
    assert np.array_equal(rows[::far].T, [totals, taken, 2 * taken])
    assert np.array_equal(columns, np.pad(x, ((0, 0), (0, far - width))))
    assert np.array_equal(by_block, np.hstack([np.outer(totals, range(count)), x[:, ::-1]]))
