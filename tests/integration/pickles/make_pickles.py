"""Made the pickles beside it, under Python 3.11 and with commit ae8999a of gpukern on the path.

`python -c "import runpy; runpy.run_path('make_pickles.py', run_name='__main__')"`, run in this
folder, keeps absolute paths out of them.
"""

import pickle
from pathlib import Path

import numpy as np

import gpukern as gk
from gpukern.compat import cuda

GAINS = np.float32([1, 2, 4])


@gk.func
def amplified(x, i):
    return x * GAINS[i]


@gk.kernel(fastmath="strict", default_float=np.float32)
def kernel(a):
    i = gk.grid(1)
    a[i] = amplified(a[i], i) + 0.5


@gk.vectorize(["float32(float32, float32)"], identity=0, default_float=np.float32)
def ufunc(x, y):
    return max(abs(x), abs(y))


@gk.guvectorize("(n),()->()")
def gufunc(row, gain, out):
    out[0] = gain * (row[0] - row[-1])


@gk.fuse
def fused(x):
    return x - x.mean(axis=1, keepdims=True)


@cuda.jit("int32(int32)", device=True)
def square(x):
    return x * x


@cuda.jit("void(int32[:])")
def numba_kernel(a):
    a[cuda.grid(1)] = square(a[cuda.grid(1)])


@cuda.vectorize(["int64(uint8, uint8)"])
def numba_ufunc(x, y):
    return x * y


def raised(*arguments):
    try:
        kernel.forall(4)(*arguments)
    except (gk.KernelError, gk.CompileError) as error:
        return error


if __name__ == "__main__":
    table = np.arange(6, dtype=np.int16).reshape(2, 3)
    functions = kernel, ufunc, gufunc, fused, numba_kernel, numba_ufunc
    objects = {each.__name__: each for each in functions}
    objects |= {"array": gk.to_device(table, "cpu"), "numba_array": cuda.to_device(table)}
    objects |= {"kernel_error": raised(np.ones(4, np.float32)), "compile_error": raised(1.0)}
    for name, value in objects.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(value))
