"""The workloads as Warp kernels on its CPU device, which runs a launch on one core."""

import numpy as np
import warp as wp

from benchmarks.workloads import BLOCK, RADIUS, SERIES, SOFTENING, WIDE_TILE

wp.set_module_options({"enable_backward": False})

Vector = wp.array(dtype=float)
Matrix = wp.array2d(dtype=float)
Integers = wp.array(dtype=int)
Image = wp.array2d(dtype=wp.uint8)
Pixels = wp.array3d(dtype=wp.uint8)
Volume = wp.array3d(dtype=wp.float64)
Keys = wp.types.vector(BLOCK, float)
Costs = wp.types.vector(SERIES, float)

MATMUL_TILE = 32
STAGES = BLOCK.bit_length() - 1


@wp.kernel
def saxpy(a: float, x: Vector, y: Vector, out: Vector):
    i = wp.tid()
    out[i] = a * x[i] + y[i]


@wp.func
def normal_cdf(x: float):
    return 0.5 * (1.0 + wp.erf(x * 0.70710678))


@wp.kernel
def black_scholes(
    price: Vector,
    strike: Vector,
    years: Vector,
    rate: float,
    volatility: float,
    call: Vector,
    put: Vector,
):
    i = wp.tid()
    s, k, t = price[i], strike[i], years[i]
    spread = volatility * wp.sqrt(t)
    d1 = (wp.log(s / k) + (rate + 0.5 * volatility * volatility) * t) / spread
    discounted = k * wp.exp(-rate * t)
    value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    call[i] = value
    put[i] = value - s + discounted


@wp.kernel
def mandelbrot(left: float, top: float, step: float, limit: int, counts: wp.array2d(dtype=int)):
    row, column = wp.tid()
    cx = left + float(column) * step
    cy = top + float(row) * step
    x = wp.float32(0.0)
    y = wp.float32(0.0)
    count = wp.int32(0)
    while count < limit and x * x + y * y <= 4.0:
        next_x = x * x - y * y + cx
        y = 2.0 * x * y + cy
        x = next_x
        count += 1
    counts[row, column] = count


@wp.kernel
def stencil(u: Matrix, out: Matrix):
    i = wp.tid()
    if i > 0 and i < u.shape[0] - 1:
        for j in range(1, u.shape[1] - 1):
            out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@wp.kernel
def matmul(a: Matrix, b: Matrix, c: Matrix):
    i, j = wp.tid()
    row, column = i * MATMUL_TILE, j * MATMUL_TILE
    total = wp.tile_zeros(shape=(MATMUL_TILE, MATMUL_TILE), dtype=float)
    for start in range(0, a.shape[1], MATMUL_TILE):
        tile_a = wp.tile_load(a, shape=(MATMUL_TILE, MATMUL_TILE), offset=(row, start))
        tile_b = wp.tile_load(b, shape=(MATMUL_TILE, MATMUL_TILE), offset=(start, column))
        wp.tile_matmul(tile_a, tile_b, total)
    wp.tile_store(c, total, offset=(row, column))


@wp.kernel
def reduce(x: Vector, sums: Vector):
    block = wp.tid()
    total = wp.float32(0.0)
    for i in range(block * BLOCK, wp.min((block + 1) * BLOCK, x.shape[0])):
        total += x[i]
    sums[block] = total


@wp.kernel
def histogram(data: wp.array(dtype=wp.uint8), counts: wp.array(dtype=int)):
    wp.atomic_add(counts, int(data[wp.tid()]), 1)


@wp.kernel
def nbody(x: Vector, y: Vector, z: Vector, mass: Vector, ax: Vector, ay: Vector, az: Vector):
    i = wp.tid()
    here = wp.vec3(x[i], y[i], z[i])
    force = wp.vec3()
    for j in range(x.shape[0]):
        offset = wp.vec3(x[j], y[j], z[j]) - here
        inverse = 1.0 / wp.sqrt(wp.dot(offset, offset) + SOFTENING)
        force += offset * (mass[j] * inverse * inverse * inverse)
    ax[i] = force.x
    ay[i] = force.y
    az[i] = force.z


grid_stride = saxpy


@wp.kernel
def transpose(a: Matrix, out: Matrix):
    band, tile = wp.tid()
    for j in range(band * WIDE_TILE, wp.min((band + 1) * WIDE_TILE, a.shape[1])):
        for i in range(tile * WIDE_TILE, wp.min((tile + 1) * WIDE_TILE, a.shape[0])):
            out[j, i] = a[i, j]


@wp.kernel
def spmv(starts: Integers, columns: Integers, values: Vector, x: Vector, y: Vector):
    row = wp.tid()
    total = wp.float32(0.0)
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    y[row] = total


@wp.kernel
def scan(x: Vector, out: Vector):
    block = wp.tid()
    total = wp.float32(0.0)
    for i in range(block * BLOCK, wp.min((block + 1) * BLOCK, x.shape[0])):
        total += x[i]
        out[i] = total


