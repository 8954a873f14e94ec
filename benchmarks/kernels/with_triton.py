"""The workloads as Triton programs, each of which handles a tile.

Triton's own `/`, `sqrt`, `exp` and `dot` are approximate; the exact forms are used, as in the rest.
"""

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

from benchmarks import workloads

BLOCK = tl.constexpr(workloads.BLOCK)
BINS = tl.constexpr(workloads.BINS)
SOFTENING = tl.constexpr(workloads.SOFTENING)


@triton.jit
def saxpy(a, x, y, out, n, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(out + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def normal_cdf(x):
    return 0.5 * (1.0 + tl.erf(x * 0.70710678))


@triton.jit
def black_scholes(price, strike, years, rate, volatility, call, put, n, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    s = tl.load(price + i, i < n, other=1.0)
    k = tl.load(strike + i, i < n, other=1.0)
    t = tl.load(years + i, i < n, other=1.0)
    spread = volatility * tl.sqrt_rn(t)
    d1 = tl.div_rn(tl.log(tl.div_rn(s, k)) + (rate + 0.5 * volatility * volatility) * t, spread)
    discounted = k * libdevice.exp(-rate * t)
    value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    tl.store(call + i, value, i < n)
    tl.store(put + i, value - s + discounted, i < n)


@triton.jit
def mandelbrot(left, top, step, limit, counts, rows, columns, SIZE: tl.constexpr):
    column = tl.program_id(0) * SIZE + tl.arange(0, SIZE)[None, :]
    row = tl.program_id(1) * SIZE + tl.arange(0, SIZE)[:, None]
    cx = left + column * step
    cy = top + row * step
    x = tl.zeros((SIZE, SIZE), tl.float32)
    y = tl.zeros((SIZE, SIZE), tl.float32)
    count = tl.zeros((SIZE, SIZE), tl.int32)
    done = 0
    # A pixel cannot leave the loop alone, so the tile asks every eight steps whether all have.
    while (done < limit) & (tl.max(count) == done):
        for _ in tl.static_range(8):
            count += (x * x + y * y <= 4.0).to(tl.int32)
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
        done += 8
    inside = (row < rows) & (column < columns)
    tl.store(counts + row * columns + column, tl.minimum(count, limit), inside)


@triton.jit
def stencil(u, out, rows, columns, SIZE: tl.constexpr):
    j = tl.program_id(0) * SIZE + tl.arange(0, SIZE)[None, :]
    i = tl.program_id(1) * SIZE + tl.arange(0, SIZE)[:, None]
    inside = (i > 0) & (i < rows - 1) & (j > 0) & (j < columns - 1)
    at = i * columns + j
    total = tl.load(u + at, inside) + tl.load(u + at - columns, inside)
    total += tl.load(u + at + columns, inside)
    total += tl.load(u + at - 1, inside)
    total += tl.load(u + at + 1, inside)
    tl.store(out + at, 0.2 * total, inside)


@triton.jit
def matmul(a, b, c, rows, inner, columns, SIZE: tl.constexpr):
    column = tl.program_id(0) * SIZE + tl.arange(0, SIZE)[None, :]
    row = tl.program_id(1) * SIZE + tl.arange(0, SIZE)[:, None]
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for start in range(0, inner, 16):
        across = start + tl.arange(0, 16)[None, :]
        down = start + tl.arange(0, 16)[:, None]
        tile_a = tl.load(a + row * inner + across, (row < rows) & (across < inner), other=0.0)
        tile_b = tl.load(
            b + down * columns + column, (down < inner) & (column < columns), other=0.0
        )
        total = tl.dot(tile_a, tile_b, total, input_precision="ieee")
    tl.store(c + row * columns + column, total, (row < rows) & (column < columns))


@triton.jit
def reduce(x, sums, n, SIZE: tl.constexpr):
    block = tl.program_id(0) * (SIZE // BLOCK) + tl.arange(0, SIZE // BLOCK)
    i = block[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    tl.store(sums + block, tl.sum(tl.load(x + i, i < n, other=0.0), axis=1), block * BLOCK < n)


@triton.jit
def histogram(data, counts, n, SIZE: tl.constexpr):
    total = tl.zeros((BINS,), tl.int32)
    for start in range(0, SIZE, 2048):
        i = tl.program_id(0) * SIZE + start + tl.arange(0, 2048)
        total += tl.histogram(tl.load(data + i, i < n, other=0).to(tl.int32), BINS, mask=i < n)
    tl.atomic_add(counts + tl.arange(0, BINS), total, sem="relaxed")


@triton.jit
def nbody(x, y, z, mass, ax, ay, az, n, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    xi, yi, zi = tl.load(x + i, i < n), tl.load(y + i, i < n), tl.load(z + i, i < n)
    fx = tl.zeros((SIZE,), tl.float32)
    fy = tl.zeros((SIZE,), tl.float32)
    fz = tl.zeros((SIZE,), tl.float32)
    for j in tl.range(0, n, loop_unroll_factor=4):
        dx, dy, dz = tl.load(x + j) - xi, tl.load(y + j) - yi, tl.load(z + j) - zi
        inverse = tl.div_rn(1.0, tl.sqrt_rn(dx * dx + dy * dy + dz * dz + SOFTENING))
        pull = tl.load(mass + j) * inverse * inverse * inverse
        fx += dx * pull
        fy += dy * pull
        fz += dz * pull
    tl.store(ax + i, fx, i < n)
    tl.store(ay + i, fy, i < n)
    tl.store(az + i, fz, i < n)


# The side of a program's tile, and the warps that share it.
TILES = {
    "saxpy": (1024, 4),
    "black_scholes": (512, 4),
    "mandelbrot": (8, 1),
    "stencil": (32, 8),
    "matmul": (64, 4),
    "reduce": (2048, 4),
    "histogram": (32768, 4),
    "nbody": (128, 4),
}


def bind(launch):
    import torch  # Triton launches on tensors, and finds the GPU through PyTorch.

    arguments = [
        value.item() if isinstance(value, np.generic) else torch.from_dlpack(value)
        for value in launch.arguments
    ]
    arguments += launch.extents
    kernel = globals()[launch.name]
    size, warps = TILES[launch.name]
    extents = (launch.extents[-1], launch.extents[0])[: len(launch.grid)]
    grid = tuple(triton.cdiv(extent, size) for extent in extents)
    return lambda: kernel[grid](*arguments, SIZE=size, num_warps=warps)
