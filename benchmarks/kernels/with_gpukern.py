"""The workloads as a CUDA programmer writes them in gpukern, the same source for every target."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gpukern as gk
from benchmarks.workloads import BINS, BLOCK, RADIUS, SERIES, SOFTENING, TILE, WIDE_TILE, Launch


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


def grid_stride(a, x, y, out):
    for i in range(gk.grid(1), out.size, gk.gridsize(1)):
        out[i] = a * x[i] + y[i]


def transpose(a, out):
    tile = gk.shared.array((WIDE_TILE, WIDE_TILE + 1), np.float32)
    tx, ty = gk.threadIdx.x, gk.threadIdx.y
    left, top = gk.blockIdx.x * WIDE_TILE, gk.blockIdx.y * WIDE_TILE
    rows, columns = a.shape
    for k in range(0, WIDE_TILE, 8):
        if top + ty + k < rows and left + tx < columns:
            tile[ty + k, tx] = a[top + ty + k, left + tx]
    gk.syncthreads()
    for k in range(0, WIDE_TILE, 8):
        if left + ty + k < columns and top + tx < rows:
            out[left + ty + k, top + tx] = tile[tx, ty + k]


def spmv(starts, columns, values, x, y):
    row = gk.grid(1)
    if row < y.size:
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


def scan(x, out):
    sums = gk.shared.array(BLOCK, np.float32)
    t = gk.threadIdx.x
    i = gk.grid(1)
    sums[t] = x[i] if i < x.size else 0.0
    gk.syncthreads()
    offset = 1
    while offset < BLOCK:
        earlier = sums[t - offset] if t >= offset else 0.0
        gk.syncthreads()
        sums[t] += earlier
        gk.syncthreads()
        offset *= 2
    if i < x.size:
        out[i] = sums[t]


def bitonic(x, out):
    keys = gk.shared.array(BLOCK, np.float32)
    t = gk.threadIdx.x
    i = gk.grid(1)
    keys[t] = x[i] if i < x.size else math.inf
    gk.syncthreads()
    run = 2
    while run <= BLOCK:
        stride = run // 2
        while stride > 0:
            partner = t ^ stride
            if partner > t:
                mine, theirs = keys[t], keys[partner]
                if (mine > theirs) == ((t & run) == 0):
                    keys[t], keys[partner] = theirs, mine
            gk.syncthreads()
            stride //= 2
        run *= 2
    if i < x.size:
        out[i] = keys[t]


def softmax(x, out):
    row, lane = gk.grid(1) // 32, gk.threadIdx.x % 32
    rows, columns = x.shape
    if row < rows:
        largest = -math.inf
        for j in range(lane, columns, 32):
            largest = max(largest, x[row, j])
        largest = gk.warp.max(largest)
        total = 0.0
        for j in range(lane, columns, 32):
            power = math.exp(x[row, j] - largest)
            out[row, j] = power
            total += power
        scale = 1.0 / gk.warp.sum(total)
        for j in range(lane, columns, 32):
            out[row, j] *= scale


def convolution(image, weights, out):
    j, i = gk.grid(2)
    rows, columns = image.shape
    if i < rows and j < columns:
        total = 0
        for di in range(2 * RADIUS + 1):
            for dj in range(2 * RADIUS + 1):
                row = min(max(i + di - RADIUS, 0), rows - 1)
                column = min(max(j + dj - RADIUS, 0), columns - 1)
                total += weights[di, dj] * image[row, column]
        out[i, j] = (total + 128) >> 8


def life(cells, out):
    j, i = gk.grid(2)
    rows, columns = cells.shape
    if i < rows and j < columns:
        up, down = (i + rows - 1) % rows, (i + 1) % rows
        left, right = (j + columns - 1) % columns, (j + 1) % columns
        around = np.int32(cells[up, left]) + cells[up, j] + cells[up, right] + cells[i, left]
        around = around + cells[i, right] + cells[down, left] + cells[down, j] + cells[down, right]
        out[i, j] = around == 3 or (around == 2 and cells[i, j] == 1)


def rgb(image, out):
    j, i = gk.grid(2)
    if i < image.shape[0] and j < image.shape[1]:
        r, g, b = np.int32(image[i, j, 0]), np.int32(image[i, j, 1]), np.int32(image[i, j, 2])
        out[i, j, 0] = (77 * r + 150 * g + 29 * b) >> 8
        out[i, j, 1] = ((128 * b - 43 * r - 85 * g) >> 8) + 128
        out[i, j, 2] = ((128 * r - 107 * g - 21 * b) >> 8) + 128


def stencil3d(u, out):
    k, j, i = gk.grid(3)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1 and 0 < k < u.shape[2] - 1:
        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
        out[i, j, k] = 0.4 * u[i, j, k] + 0.1 * (around + u[i, j, k - 1] + u[i, j, k + 1])


def uniform(counter):
    x = (counter ^ (counter >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return np.float32((x ^ (x >> 16)) >> 8) * 2.0**-24


def monte_carlo(seed, draws, hits):
    i = gk.grid(1)
    if i < hits.size:
        counter = seed + np.uint32(2 * i * draws)
        count = 0
        for _ in range(draws):
            x, y = uniform(counter), uniform(counter + 1)
            counter += 2
            if x * x + y * y < 1.0:
                count += 1
        hits[i] = count


def scatter(x, y, mass, density):
    p = gk.grid(1)
    if p < x.size:
        i, j = int(y[p]), int(x[p])
        down, across = y[p] - i, x[p] - j
        lower = mass[p] * down
        upper = mass[p] - lower
        gk.atomic.add(density, (i, j), upper * (1.0 - across))
        gk.atomic.add(density, (i, j + 1), upper * across)
        gk.atomic.add(density, (i + 1, j), lower * (1.0 - across))
        gk.atomic.add(density, (i + 1, j + 1), lower * across)


def dtw(a, b, distances):
    # The last three antidiagonals of the table. Row i is at i + 1, after a border of infinities.
    costs = gk.shared.array((3, SERIES + 1), np.float32)
    pair, i = gk.blockIdx.x, gk.threadIdx.x
    length = a.shape[1]
    for k in range(3):
        costs[k, i + 1] = math.inf
        if i == 0:
            costs[k, 0] = math.inf
    mine = a[pair, i] if i < length else 0.0
    gk.syncthreads()
    for diagonal in range(2 * length - 1):
        now, last, before = diagonal % 3, (diagonal + 2) % 3, (diagonal + 1) % 3
        j = diagonal - i
        if i < length and 0 <= j < length:
            best = min(costs[last, i], costs[last, i + 1], costs[before, i])
            gap = mine - b[pair, j]
            costs[now, i + 1] = gap * gap + (best if diagonal > 0 else 0.0)
        gk.syncthreads()
    if i == 0:
        distances[pair] = costs[(2 * length - 2) % 3, length]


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