@wp.kernel
def bitonic(x: Vector, out: Vector):
    start = wp.tid() * BLOCK
    count = wp.min(BLOCK, x.shape[0] - start)
    keys = Keys(wp.inf)
    for t in range(count):
        keys[t] = x[start + t]
    for stage in range(STAGES):
        for step in range(stage, -1, -1):
            for pair in range(BLOCK // 2):
                low = pair + ((pair >> step) << step)
                high = low + (1 << step)
                p, q = keys[low], keys[high]
                swap = (p > q) == ((low & (2 << stage)) == 0)
                keys[low] = wp.where(swap, q, p)
                keys[high] = wp.where(swap, p, q)
    for t in range(count):
        out[start + t] = keys[t]


@wp.kernel
def softmax(x: Matrix, out: Matrix):
    row = wp.tid()
    largest = wp.float32(-wp.inf)
    total = wp.float32(0.0)
    for j in range(x.shape[1]):
        largest = wp.max(largest, x[row, j])
    for j in range(x.shape[1]):
        power = wp.exp(x[row, j] - largest)
        out[row, j] = power
        total += power
    scale = 1.0 / total
    for j in range(x.shape[1]):
        out[row, j] = out[row, j] * scale


@wp.kernel
def convolution(image: Image, weights: wp.array2d(dtype=int), out: Image):
    i = wp.tid()
    for j in range(image.shape[1]):
        total = wp.int32(128)
        for di in range(wp.static(2 * RADIUS + 1)):
            row = wp.clamp(i + di - RADIUS, 0, image.shape[0] - 1)
            for dj in range(wp.static(2 * RADIUS + 1)):
                column = wp.clamp(j + dj - RADIUS, 0, image.shape[1] - 1)
                total += weights[di, dj] * int(image[row, column])
        out[i, j] = wp.uint8(total >> 8)


@wp.kernel
def life(cells: Image, out: Image):
    i = wp.tid()
    rows, columns = cells.shape[0], cells.shape[1]
    up, down = (i + rows - 1) % rows, (i + 1) % rows
    for j in range(columns):
        left, right = wp.where(j > 0, j - 1, columns - 1), wp.where(j < columns - 1, j + 1, 0)
        around = cells[up, left] + cells[up, j] + cells[up, right] + cells[i, left]
        around += cells[i, right] + cells[down, left] + cells[down, j] + cells[down, right]
        # `or` would branch, on random data.
        out[i, j] = wp.uint8(wp.where(int(around | cells[i, j]) == 3, 1, 0))


@wp.kernel
def rgb(image: Pixels, out: Pixels):
    i = wp.tid()
    for j in range(image.shape[1]):
        r, g, b = int(image[i, j, 0]), int(image[i, j, 1]), int(image[i, j, 2])
        out[i, j, 0] = wp.uint8((77 * r + 150 * g + 29 * b) >> 8)
        out[i, j, 1] = wp.uint8(((128 * b - 43 * r - 85 * g) >> 8) + 128)
        out[i, j, 2] = wp.uint8(((128 * r - 107 * g - 21 * b) >> 8) + 128)


@wp.kernel
def stencil3d(u: Volume, out: Volume):
    i = wp.tid()
    if i > 0 and i < u.shape[0] - 1:
        for j in range(1, u.shape[1] - 1):
            for k in range(1, u.shape[2] - 1):
                around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                around += u[i, j, k - 1] + u[i, j, k + 1]
                out[i, j, k] = wp.float64(0.4) * u[i, j, k] + wp.float64(0.1) * around


@wp.func
def uniform(counter: wp.uint32):
    x = (counter ^ (counter >> wp.uint32(16))) * wp.uint32(0x7FEB352D)
    x = (x ^ (x >> wp.uint32(15))) * wp.uint32(0x846CA68B)
    return float((x ^ (x >> wp.uint32(16))) >> wp.uint32(8)) * wp.static(2.0**-24)


@wp.kernel
def monte_carlo(seed: wp.uint32, draws: int, hits: Integers):
    i = wp.tid()
    count = wp.int32(0)
    for draw in range(draws):
        counter = seed + wp.uint32(2 * (i * draws + draw))
        x, y = uniform(counter), uniform(counter + wp.uint32(1))
        count += wp.where(x * x + y * y < 1.0, 1, 0)
    hits[i] = count


@wp.kernel
def scatter(x: Vector, y: Vector, mass: Vector, density: Matrix):
    p = wp.tid()
    i, j = int(y[p]), int(x[p])
    down, across = y[p] - float(i), x[p] - float(j)
    lower = mass[p] * down
    upper = mass[p] - lower
    wp.atomic_add(density, i, j, upper * (1.0 - across))
    wp.atomic_add(density, i, j + 1, upper * across)
    wp.atomic_add(density, i + 1, j, lower * (1.0 - across))
    wp.atomic_add(density, i + 1, j + 1, lower * across)


@wp.kernel
def dtw(a: Matrix, b: Matrix, distances: Vector):
    pair = wp.tid()
    costs = Costs(wp.inf)
    for i in range(a.shape[1]):
        left = wp.float32(wp.inf)
        corner = wp.where(i > 0, wp.inf, 0.0)
        for j in range(a.shape[1]):
            gap, above = a[pair, i] - b[pair, j], costs[j]
            best = wp.where(above < corner, above, corner)
            left = gap * gap + wp.where(best < left, best, left)
            costs[j] = left
            corner = above
    distances[pair] = costs[a.shape[1] - 1]


def bind(launch, fastmath=False):
    wp.set_module_options({"fast_math": fastmath})
    kernel = globals()[launch.name]
    arguments = [
        wp.array(value, device="cpu", copy=False) if isinstance(value, np.ndarray) else value.item()
        for value in launch.arguments
    ]
    shape = arguments[-1].shape
    if kernel is matmul:
        tiles = [-(-extent // MATMUL_TILE) for extent in shape]
        return lambda: wp.launch_tiled(
            kernel, dim=tiles, inputs=arguments, block_dim=1, device="cpu"
        )
    match launch.name:
        case "histogram" | "scatter":
            shape = arguments[0].shape
        case "transpose" | "scan" | "bitonic":
            shape = launch.grid
        case "stencil" | "softmax" | "convolution" | "life" | "rgb" | "stencil3d":
            shape = shape[0]
    return lambda: wp.launch(kernel, shape, arguments, device="cpu")
