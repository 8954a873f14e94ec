"""The workloads as loops for Numba's `parallel=True`.

Numba computes in float64 wherever a Python float or an index meets a float32, so those are cast.
"""

import math

import numba
import numpy as np
from numba import prange
from numba.extending import register_jitable
from numpy import float32

from benchmarks.workloads import BINS, BLOCK, SOFTENING


def saxpy(a, x, y, out):
    for i in prange(out.size):
        out[i] = a * x[i] + y[i]


@register_jitable
def normal_cdf(x):
    return float32(0.5) * (float32(1) + math.erf(x * float32(0.70710678)))


def black_scholes(price, strike, years, rate, volatility, call, put):
    for i in prange(call.size):
        s, k, t = price[i], strike[i], years[i]
        spread = volatility * math.sqrt(t)
        d1 = (math.log(s / k) + (rate + float32(0.5) * volatility * volatility) * t) / spread
        discounted = k * math.exp(-rate * t)
        value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
        call[i] = value
        put[i] = value - s + discounted


def mandelbrot(left, top, step, limit, counts):
    # Rows differ in cost, so they are handed out one at a time.
    with numba.parallel_chunksize(1):
        for row in prange(counts.shape[0]):
            for column in range(counts.shape[1]):
                cx = left + float32(column) * step
                cy = top + float32(row) * step
                x = y = float32(0)
                count = 0
                while count < limit and x * x + y * y <= float32(4):
                    x, y = x * x - y * y + cx, float32(2) * x * y + cy
                    count += 1
                counts[row, column] = count


def stencil(u, out):
    for i in prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            around = u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            out[i, j] = float32(0.2) * around


def matmul(a, b, c):
    for row in prange(a.shape[0]):
        c[row] = 0
        for k in range(a.shape[1]):
            scale = a[row, k]
            for column in range(b.shape[1]):
                c[row, column] += scale * b[k, column]


def reduce(x, sums):
    for block in prange(sums.size):
        total = float32(0)
        for value in x[block * BLOCK : (block + 1) * BLOCK]:
            total += value
        sums[block] = total


def histogram(data, counts):
    threads = numba.get_num_threads()
    private = np.zeros((threads, BINS), np.int32)
    share = -(-data.size // threads)
    for thread in prange(threads):
        mine = private[thread]
        for value in data[thread * share : (thread + 1) * share]:
            mine[value] += 1
    counts += private.sum(axis=0)


def nbody(x, y, z, mass, ax, ay, az):
    for i in prange(x.size):
        xi, yi, zi = x[i], y[i], z[i]
        fx = fy = fz = float32(0)
        for j in range(x.size):
            dx, dy, dz = x[j] - xi, y[j] - yi, z[j] - zi
            inverse = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(SOFTENING))
            pull = mass[j] * inverse * inverse * inverse
            fx += dx * pull
            fy += dy * pull
            fz += dz * pull
        ax[i], ay[i], az[i] = fx, fy, fz


@numba.njit(parallel=True)
def add(a, b, c):
    """Too little work to matter: its time is the cost of a call."""
    for i in prange(c.size):
        c[i] = a[i] + b[i]


def bind(launch, fastmath=False):
    # Every other compiler here fuses a multiply with an add by default.
    options = {"parallel": True, "fastmath": fastmath or {"contract"}, "error_model": "numpy"}
    compiled, arguments = numba.njit(**options)(globals()[launch.name]), launch.arguments
    return lambda: compiled(*arguments)
