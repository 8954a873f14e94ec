"""The workloads as Taichi kernels, whose outermost loops run in parallel, on NumPy's own arrays."""

import functools
import math
import os

import numpy as np
import taichi as ti

from benchmarks.workloads import BINS, BLOCK, RADIUS, SOFTENING, WIDE_TILE

Vector = ti.types.ndarray(ndim=1)
Matrix = ti.types.ndarray(ndim=2)
Volume = ti.types.ndarray(ndim=3)
Pixels = ti.types.ndarray(ti.types.vector(3, ti.u8), ndim=2)

HISTOGRAM_SHARES = 64
SCATTER_SHARES = os.cpu_count()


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


grid_stride = saxpy


@ti.kernel
def transpose(a: Matrix, out: Matrix):
    ti.loop_config(block_dim=1)
    for band in range((a.shape[1] + WIDE_TILE - 1) // WIDE_TILE):
        for tile in range((a.shape[0] + WIDE_TILE - 1) // WIDE_TILE):
            for j in range(band * WIDE_TILE, ti.min((band + 1) * WIDE_TILE, a.shape[1])):
                for i in range(tile * WIDE_TILE, ti.min((tile + 1) * WIDE_TILE, a.shape[0])):
                    out[j, i] = a[i, j]


@ti.kernel
def spmv(starts: Vector, columns: Vector, values: Vector, x: Vector, y: Vector):
    for row in range(y.shape[0]):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@ti.kernel
def scan(x: Vector, out: Vector):
    for block in range((x.shape[0] + BLOCK - 1) // BLOCK):
        total = 0.0
        for i in range(block * BLOCK, ti.min((block + 1) * BLOCK, x.shape[0])):
            total += x[i]
            out[i] = total


@ti.kernel
def bitonic(x: Vector, out: Vector, keys: Matrix):
    for block in range(keys.shape[0]):
        start = block * BLOCK
        count = ti.min(BLOCK, x.shape[0] - start)
        for t in range(BLOCK):
            keys[block, t] = x[start + t] if t < count else math.inf
        for stage in ti.static(range(1, BLOCK.bit_length())):
            for step in ti.static(range(stage - 1, -1, -1)):
                for pair in range(BLOCK // 2):
                    t = pair + (pair >> step << step)
                    p, q = keys[block, t], keys[block, t + (1 << step)]
                    swap = (p > q) == ((t >> stage) & 1 == 0)
                    keys[block, t] = ti.select(swap, q, p)
                    keys[block, t + (1 << step)] = ti.select(swap, p, q)
        for t in range(count):
            out[start + t] = keys[block, t]


@ti.kernel
def softmax(x: Matrix, out: Matrix):
    for row in range(x.shape[0]):
        largest, total = -math.inf, 0.0
        for j in range(x.shape[1]):
            largest = ti.max(largest, x[row, j])
        for j in range(x.shape[1]):
            power = ti.exp(x[row, j] - largest)
            out[row, j] = power
            total += power
        scale = 1.0 / total
        for j in range(x.shape[1]):
            out[row, j] = out[row, j] * scale


@ti.func
def filtered(image: ti.template(), weights: ti.template(), i, j, at_edge: ti.template()):
    total = 128
    for di, dj in ti.static(ti.ndrange(2 * RADIUS + 1, 2 * RADIUS + 1)):
        row = ti.min(ti.max(i + di - RADIUS, 0), image.shape[0] - 1)
        column = j + dj - RADIUS
        if ti.static(at_edge):
            column = ti.min(ti.max(column, 0), image.shape[1] - 1)
        total += weights[di, dj] * ti.i32(image[row, column])
    return ti.u8(total >> 8)


@ti.kernel
def convolution(image: Matrix, weights: Matrix, out: Matrix):
    ti.loop_config(block_dim=16)
    for i in range(image.shape[0]):
        for j in range(RADIUS, image.shape[1] - RADIUS):
            out[i, j] = filtered(image, weights, i, j, False)
        for k in range(2 * RADIUS):
            j = (k - RADIUS) % image.shape[1]
            out[i, j] = filtered(image, weights, i, j, True)


@ti.func
def survives(cells: ti.template(), up, i, down, left, j, right):
    around = cells[up, left] + cells[up, j] + cells[up, right] + cells[i, left]
    around += cells[i, right] + cells[down, left] + cells[down, j] + cells[down, right]
    return ti.u8((around == 3) | ((around == 2) & (cells[i, j] == 1)))


@ti.kernel
def life(cells: Matrix, out: Matrix):
    ti.loop_config(block_dim=16)
    for i in range(cells.shape[0]):
        up, down, last = (i - 1) % cells.shape[0], (i + 1) % cells.shape[0], cells.shape[1] - 1
        out[i, 0] = survives(cells, up, i, down, last, 0, 1)
        for j in range(1, last):
            out[i, j] = survives(cells, up, i, down, j - 1, j, j + 1)
        out[i, last] = survives(cells, up, i, down, last - 1, last, 0)


@ti.kernel
def rgb(image: Pixels, out: Pixels):
    ti.loop_config(block_dim=16)
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            r, g, b = ti.cast(image[i, j], ti.i32)
            sums = ti.Vector(
                [77 * r + 150 * g + 29 * b, 128 * b - 43 * r - 85 * g, 128 * r - 107 * g - 21 * b]
            )
            out[i, j] = ti.cast((sums >> 8) + ti.Vector([0, 128, 128]), ti.u8)


@ti.kernel
def stencil3d(u: Volume, out: Volume):
    ti.loop_config(block_dim=4)
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            for k in range(1, u.shape[2] - 1):
                around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                around += u[i, j, k - 1] + u[i, j, k + 1]
                out[i, j, k] = ti.f64(0.4) * u[i, j, k] + ti.f64(0.1) * around


@ti.func
def uniform(counter):
    x = (counter ^ (counter >> 16)) * ti.u32(0x7FEB352D)
    x = (x ^ (x >> 15)) * ti.u32(0x846CA68B)
    return ti.f32((x ^ (x >> 16)) >> 8) * 2.0**-24


@ti.kernel
def monte_carlo(seed: ti.u32, draws: ti.i32, hits: Vector):
    for i in range(hits.shape[0]):
        count = 0
        for draw in range(draws):
            counter = seed + ti.u32(2 * (i * draws + draw))
            x, y = uniform(counter), uniform(counter + ti.u32(1))
            count += ti.select(x * x + y * y < 1.0, 1, 0)
        hits[i] = count


@ti.kernel
def scatter(x: Vector, y: Vector, mass: Vector, density: Matrix, private: Volume):
    share = (x.shape[0] + SCATTER_SHARES - 1) // SCATTER_SHARES
    ti.loop_config(block_dim=1)
    for part in range(SCATTER_SHARES):
        for i in range(density.shape[0]):
            for j in range(density.shape[1]):
                private[part, i, j] = 0.0
        for p in range(part * share, ti.min((part + 1) * share, x.shape[0])):
            i, j = int(y[p]), int(x[p])
            down, across = y[p] - i, x[p] - j
            lower = mass[p] * down
            upper = mass[p] - lower
            # `+=` would be atomic.
            private[part, i, j] = private[part, i, j] + upper * (1.0 - across)
            private[part, i, j + 1] = private[part, i, j + 1] + upper * across
            private[part, i + 1, j] = private[part, i + 1, j] + lower * (1.0 - across)
            private[part, i + 1, j + 1] = private[part, i + 1, j + 1] + lower * across
    ti.loop_config(block_dim=16)
    for i in range(density.shape[0]):
        for part in range(SCATTER_SHARES):
            for j in range(density.shape[1]):
                density[i, j] = density[i, j] + private[part, i, j]


@ti.kernel
def dtw(a: Matrix, b: Matrix, distances: Vector, costs: Matrix):
    ti.loop_config(block_dim=16)
    for pair in range(a.shape[0]):
        for j in range(a.shape[1]):
            costs[pair, j] = math.inf
        for i in range(a.shape[1]):
            left, corner = math.inf, math.inf if i > 0 else 0.0
            for j in range(a.shape[1]):
                gap, above = a[pair, i] - b[pair, j], costs[pair, j]
                best = ti.select(above < corner, above, corner)
                left = gap * gap + ti.select(best < left, best, left)
                costs[pair, j], corner = left, above
        distances[pair] = costs[pair, a.shape[1] - 1]


def bind(launch, fastmath=False):
    _initialise(fastmath)
    kernel, arguments = globals()[launch.name], launch.arguments
    match launch.name:
        case "histogram":
            arguments += (np.empty((HISTOGRAM_SHARES, BINS), np.int32),)
        case "scatter":
            arguments += (np.empty((SCATTER_SHARES, *arguments[-1].shape), np.float32),)
        case "bitonic":
            arguments += (np.empty((launch.grid[0], BLOCK), np.float32),)
        case "dtw":
            arguments += (np.empty_like(arguments[0]),)

    def run():
        kernel(*arguments)
        ti.sync()

    return run


@functools.cache
def _initialise(fastmath):
    ti.init(arch=ti.cpu, fast_math=fastmath, log_level=ti.WARN)
