"""The workloads as loops for Numba's `parallel=True`.

Numba computes in float64 wherever a Python float or an index meets a float32, so those are cast.
Inner loops count from zero over slices, since an index that may be negative stops the vectoriser.
"""

import math

import numba
import numpy as np
from numba import prange
from numba.extending import register_jitable
from numpy import float32, int32, uint32

from benchmarks.workloads import BINS, BLOCK, RADIUS, SOFTENING, WIDE_TILE

RUNS_AT_ONCE = 64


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


grid_stride = saxpy


def transpose(a, out):
    rows, columns = a.shape
    for band in prange(-(-columns // WIDE_TILE)):
        left = band * WIDE_TILE
        for top in range(0, rows, WIDE_TILE):
            tile = a[top : top + WIDE_TILE, left : left + WIDE_TILE]
            for j in range(tile.shape[1]):
                line = out[left + j, top : top + WIDE_TILE]
                for i in range(tile.shape[0]):
                    line[i] = tile[i, j]


def spmv(starts, columns, values, x, y):
    for row in prange(y.size):
        total = float32(0)
        for k in range(uint32(starts[row]), uint32(starts[row + 1])):
            total += values[k] * x[uint32(columns[k])]
        y[row] = total


def scan(x, out):
    for block in prange(-(-x.size // BLOCK)):
        values, sums = x[block * BLOCK : (block + 1) * BLOCK], out[block * BLOCK :]
        total = float32(0)
        for i in range(values.size):
            total += values[i]
            sums[i] = total


def bitonic(x, out):
    # Runs lie side by side as columns, so that every step of the network is a vector operation.
    for group in prange(-(-x.size // (RUNS_AT_ONCE * BLOCK))):
        start = group * RUNS_AT_ONCE * BLOCK
        values, results = x[start : start + RUNS_AT_ONCE * BLOCK], out[start:]
        keys = np.full((BLOCK, RUNS_AT_ONCE), np.inf, float32)
        for i in range(values.size):
            keys[i % BLOCK, i // BLOCK] = values[i]
        sort_columns(keys)
        for i in range(values.size):
            results[i] = keys[i % BLOCK, i // BLOCK]


@register_jitable
def sort_columns(keys):
    run = 2
    while run <= BLOCK:
        stride = run // 2
        while stride > 0:
            for t in range(BLOCK):
                if not t & stride:
                    low, high = (t + stride, t) if t & run else (t, t + stride)
                    for k in range(keys.shape[1]):
                        p, q = keys[low, k], keys[high, k]
                        keys[low, k], keys[high, k] = (p, q) if p < q else (q, p)
            stride //= 2
        run *= 2


def softmax(x, out):
    for row in prange(x.shape[0]):
        largest, total = float32(-np.inf), float32(0)
        for j in range(x.shape[1]):
            largest = max(largest, x[row, j])
        for j in range(x.shape[1]):
            power = math.exp(x[row, j] - largest)
            out[row, j] = power
            total += power
        scale = float32(1) / total
        for j in range(x.shape[1]):
            out[row, j] *= scale


def convolution(image, weights, out):
    rows, columns = image.shape
    for i in prange(rows):
        totals = np.full(columns, 128, int32)
        padded = np.empty(columns + 2 * RADIUS, np.uint8)
        for di in range(2 * RADIUS + 1):
            line = image[min(max(i + di - RADIUS, 0), rows - 1)]
            for j in range(RADIUS):
                padded[j], padded[-1 - j] = line[0], line[-1]
            for j in range(columns):
                padded[j + RADIUS] = line[j]
            for dj in range(2 * RADIUS + 1):
                weight, shifted = weights[di, dj], padded[dj:]
                for j in range(columns):
                    totals[j] += weight * shifted[j]
        for j in range(columns):
            out[i, j] = totals[j] >> 8


@register_jitable
def survives(above, here, below, left, j, right):
    around = above[left] + above[j] + above[right] + here[left]
    around = np.uint8(around + here[right] + below[left] + below[j] + below[right])
    return (around == 3) | ((around == 2) & (here[j] == 1))


def life(cells, out):
    rows, columns = cells.shape
    for i in prange(rows):
        above, here, below = cells[(i + rows - 1) % rows], cells[i], cells[(i + 1) % rows]
        out[i, 0] = survives(above, here, below, -1, 0, 1)
        for j in range(columns - 2):
            out[i, j + 1] = survives(above, here, below, j, j + 1, j + 2)
        out[i, -1] = survives(above, here, below, -2, -1, 0)


def rgb(image, out):
    for i in prange(image.shape[0]):
        # Flat, so that the distance between pixels is a constant.
        line, result = image[i].ravel(), out[i].ravel()
        for j in range(image.shape[1]):
            r, g, b = int32(line[3 * j]), int32(line[3 * j + 1]), int32(line[3 * j + 2])
            result[3 * j] = (77 * r + 150 * g + 29 * b) >> 8
            result[3 * j + 1] = ((128 * b - 43 * r - 85 * g) >> 8) + 128
            result[3 * j + 2] = ((128 * r - 107 * g - 21 * b) >> 8) + 128


def stencil3d(u, out):
    for i in prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            for k in range(1, u.shape[2] - 1):
                around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                out[i, j, k] = 0.4 * u[i, j, k] + 0.1 * (around + u[i, j, k - 1] + u[i, j, k + 1])


@register_jitable
def uniform(counter):
    x = uint32((counter ^ (counter >> 16)) * 0x7FEB352D)
    x = uint32((x ^ (x >> 15)) * 0x846CA68B)
    return float32(int32((x ^ (x >> 16)) >> 8)) * float32(2.0**-24)


def monte_carlo(seed, draws, hits):
    for i in prange(hits.size):
        first = uint32(seed + 2 * i * draws)
        count = int32(0)
        for draw in range(draws):
            x, y = uniform(uint32(first + 2 * draw)), uniform(uint32(first + 2 * draw + 1))
            count = int32(count + (x * x + y * y < float32(1)))
        hits[i] = count


def scatter(x, y, mass, density):
    threads = numba.get_num_threads()
    rows, columns = density.shape
    private = np.zeros((threads, rows, columns), float32)
    share = -(-x.size // threads)
    for thread in prange(threads):
        mine = private[thread]
        for p in range(thread * share, min((thread + 1) * share, x.size)):
            i, j = uint32(y[p]), uint32(x[p])
            down, across = y[p] - float32(i), x[p] - float32(j)
            lower = mass[p] * down
            upper = mass[p] - lower
            mine[i, j] += upper * (float32(1) - across)
            mine[i, j + 1] += upper * across
            mine[i + 1, j] += lower * (float32(1) - across)
            mine[i + 1, j + 1] += lower * across
    for row in prange(rows):
        for thread in range(threads):
            for column in range(columns):
                density[row, column] += private[thread, row, column]


def dtw(a, b, distances):
    for pair in prange(distances.size):
        costs = np.full(a.shape[1], np.inf, float32)
        for i in range(a.shape[1]):
            left, corner = float32(np.inf), float32(np.inf if i else 0)
            for j in range(a.shape[1]):
                gap, above = a[pair, i] - b[pair, j], costs[j]
                left = gap * gap + min(above, corner, left)
                costs[j], corner = left, above
        distances[pair] = costs[-1]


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
