"""The workloads in numba-cuda, line for line as in with_gpukern.py.

Numba computes in float64 wherever a Python float or an index meets a float32, so those are cast.
"""

import math

import numpy as np
from numba import cuda
from numpy import float32

from benchmarks.workloads import BINS, BLOCK, SOFTENING, TILE

# numba-cuda 0.30 reads this alias when it first compiles, and NumPy 2.5 has dropped it.
vars(np).setdefault("row_stack", np.vstack)


def saxpy(a, x, y, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a * x[i] + y[i]


@cuda.jit(device=True)
def normal_cdf(x):
    return float32(0.5) * (float32(1.0) + math.erf(x * float32(0.70710678)))


def black_scholes(price, strike, years, rate, volatility, call, put):
    i = cuda.grid(1)
    if i < call.size:
        s, k, t = price[i], strike[i], years[i]
        spread = volatility * math.sqrt(t)
        d1 = (math.log(s / k) + (rate + float32(0.5) * volatility * volatility) * t) / spread
        discounted = k * math.exp(-rate * t)
        value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
        call[i] = value
        put[i] = value - s + discounted


def mandelbrot(left, top, step, limit, counts):
    column, row = cuda.grid(2)
    if row < counts.shape[0] and column < counts.shape[1]:
        cx = left + float32(column) * step
        cy = top + float32(row) * step
        x = y = float32(0.0)
        count = 0
        while count < limit and x * x + y * y <= float32(4.0):
            x, y = x * x - y * y + cx, float32(2.0) * x * y + cy
            count += 1
        counts[row, column] = count


def stencil(u, out):
    j, i = cuda.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = float32(0.2) * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def matmul(a, b, c):
    tile_a = cuda.shared.array((TILE, TILE), float32)
    tile_b = cuda.shared.array((TILE, TILE), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    rows, inner = a.shape
    columns = b.shape[1]
    total = float32(0.0)
    for start in range(0, inner, TILE):
        tile_a[ty, tx] = a[row, start + tx] if row < rows and start + tx < inner else float32(0.0)
        tile_b[ty, tx] = (
            b[start + ty, column] if start + ty < inner and column < columns else float32(0.0)
        )
        cuda.syncthreads()
        for k in range(TILE):
            total += tile_a[ty, k] * tile_b[k, tx]
        cuda.syncthreads()
    if row < rows and column < columns:
        c[row, column] = total


def reduce(x, sums):
    partial = cuda.shared.array(BLOCK, float32)
    t = cuda.threadIdx.x
    i = cuda.grid(1)
    partial[t] = x[i] if i < x.size else float32(0.0)
    cuda.syncthreads()
    stride = BLOCK // 2
    while stride > 0:
        if t < stride:
            partial[t] += partial[t + stride]
        cuda.syncthreads()
        stride //= 2
    if t == 0:
        sums[cuda.blockIdx.x] = partial[0]


def histogram(data, counts):
    block_counts = cuda.shared.array(BINS, np.int32)
    t = cuda.threadIdx.x
    if t < BINS:
        block_counts[t] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), data.size, cuda.gridsize(1)):
        cuda.atomic.add(block_counts, data[i], 1)
    cuda.syncthreads()
    if t < BINS:
        cuda.atomic.add(counts, t, block_counts[t])


def nbody(x, y, z, mass, ax, ay, az):
    i = cuda.grid(1)
    if i < x.size:
        xi, yi, zi = x[i], y[i], z[i]
        fx = fy = fz = float32(0.0)
        for j in range(x.size):
            dx, dy, dz = x[j] - xi, y[j] - yi, z[j] - zi
            inverse = float32(1.0) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(SOFTENING))
            pull = mass[j] * inverse * inverse * inverse
            fx += dx * pull
            fy += dy * pull
            fz += dz * pull
        ax[i], ay[i], az[i] = fx, fy, fz


def bind(launch):
    # Numba launches fastest on its own device arrays, which here share CuPy's memory.
    arguments = [
        cuda.as_cuda_array(value) if hasattr(value, "__cuda_array_interface__") else value
        for value in launch.arguments
    ]
    kernel = cuda.jit(globals()[launch.name])
    grid, block = launch.grid, launch.block
    return lambda: kernel[grid, block](*arguments)
