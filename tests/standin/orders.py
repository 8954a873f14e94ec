"""Programs that need a wait between two streams. Each gives what it found and what is right."""

import numpy as np

import gpukern as gk

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


@gk.kernel
def add(x, amount):
    x[gk.grid(1)] += amount


@gk.kernel
def copy(source, target):
    target[gk.grid(1)] = source[gk.grid(1)]


@gk.vectorize
def double(x):
    return x + x


def stream(cupy):
    return cupy.cuda.Stream(non_blocking=True)


def warm_up(cupy):
    """Gives the native launcher its plans, so that it is asked first."""
    x, y = gk.zeros(4, np.int32), gk.zeros(4, np.int32)
    for each in (None, stream(cupy), gk.Stream()):
        for _ in range(3):
            add[1, 4, each](x, 1)
            copy[1, 4, each](x, y)
    gk.synchronize()


def being_written(cupy):
    """An array of zeros, which a delayed kernel makes ones."""
    x = gk.to_device(np.zeros(4, np.int32))
    add[1, 4, stream(cupy)](x, 1)
    return x


def being_read(cupy):
    """An array of ones, and another into which a delayed kernel copies it."""
    x, out = gk.to_device(np.ones(4, np.int32)), gk.empty(4, np.int32)
    copy[1, 4, stream(cupy)](x, out)
    return x, out


def listed(array):
    gk.synchronize()
    return array.numpy().tolist()


@scenario
def download_after_write(cupy):
    return being_written(cupy).numpy().tolist(), [1] * 4


@scenario
def element_of_a_view_after_write(cupy):
    return being_written(cupy)[1:].reshape(3, 1).T[0, 2], 1


@scenario
def read_after_write(cupy):
    x, out = being_written(cupy), gk.empty(4, np.int32)
    copy[1, 4, stream(cupy)](x, out)
    return listed(out), [1] * 4


@scenario
def read_on_a_gpukern_stream_after_write(cupy):
    x, out = being_written(cupy), gk.empty(4, np.int32)
    copy[1, 4, gk.Stream()](x, out)
    return listed(out), [1] * 4


@scenario
def write_after_read(cupy):
    x, out = being_read(cupy)
    add[1, 4, stream(cupy)](x, 1)
    return listed(out), [1] * 4


@scenario
def write_on_the_first_stream_after_a_read_on_a_second(cupy):
    x, out, first = gk.to_device(np.zeros(4, np.int32)), gk.empty(4, np.int32), stream(cupy)
    add[1, 4, first](x, 1)
    first.synchronize()
    copy[1, 4, stream(cupy)](x, out)
    add[1, 4, first](x, 1)
    return listed(out), [1] * 4


@scenario
def write_after_write(cupy):
    x = being_written(cupy)
    with stream(cupy):
        x[:] = gk.to_device(np.full(4, 7, np.int32))
    return listed(x), [7] * 4


@scenario
def upload_after_read(cupy):
    x, out = being_read(cupy)
    x[:] = np.arange(4)
    return listed(out), [1] * 4


@scenario
def fill_after_write(cupy):
    x = being_written(cupy)
    x.fill(7)
    return listed(x), [7] * 4


@scenario
def write_after_a_large_fill(cupy):
    x = gk.zeros(2**18 + 1, np.int32)
    add[1, 4, stream(cupy)](x, 1)
    return listed(x[:5]), [1, 1, 1, 1, 0]


@scenario
def copy_after_write(cupy):
    return listed(being_written(cupy).copy()), [1] * 4


@scenario
def ufunc_after_write(cupy):
    return listed(double(being_written(cupy))), [2] * 4


@scenario
def fused_function_after_write(cupy):
    return listed(gk.fuse(lambda x: x * 3 + 1)(being_written(cupy))), [4] * 4


@scenario
def dlpack_after_write(cupy):
    x = being_written(cupy)
    with stream(cupy):
        return cupy.from_dlpack(x).get().tolist(), [1] * 4


@scenario
def array_interface_after_write(cupy):
    return cupy.asarray(being_written(cupy)).get().tolist(), [1] * 4
