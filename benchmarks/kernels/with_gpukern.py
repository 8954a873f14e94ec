"""The workloads as a CUDA programmer writes them in gpukern, the same source for every target."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gpukern as gk
from benchmarks.workloads import BINS, BLOCK, SOFTENING, TILE, Launch


def saxpy(a, x, y, out):
    i = gk.grid(1)
    if i < out.size:
        out[i] = a * x[i] + y[i]


def normal_cdf(x):
    return 0.5 * (1.0 + math.erf(x * 0.70710678))


def black_scholes(price, strike, years, rate, volatility, call, put):
    i = gk.grid(1)
    if i < call.size:
        s, k, t = price[i], strike[i], years[i]
        spread = volatility * math.sqrt(t)
        d1 = (math.log(s / k) + (rate + 0.5 * volatility * volatility) * t) / spread
        discounted = k * math.exp(-rate * t)
        value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
        call[i] = value
        put[i] = value - s + discounted


def mandelbrot(left, top, step, limit, counts):
    column, row = gk.grid(2)
    if row < counts.shape[0] and column < counts.shape[1]:
        cx = left + column * step
        cy = top + row * step
        x = y = 0.0
        count = 0
        while count < limit and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            count += 1
        counts[row, column] = count


def stencil(u, out):
    j, i = gk.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def matmul(a, b, c):
    tile_a = gk.shared.array((TILE, TILE), np.float32)
    tile_b = gk.shared.array((TILE, TILE), np.float32)
    tx, ty = gk.threadIdx.x, gk.threadIdx.y
    column, row = gk.grid(2)
    rows, inner = a.shape
    columns = b.shape[1]
    total = 0.0
    for start in range(0, inner, TILE):
        tile_a[ty, tx] = a[row, start + tx] if row < rows and start + tx < inner else 0.0
        tile_b[ty, tx] = b[start + ty, column] if start + ty < inner and column < columns else 0.0
        gk.syncthreads()
        for k in range(TILE):
            total += tile_a[ty, k] * tile_b[k, tx]
        gk.syncthreads()
    if row < rows and column < columns:
        c[row, column] = total


def reduce(x, sums):
    partial = gk.shared.array(BLOCK, np.float32)
    t = gk.threadIdx.x
    i = gk.grid(1)
    partial[t] = x[i] if i < x.size else 0.0
    gk.syncthreads()
    stride = BLOCK // 2
    while stride > 0:
        if t < stride:
            partial[t] += partial[t + stride]
        gk.syncthreads()
        stride //= 2
    if t == 0:
        sums[gk.blockIdx.x] = partial[0]


def histogram(data, counts):
    block_counts = gk.shared.array(BINS, np.int32)
    t = gk.threadIdx.x
    if t < BINS:
        block_counts[t] = 0
    gk.syncthreads()
    for i in range(gk.grid(1), data.size, gk.gridsize(1)):
        gk.atomic.add(block_counts, data[i], 1)
    gk.syncthreads()
    if t < BINS:
        gk.atomic.add(counts, t, block_counts[t])


def nbody(x, y, z, mass, ax, ay, az):
    i = gk.grid(1)
    if i < x.size:
        xi, yi, zi = x[i], y[i], z[i]
        fx = fy = fz = 0.0
        for j in range(x.size):
            dx, dy, dz = x[j] - xi, y[j] - yi, z[j] - zi
            inverse = 1.0 / math.sqrt(dx * dx + dy * dy + dz * dz + SOFTENING)
            pull = mass[j] * inverse * inverse * inverse
            fx += dx * pull
            fy += dy * pull
            fz += dz * pull
        ax[i], ay[i], az[i] = fx, fy, fz


@gk.kernel(target="cpu")
def add(a, b, c):
    """Too little work to matter: its time is the cost of a launch."""
    i = gk.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]


def kernel(name: str, **options: Any) -> Any:
    """A new kernel for the workload `name`; the options are those of `gk.kernel`."""
    return gk.kernel(**options)(globals()[name])


def bind(launch: Launch, **options: Any) -> Callable[[], object]:
    compiled = kernel(launch.name, **options)
    grid, block, arguments = launch.grid, launch.block, launch.arguments
    return lambda: compiled[grid, block](*arguments)
