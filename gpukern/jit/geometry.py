"""The grid and block of a launch: read from `kern[...]`, or worked out for a `forall`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from gpukern.core import versions
from gpukern.core.subset import LARGEST
from gpukern.errors import Triple
from gpukern.jit.devices import label
from gpukern.runtime.device import BlockLimitError, Device
from gpukern.signature import Word

_MAX_THREADS = 1024

# The blocks of a `forall`: the least last extent that takes each, and its x and y. Few shapes mean
# few compiles. The CPU has small blocks for small shapes, so that every core gets some.
_GPU_LINES = ((0, 256, 1),)
_GPU_TILES = ((2048, 256, 1), (17, 32, 8), (2, 8, 32), (0, 1, 256))
_HOST_LINES = ((2**16, 1024, 1), (0, 64, 1))
_HOST_TILES = ((2048, 256, 4), (33, 64, 8), (2, 16, 16), (0, 1, 256))


class Geometry(NamedTuple):
    grid: Triple
    block: Triple
    shared_bytes: int = 0
    shape: tuple[int, ...] | None = None
    """That of a `forall`."""

    def header(self) -> list[int]:
        """The words of a frame that come before the arguments."""
        return [*self.grid, *self.block, self.shared_bytes, 0, 0, *(self.shape or ())]


class Tiling(NamedTuple):
    """The block of each `forall` whose last extent is from `least` to `most`."""

    block: Triple
    least: int
    most: int


def read_configuration(configuration: Any) -> tuple[Geometry, object]:
    """The geometry and the stream in `kern[grid, block, stream, shared_bytes]`."""
    if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
        raise TypeError(
            "a launch is kern[grid, block] or kern[grid, block, stream, shared_bytes], "
            f"not kern[{configuration!r}]"
        )
    grid, block, stream, shared_bytes = (*configuration, None, 0)[:4]
    if len(configuration) < 4:
        shared_bytes = 0
    shared_bytes = _count("shared_bytes", shared_bytes)
    return Geometry(read_triple("grid", grid), read_block(block), shared_bytes), stream


def read_block(value: object) -> Triple:
    block = read_triple("block", value)
    if 0 in block:
        raise ValueError(f"block must have at least one thread along each axis, not {value!r}")
    return block


def read_portable_block(value: object) -> Triple:
    """A block for code that is compiled with no device, whose limit would otherwise apply."""
    block = read_block(value)
    if (threads := math.prod(block)) > _MAX_THREADS:
        raise ValueError(f"block {value} has {threads} threads, and the limit is {_MAX_THREADS}")
    return block


def read_triple(name: str, value: object) -> Triple:
    """One to three sizes, padded with ones."""
    sizes = read_shape(name, value)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{name} must have one to three dimensions, not {len(sizes)}: {value!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def read_shape(name: str, value: object) -> tuple[int, ...]:
    sizes = value if isinstance(value, tuple | list) else (value,)
    return tuple(_count(name, size) for size in sizes)


def check_limits(geometry: Geometry, device: Device) -> None:
    """Raises `ValueError` if the grid or the block is too large for a device."""
    block, grid = geometry.block, geometry.grid
    if (threads := math.prod(block)) > device.max_threads_per_block:
        raise ValueError(
            f"block {block} has {threads} threads, and the limit on {label(device)} is "
            f"{device.max_threads_per_block}"
        )
    grids = largest_grid(device, block)
    for name, sizes, limits in ("block", block, device.max_block), ("grid", grid, grids):
        if any(map(operator.gt, sizes, limits)):
            remedy = "; kern.forall(shape) has none" if name == "grid" else ""
            raise ValueError(
                f"{name} {sizes} is beyond the limit of {tuple(limits)} on {label(device)}{remedy}"
            )
    if math.prod(grid) * threads > LARGEST:
        raise ValueError(f"grid {grid} and block {block} make more threads than the limit of 2**63")


def largest_grid(device: Device, block: Triple) -> Triple:
    """The most blocks of a shape that fit along each axis."""
    threads = device.max_threads_per_axis
    (gx, gy, gz), (x, y, z) = device.max_grid, block
    return min(gx, threads // x), min(gy, threads // y), min(gz, threads // z)


def lay_out_forall(
    shape: tuple[int, ...], device: Device, threads: int = _MAX_THREADS
) -> tuple[Geometry, Tiling]:
    """The grid and block of a `forall`, for a kernel that allows a block so many threads."""
    threads = min(threads, device.max_threads_per_block, *device.max_block[:2])
    tiling = choose_tiling(shape, device.is_host, threads)
    return cover(shape, tiling.block, largest_grid(device, tiling.block)[0]), tiling


def launch_within_limit(launch: Callable[[int], object], threads: int) -> int:
    """Calls `launch` with so many threads a block, or fewer if the kernel's driver refuses them.

    It gives the number that was used, which is a power of two.
    """
    while True:
        threads = 1 << threads.bit_length() - 1
        try:
            launch(threads)
        except BlockLimitError as error:
            if not 0 < error.limit < threads:
                raise
            threads = error.limit
        else:
            return threads


def choose_tiling(shape: tuple[int, ...], is_host: bool, threads: int = _MAX_THREADS) -> Tiling:
    """The block for a shape, on a device that allows a block so many threads."""
    if not shape:
        raise ValueError("the shape of a forall must have at least one dimension")
    lines, tiles = (_HOST_LINES, _HOST_TILES) if is_host else (_GPU_LINES, _GPU_TILES)
    most = LARGEST
    for least, x, y in lines if len(shape) == 1 else tiles:
        if shape[-1] >= least:
            width = min(x, threads)
            return Tiling((width, min(y, threads // width), 1), least, most)
        most = least - 1
    raise AssertionError("the last row takes any extent")


def cover(shape: tuple[int, ...], block: Triple, widest_grid: int) -> Geometry:
    """A grid with a block for each tile of a shape."""
    frame = Geometry(block, block, 0, shape).header()
    versions.cover(frame, len(shape), block[0], block[1], 1, widest_grid)
    return Geometry((frame[Word.GRID], frame[Word.GRID + 1], 1), block, 0, shape)


def _count(name: str, value: Any) -> int:
    """A user's value as an integer from 0 to `LARGEST`. `name` is for the error."""
    try:
        count = operator.index(value)
    except TypeError:
        remedy = "; divide with //" if isinstance(value, float) else ""
        raise TypeError(f"{name} must be made of integers, not {value!r}{remedy}") from None
    if count < 0:
        raise ValueError(f"{name} must not be negative, and is {count}")
    if count > LARGEST:
        raise ValueError(f"{name} is {count}, beyond the limit of 2**63")
    return count
