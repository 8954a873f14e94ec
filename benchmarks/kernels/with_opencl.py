"""Launches the kernels of opencl.cl through PyOpenCL, on the host's own arrays."""

import functools
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl

from benchmarks.kernels import C_DEFINES
from benchmarks.opencl_runtimes import cpu_device

SOURCE = Path(__file__).with_name("opencl.cl").read_text()


def bind(launch, runtime, fastmath=False):
    context, queue, program = _build(runtime, fastmath)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    arguments = [
        cl.Buffer(context, flags, hostbuf=value) if isinstance(value, np.ndarray) else value
        for value in (*launch.arguments, *map(np.int32, launch.extents))
    ]
    kernel = cl.Kernel(program, launch.name)
    # Otherwise PyOpenCL finds out each argument's kind at every launch, which is slow.
    kernel.set_scalar_arg_dtypes([getattr(value, "dtype", None) for value in arguments])
    threads = tuple(blocks * side for blocks, side in zip(launch.grid, launch.block, strict=True))
    return lambda: kernel(queue, threads, launch.block, *arguments).wait()


@functools.cache
def _build(runtime, fastmath):
    context = cl.Context([cpu_device(runtime)])
    options = [*C_DEFINES, "-cl-fast-relaxed-math"] if fastmath else [*C_DEFINES]
    # Intel's compiler writes remarks to the log of a build that succeeds.
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program = cl.Program(context, SOURCE).build(options)
    return context, cl.CommandQueue(context), program
