"""The workloads as Taichi kernels, whose outermost loops run in parallel, on NumPy's own arrays."""

import functools

import numpy as np
import taichi as ti

from benchmarks.workloads import BINS, BLOCK, SOFTENING

Vector = ti.types.ndarray(ndim=1)
Matrix = ti.types.ndarray(ndim=2)

HISTOGRAM_SHARES = 64


@ti.kernel
def saxpy(a: ti.f32, x: Vector, y: Vector, out: Vector):
    for i in range(out.shape[0]):
        out[i] = a * x[i] + y[i]


@ti.func
def normal_cdf(x):
    # Taichi has no erf. This is Abramowitz and Stegun's formula 26.2.17.
    k = 1 / (1 + 0.2316419 * ti.abs(x))
    series = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
    series = k * (0.319381530 + k * (-0.356563782 + k * series))
    tail = 0.39894228 * ti.exp(-0.5 * x * x) * series
    return ti.select(x > 0, 1 - tail, tail)


@ti.kernel
def black_scholes(
    price: Vector,
    strike: Vector,
    years: Vector,
    rate: ti.f32,
    volatility: ti.f32,
    call: Vector,
    put: Vector,
):
    for i in range(call.shape[0]):
        s, k, t = price[i], strike[i], years[i]
        spread = volatility * ti.sqrt(t)
        d1 = (ti.log(s / k) + (rate + 0.5 * volatility * volatility) * t) / spread
        discounted = k * ti.exp(-rate * t)
        value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
        call[i] = value
        put[i] = value - s + discounted


@ti.kernel
def mandelbrot(left: ti.f32, top: ti.f32, step: ti.f32, limit: ti.i32, counts: Matrix):
    for row, column in counts:
        cx = left + column * step
        cy = top + row * step
        x, y = 0.0, 0.0
        count = 0
        while count < limit and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            count += 1
        counts[row, column] = count


@ti.kernel
def stencil(u: Matrix, out: Matrix):
    ti.loop_config(block_dim=16)
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@ti.kernel
def matmul(a: Matrix, b: Matrix, c: Matrix):
    for row, column in c:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, column]
        c[row, column] = total


@ti.kernel
def reduce(x: Vector, sums: Vector):
    for block in range(sums.shape[0]):
        total = 0.0
        for i in range(block * BLOCK, ti.min((block + 1) * BLOCK, x.shape[0])):
            total += x[i]
        sums[block] = total


@ti.kernel
def histogram(data: Vector, counts: Vector, private: Matrix):
    share = (data.shape[0] + HISTOGRAM_SHARES - 1) // HISTOGRAM_SHARES
    ti.loop_config(block_dim=1)
    for part in range(HISTOGRAM_SHARES):
        for value in range(BINS):
            private[part, value] = 0
        for i in range(part * share, ti.min((part + 1) * share, data.shape[0])):
            value = ti.i32(data[i])
            private[part, value] = private[part, value] + 1
        for value in range(BINS):
            counts[value] += private[part, value]


@ti.kernel
def nbody(x: Vector, y: Vector, z: Vector, mass: Vector, ax: Vector, ay: Vector, az: Vector):
    for i in range(x.shape[0]):
        xi, yi, zi = x[i], y[i], z[i]
        fx, fy, fz = 0.0, 0.0, 0.0
        for j in range(x.shape[0]):
            dx, dy, dz = x[j] - xi, y[j] - yi, z[j] - zi
            inverse = 1.0 / ti.sqrt(dx * dx + dy * dy + dz * dz + SOFTENING)
            pull = mass[j] * inverse * inverse * inverse
            fx += dx * pull
            fy += dy * pull
            fz += dz * pull
        ax[i], ay[i], az[i] = fx, fy, fz


def bind(launch, fastmath=False):
    _initialise(fastmath)
    kernel, arguments = globals()[launch.name], launch.arguments
    if kernel is histogram:
        arguments += (np.empty((HISTOGRAM_SHARES, BINS), np.int32),)

    def run():
        kernel(*arguments)
        ti.sync()

    return run


@functools.cache
def _initialise(fastmath):
    ti.init(arch=ti.cpu, fast_math=fastmath, log_level=ti.WARN)
