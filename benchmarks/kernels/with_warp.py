"""The workloads as Warp kernels on its CPU device, which runs a launch on one core."""

import numpy as np
import warp as wp

from benchmarks.workloads import BLOCK, SOFTENING

wp.set_module_options({"enable_backward": False})

Vector = wp.array(dtype=float)
Matrix = wp.array2d(dtype=float)

MATMUL_TILE = 32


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
    if kernel is stencil:
        shape = shape[0]
    elif kernel is histogram:
        shape = arguments[0].shape
    return lambda: wp.launch(kernel, shape, arguments, device="cpu")
