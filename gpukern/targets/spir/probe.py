"""Finds out where a device falls short of what gpukern promises, by running a small kernel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.drivers.opencl.device import OpenCLDevice
from gpukern.drivers.opencl.library import calling
from gpukern.ir import reference
from gpukern.targets.spir.names import type_name
from gpukern.types import FLOAT64, Scalar

SHORTFALLS = {
    "flush-float32": "flushes float32 subnormals to zero",
    "flush-float64": "flushes float64 subnormals to zero",
    "rough-float32": "does not round float32 division and square root correctly",
    "rough-float64": "does not round float64 division and square root correctly",
    "short-loops": "ends a thread's loops early if they go round some 65,000 times",
}
"""The findings that no code makes up for. The others, `no-fma32` and `no-fma64`, are flags."""

_SAMPLES = 128
_KERNEL = """
__kernel void probe_{type}(__global {type} (*rows)[4])
{{
  __global {type} *row = rows[get_global_id(0)];
  {type} x = row[0], y = row[1], z = row[2];
  row[0] = x * y;
  row[1] = fma(x, y, z);
  row[2] = x / y;
  row[3] = sqrt(x);
}}
"""
_ROUNDS = 70_000
_LOOP = """
__kernel void probe_loop(__global float *count)
{
  float done = 0;
  while (done < *count) done += 1;
  *count = done;
}
"""


def probe(device: OpenCLDevice, floats: list[Scalar], options: str) -> frozenset[str]:
    source = "".join(_KERNEL.format(type=type_name(scalar)) for scalar in floats) + _LOOP
    if FLOAT64 in floats:
        source = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" + source
    with calling(f"trying the arithmetic of {device.name}") as cl:
        program = device.compile(source, options, cache=True)
        commands = cl.CommandQueue(device.context, device.hardware)

        def run(name: str, rows: NDArray[Any]) -> NDArray[Any]:
            memory = cl.Buffer(device.context, cl.mem_flags.COPY_HOST_PTR, 0, rows)
            kernel, results = cl.Kernel(program, f"probe_{name}"), np.empty_like(rows)
            kernel.set_arg(0, memory)
            cl.enqueue_nd_range_kernel(commands, kernel, (len(rows),), None)
            cl.enqueue_copy(commands, results, memory).wait()
            return results

        findings = set()
        for scalar in floats:
            operands = _operands(scalar)
            findings |= set(_judge(scalar, operands, run(type_name(scalar), operands)))
        if run("loop", np.array([_ROUNDS], np.float32))[0] != _ROUNDS:
            findings.add("short-loops")
    return frozenset(findings)


def _operands(scalar: Scalar) -> NDArray[Any]:
    """Rows whose `fma` is the rounding error of the product. The first two have subnormals."""
    rows = np.sqrt(np.arange(2, 2 + 4 * _SAMPLES)).reshape(-1, 4).astype(scalar.dtype)
    rows[:, 2] = -rows[:, 0] * rows[:, 1]
    tiny = np.finfo(scalar.dtype).smallest_normal
    rows[:2, :3] = (tiny, 0.5, 0), (tiny / 2, 4, 0)
    return rows


def _judge(scalar: Scalar, operands: NDArray[Any], results: NDArray[Any]) -> Iterator[str]:
    x, y, z, _ = operands.T
    with np.errstate(all="ignore"):
        expected = np.array([x * y, reference.fma(x, y, z), x / y, np.sqrt(x)])
    wrong = expected != results.T
    if flushes := wrong[0, :2].any():
        yield f"flush-{scalar}"
    if wrong[1, 2 if flushes else 0 :].any():
        yield f"no-fma{scalar.bits}"
    if wrong[2:, 2:].any():
        yield f"rough-{scalar}"
