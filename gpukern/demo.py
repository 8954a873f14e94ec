"""`gpukern demo`: four kernels, run on each device, checked against NumPy and timed."""

from __future__ import annotations

import math
import struct
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import gpukern as gk
from gpukern.jit.geometry import launch_within_limit
from gpukern.structs import dataclass

Array = NDArray[Any]

TILE = 16
ITERATIONS = 200
REPEATS = 5


@gk.kernel
def saxpy(a: float, x: Array, y: Array, out: Array) -> None:
    i = gk.grid(1)
    if i < out.size:
        out[i] = a * x[i] + y[i]


@gk.kernel
def matmul(a: Array, b: Array, out: Array) -> None:
    left = gk.shared.array((TILE, TILE), np.float32)
    right = gk.shared.array((TILE, TILE), np.float32)
    column, row = gk.grid(2)
    x, y = gk.threadIdx.x, gk.threadIdx.y
    rows, depth, columns = a.shape[0], a.shape[1], b.shape[1]
    tile = gk.blockDim.x  # TILE, unless the driver allows no block so large
    total = np.float32(0)
    for start in range(0, depth, tile):
        left[y, x] = a[row, start + x] if row < rows and start + x < depth else 0
        right[y, x] = b[start + y, column] if start + y < depth and column < columns else 0
        gk.syncthreads()
        for k in range(tile):
            total += left[y, k] * right[k, x]
        gk.syncthreads()
    if row < rows and column < columns:
        out[row, column] = total


@gk.kernel
def row_norms(a: Array, out: Array) -> None:
    row = a[gk.blockIdx.x]
    partial = np.float32(0)
    for k in range(gk.threadIdx.x, row.size, gk.blockDim.x):
        partial += row[k] * row[k]
    total = gk.block.sum(partial)
    if gk.threadIdx.x == 0:
        out[gk.blockIdx.x] = np.sqrt(total)


# Strict, because near the set's border one fused multiply-add changes the count.
@gk.kernel(fastmath="strict")
def mandelbrot(reals: Array, imaginaries: Array, out: Array) -> None:
    row, column = gk.grid(2)
    real, imaginary = reals[column], imaginaries[row]
    x, y, count = real, imaginary, 0
    while count < ITERATIONS and x * x + y * y <= 4:
        x, y = x * x - y * y + real, 2 * x * y + imaginary
        count += 1
    out[row, column] = count


def mandelbrot_in_numpy(reals: Array, imaginaries: Array) -> Array:
    real, imaginary = (axis.ravel() for axis in np.meshgrid(reals, imaginaries))
    counts = np.zeros(real.size, np.int32)
    x, y, alive = real, imaginary, np.arange(real.size)
    for _ in range(ITERATIONS):
        inside = x * x + y * y <= 4
        x, y, alive = x[inside], y[inside], alive[inside]
        x, y = x * x - y * y + real[alive], 2 * x * y + imaginary[alive]
        counts[alive] += 1
    return counts.reshape(imaginaries.size, reals.size)


@dataclass(frozen=True)
class Problem:
    """A launch that takes `inputs` and then an output, and the same job for NumPy."""

    title: str
    configure: Callable[[int], Callable[..., None]]
    """Gives the launch, for blocks of at most so many threads."""
    in_numpy: Callable[..., Array]
    inputs: tuple[Any, ...]


def problems() -> list[Problem]:
    """The last one's result is the picture."""
    random = np.random.default_rng(0).random
    x, y = random((2, 2**22), np.float32)
    a, b = random((2, 512, 512), np.float32)
    reals = np.linspace(-2.25, 0.95, 960, dtype=np.float32)
    imaginaries = np.linspace(-1.2, 1.2, 720, dtype=np.float32)

    def tiled(threads: int) -> Callable[..., None]:
        tile = math.isqrt(threads)
        tiles = -(-512 // tile)
        return matmul[(tiles, tiles), (tile, tile)]

    return [
        Problem(
            "saxpy, 4M",
            lambda threads: saxpy[x.size // threads, threads],
            lambda a, x, y: a * x + y,
            (2.5, x, y),
        ),
        Problem("matmul, 512", tiled, np.matmul, (a, b)),
        Problem(
            "row norms, 4M",
            lambda threads: row_norms[512, threads],
            lambda rows: np.linalg.norm(rows, axis=1),
            (x.reshape(512, -1),),
        ),
        Problem(
            "Mandelbrot",
            lambda _: mandelbrot.forall((720, 960)),
            mandelbrot_in_numpy,
            (reals, imaginaries),
        ),
    ]


def run(devices: Sequence[gk.Device], picture: Path, console: Console) -> bool:
    """Prints a table for each device and writes the picture. True if every result was right."""
    solved = [(problem, *timed(problem.in_numpy, problem.inputs)) for problem in problems()]
    all_right, counts = True, None
    for device in devices:
        console.print(f"{device.target}:{device.index}  {device.name}", style="bold")
        try:
            right, counts = show(solved, device, console)
        except (gk.DeviceError, MemoryError) as error:
            console.print(f"FAILED: {error}\n", style="bold red", soft_wrap=True)
            right = False
        all_right &= right
    if counts is not None:
        picture.write_bytes(png(colours(counts)))
        console.print(f"The Mandelbrot set is in {picture}", soft_wrap=True)
    return all_right


def show(
    solved: Sequence[tuple[Problem, Array, float]], device: gk.Device, console: Console
) -> tuple[bool, Array]:
    """Prints one device's table. Gives whether every result was right, and the last of them."""
    times = (Column(title, justify="right") for title in ("first launch", "later", "NumPy"))
    table = Table("kernel", *times, "result", box=None)
    all_right = True
    for problem, expected, numpy_seconds in solved:
        result, *seconds = solve(problem, device, expected)
        right = np.allclose(result, expected, rtol=1e-4, atol=0)
        all_right &= right
        verdict = Text("matches NumPy", "green") if right else Text("WRONG", "bold red")
        cells = (f"{1000 * each:.2f} ms" for each in (*seconds, numpy_seconds))
        table.add_row(problem.title, *cells, verdict)
    console.print(table, "")
    return all_right, result


def solve(problem: Problem, device: gk.Device, expected: Array) -> tuple[Array, float, float]:
    """The result, the seconds of the launch that compiles, and those of the best later one."""

    def launch(threads: int) -> None:
        problem.configure(threads)(*inputs, out)
        gk.synchronize()

    with device:
        inputs = [gk.to_device(x) if isinstance(x, np.ndarray) else x for x in problem.inputs]
        out = gk.zeros(expected.shape, expected.dtype)
        most = min(TILE * TILE, device.max_threads_per_block, device.max_block[1] ** 2)
        threads, first = timed(launch_within_limit, (launch, most))
        later = min(timed(launch, (threads,))[1] for _ in range(REPEATS))
        return out.numpy(), first, later


def timed(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def colours(counts: Array) -> Array:
    palette = np.array([(4, 6, 40), (30, 100, 200), (240, 250, 255), (255, 170, 0), (90, 10, 0)])
    level = np.log1p(counts) / np.log1p(ITERATIONS)
    stops = np.linspace(0.15, 1, len(palette))
    image = np.stack([np.interp(level, stops, channel) for channel in palette.T], axis=-1)
    return np.where(counts[..., None] < ITERATIONS, image, 0).astype(np.uint8)


def png(image: Array) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, _ = image.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # 8-bit RGB
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )
