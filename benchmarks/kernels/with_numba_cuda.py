"""The workloads in numba-cuda, line for line as in with_gpukern.py.

Numba computes in float64 wherever a Python float or an index meets a float32, so those are cast.
It also widens integers to 64 bits, so the hash is cast back.
"""

import math

import numpy as np
from numba import cuda
from numpy import float32, uint32

from benchmarks.workloads import BINS, BLOCK, RADIUS, SERIES, SOFTENING, TILE, WIDE_TILE

# The shape of a shared array cannot be an expression.
PADDED_TILE = WIDE_TILE + 1
PADDED_SERIES = SERIES + 1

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


def grid_stride(a, x, y, out):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = a * x[i] + y[i]


def transpose(a, out):
    tile = cuda.shared.array((WIDE_TILE, PADDED_TILE), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * WIDE_TILE, cuda.blockIdx.y * WIDE_TILE
    rows, columns = a.shape
    for k in range(0, WIDE_TILE, 8):
        if top + ty + k < rows and left + tx < columns:
            tile[ty + k, tx] = a[top + ty + k, left + tx]
    cuda.syncthreads()
    for k in range(0, WIDE_TILE, 8):
        if left + ty + k < columns and top + tx < rows:
            out[left + ty + k, top + tx] = tile[tx, ty + k]


def spmv(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < y.size:
        total = float32(0.0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


def scan(x, out):
    sums = cuda.shared.array(BLOCK, float32)
    t = cuda.threadIdx.x
    i = cuda.grid(1)
    sums[t] = x[i] if i < x.size else float32(0.0)
    cuda.syncthreads()
    offset = 1
    while offset < BLOCK:
        earlier = sums[t - offset] if t >= offset else float32(0.0)
        cuda.syncthreads()
        sums[t] += earlier
        cuda.syncthreads()
        offset *= 2
    if i < x.size:
        out[i] = sums[t]


def bitonic(x, out):
    keys = cuda.shared.array(BLOCK, float32)
    t = cuda.threadIdx.x
    i = cuda.grid(1)
    keys[t] = x[i] if i < x.size else float32(math.inf)
    cuda.syncthreads()
    run = 2
    while run <= BLOCK:
        stride = run // 2
        while stride > 0:
            partner = t ^ stride
            if partner > t:
                mine, theirs = keys[t], keys[partner]
                if (mine > theirs) == ((t & run) == 0):
                    keys[t], keys[partner] = theirs, mine
            cuda.syncthreads()
            stride //= 2
        run *= 2
    if i < x.size:
        out[i] = keys[t]


@cuda.jit(device=True)
def warp_max(value):
    for step in range(5):
        value = max(value, cuda.shfl_xor_sync(0xFFFFFFFF, value, 16 >> step))
    return value


@cuda.jit(device=True)
def warp_sum(value):
    for step in range(5):
        value += cuda.shfl_xor_sync(0xFFFFFFFF, value, 16 >> step)
    return value


def softmax(x, out):
    row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
    rows, columns = x.shape
    if row < rows:
        largest = float32(-math.inf)
        for j in range(lane, columns, 32):
            largest = max(largest, x[row, j])
        largest = warp_max(largest)
        total = float32(0.0)
        for j in range(lane, columns, 32):
            power = math.exp(x[row, j] - largest)
            out[row, j] = power
            total += power
        scale = float32(1.0) / warp_sum(total)
        for j in range(lane, columns, 32):
            out[row, j] *= scale


def convolution(image, weights, out):
    j, i = cuda.grid(2)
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
    j, i = cuda.grid(2)
    rows, columns = cells.shape
    if i < rows and j < columns:
        up, down = (i + rows - 1) % rows, (i + 1) % rows
        left, right = (j + columns - 1) % columns, (j + 1) % columns
        around = np.int32(cells[up, left]) + cells[up, j] + cells[up, right] + cells[i, left]
        around = around + cells[i, right] + cells[down, left] + cells[down, j] + cells[down, right]
        out[i, j] = around == 3 or (around == 2 and cells[i, j] == 1)


def rgb(image, out):
    j, i = cuda.grid(2)
    if i < image.shape[0] and j < image.shape[1]:
        r, g, b = np.int32(image[i, j, 0]), np.int32(image[i, j, 1]), np.int32(image[i, j, 2])
        out[i, j, 0] = (77 * r + 150 * g + 29 * b) >> 8
        out[i, j, 1] = ((128 * b - 43 * r - 85 * g) >> 8) + 128
        out[i, j, 2] = ((128 * r - 107 * g - 21 * b) >> 8) + 128


def stencil3d(u, out):
    k, j, i = cuda.grid(3)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1 and 0 < k < u.shape[2] - 1:
        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
        out[i, j, k] = 0.4 * u[i, j, k] + 0.1 * (around + u[i, j, k - 1] + u[i, j, k + 1])


@cuda.jit(device=True)
def uniform(counter):
    x = uint32((counter ^ (counter >> 16)) * 0x7FEB352D)
    x = uint32((x ^ (x >> 15)) * 0x846CA68B)
    return float32(uint32((x ^ (x >> 16)) >> 8)) * float32(2.0**-24)


def monte_carlo(seed, draws, hits):
    i = cuda.grid(1)
    if i < hits.size:
        counter = uint32(seed + 2 * i * draws)
        count = 0
        for _ in range(draws):
            x, y = uniform(counter), uniform(uint32(counter + 1))
            counter = uint32(counter + 2)
            if x * x + y * y < float32(1.0):
                count += 1
        hits[i] = count


def scatter(x, y, mass, density):
    p = cuda.grid(1)
    if p < x.size:
        i, j = int(y[p]), int(x[p])
        down, across = y[p] - float32(i), x[p] - float32(j)
        lower = mass[p] * down
        upper = mass[p] - lower
        cuda.atomic.add(density, (i, j), upper * (float32(1.0) - across))
        cuda.atomic.add(density, (i, j + 1), upper * across)
        cuda.atomic.add(density, (i + 1, j), lower * (float32(1.0) - across))
        cuda.atomic.add(density, (i + 1, j + 1), lower * across)


def dtw(a, b, distances):
    # The last three antidiagonals of the table. Row i is at i + 1, after a border of infinities.
    costs = cuda.shared.array((3, PADDED_SERIES), float32)
    pair, i = cuda.blockIdx.x, cuda.threadIdx.x
    length = a.shape[1]
    for k in range(3):
        costs[k, i + 1] = float32(math.inf)
        if i == 0:
            costs[k, 0] = float32(math.inf)
    mine = a[pair, i] if i < length else float32(0.0)
    cuda.syncthreads()
    for diagonal in range(2 * length - 1):
        now, last, before = diagonal % 3, (diagonal + 2) % 3, (diagonal + 1) % 3
        j = diagonal - i
        if i < length and 0 <= j < length:
            best = min(costs[last, i], costs[last, i + 1], costs[before, i])
            gap = mine - b[pair, j]
            costs[now, i + 1] = gap * gap + (best if diagonal > 0 else float32(0.0))
        cuda.syncthreads()
    if i == 0:
        distances[pair] = costs[(2 * length - 2) % 3, length]


def bind(launch):
    # Numba launches fastest on its own device arrays, which here share CuPy's memory.
    arguments = [
        cuda.as_cuda_array(value) if hasattr(value, "__cuda_array_interface__") else value
        for value in launch.arguments
    ]
    kernel = cuda.jit(globals()[launch.name])
    grid, block = launch.grid, launch.block
    return lambda: kernel[grid, block](*arguments)
