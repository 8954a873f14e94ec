"""The workloads and their sizes. Each has inputs, a launch shape and a NumPy reference."""

from typing import Literal, NamedTuple

import numpy as np

from benchmarks.workloads import cooperative, first_eight, irregular, lattices
from benchmarks.workloads.case import BLOCK, Array, Case, Launch, WrongResultError
from benchmarks.workloads.cooperative import SERIES, WIDE_TILE
from benchmarks.workloads.first_eight import BINS, SOFTENING, TILE
from benchmarks.workloads.lattices import RADIUS

__all__ = [
    "BINS", "BLOCK", "FIRST_EIGHT", "NAMES", "RADIUS", "SERIES", "SOFTENING", "STREAMING", "TILE",
    "WIDE_TILE", "Array", "Case", "Launch", "Scale", "Size", "WrongResultError", "build", "size_of",
]  # fmt: skip

Scale = Literal["simulator", "quick", "usual", "odd", "tenfold", "gpu"]
Size = int | tuple[int, int]
"""The length of the vectors, the side of the squares or cubes, or the shape of the matrices."""


class _Sizes(NamedTuple):
    quick: Size
    """Small. Like `odd`, it fills no last block, and so exercises every guard."""
    usual: Size
    odd: Size
    tenfold: Size
    """About ten times the work of `usual`."""
    gpu: Size
    simulator: Size = 1024


_LONG = _Sizes(50_001, 2**24, 2**24 - 77, 10 * 2**24, 2**26)
_SIZES = {
    first_eight.saxpy: _LONG,
    first_eight.black_scholes: _Sizes(20_001, 2**22, 2**22 - 77, 10 * 2**22, 2**24),
    first_eight.mandelbrot: _Sizes(100, 1024, 1021, 3232, 2048),
    first_eight.stencil: _Sizes(203, 2048, 2039, 6464, 8192),
    first_eight.matmul: _Sizes(70, 512, 509, 1104, 2048, simulator=32),
    first_eight.reduce: _LONG,
    first_eight.histogram: _LONG._replace(gpu=2**27),
    first_eight.nbody: _Sizes(300, 4096, 4093, 13_056, 2**17),
    irregular.grid_stride: _LONG,
    cooperative.transpose: _Sizes(203, 3072, 3067, 9728, 8192),
    irregular.spmv: _Sizes(3001, 2**19, 2**19 - 77, 10 * 2**19, 2**21),
    cooperative.scan: _Sizes(20_001, 2**23, 2**23 - 77, 10 * 2**23, 2**25),
    cooperative.bitonic: _Sizes(5001, 2**19, 2**19 - 77, 10 * 2**19, 2**24),
    cooperative.softmax: _Sizes(
        (37, 203), (4096, 1024), (4093, 1021), (40_960, 1024), (2**15, 1024)
    ),
    lattices.convolution: _Sizes(101, 2048, 2039, 6464, 8192),
    lattices.life: _Sizes(203, 4096, 4093, 12_960, 8192),
    lattices.rgb: _Sizes(101, 3072, 3067, 9728, 8192),
    lattices.stencil3d: _Sizes(37, 192, 191, 416, 320),
    irregular.monte_carlo: _Sizes(1001, 2**16, 2**16 - 77, 10 * 2**16, 2**21),
    irregular.scatter: _Sizes(5001, 2**19, 2**19 - 77, 10 * 2**19, 2**24),
    cooperative.dtw: _Sizes((9, 45), (512, 128), (509, 121), (5120, 128), (2**15, 128)),
}
_BUILDERS = {builder.__name__: builder for builder in _SIZES}

NAMES = tuple(_BUILDERS)
FIRST_EIGHT = NAMES[:8]
STREAMING = ("saxpy", "stencil", "reduce", "grid_stride", "transpose", "scan", "rgb", "stencil3d")
"""Those that go through their arrays once, with little arithmetic and no data-dependent address."""


def size_of(name: str, scale: Scale) -> Size:
    return getattr(_SIZES[_BUILDERS[name]], scale)


def build(name: str, size: Size) -> Case:
    """The workload `name` on random inputs that are the same in every run."""
    return _BUILDERS[name](size, np.random.default_rng(0))
