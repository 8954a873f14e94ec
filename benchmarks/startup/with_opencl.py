"""A process's first saxpy in OpenCL C, on the platform that its argument names."""

import sys
import time

import numpy as np
import pyopencl as cl

SOURCE = """
__kernel void saxpy(float a, __global float* x, __global float* y, __global float* out, int n) {
    int i = get_global_id(0);
    if (i < n)
        out[i] = a * x[i] + y[i];
}
"""

try:
    platform = next(platform for platform in cl.get_platforms() if platform.name == sys.argv[1])
except (StopIteration, cl.LogicError):
    sys.exit(f"no OpenCL platform {sys.argv[1]!r}")
context = cl.Context(platform.get_devices(cl.device_type.CPU))
queue = cl.CommandQueue(context)
saxpy = cl.Program(context, SOURCE).build().saxpy

x, y = np.arange(1024, dtype=np.float32), np.ones(1024, np.float32)
out = np.zeros_like(x)
buffers = [cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=array) for array in (x, y, out)]
saxpy(queue, (1024,), (256,), np.float32(2), *buffers, np.int32(1024)).wait()
assert (out == 2 * x + y).all()
print(time.time())
