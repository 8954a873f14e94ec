"""Launches the kernels of cuda.cu through CuPy's `RawKernel`.

CuPy always compiles with subnormals flushed to zero, which can only make these kernels faster.
"""

from pathlib import Path

import cupy
import numpy as np

from benchmarks.kernels import C_DEFINES

SOURCE = Path(__file__).with_name("cuda.cu").read_text()


def bind(launch):
    kernel = cupy.RawKernel(SOURCE, launch.name, options=C_DEFINES)
    grid, block = launch.grid, launch.block
    arguments = (*launch.arguments, *map(np.int32, launch.extents))
    return lambda: kernel(grid, block, arguments)
