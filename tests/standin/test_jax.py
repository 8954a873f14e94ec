"""JAX lowers an operator for CUDA, and `tests/jax/xla.c` makes that call on the stand-in."""

import ctypes
import functools
import re
from pathlib import Path

import numpy as np
import pytest

from tests.needs import need_module
from tests.standin.native import build_library

jax = need_module("jax")

from gpukern.jax import registry  # noqa: E402
from tests.jax.operators import (  # noqa: E402
    assert_close,
    cubic,
    cubic_in_jax,
    fold,
    iterate,
    iterate_in_jax,
    take,
)

pytestmark = pytest.mark.only_on("ptx")

_Allocator = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
_DTYPES = {"f32": np.float32, "i32": np.int32, "ui8": np.uint8}


@functools.cache
def xla():
    source = (Path(__file__).parents[1] / "jax" / "xla.c").read_text()
    library = build_library("libxla.so", f"-I{jax.ffi.include_dir()}", source=source)
    library.call.restype = ctypes.c_char_p
    return library


class Call:
    """The one custom call that a function is lowered to, whose operands are its arguments."""

    def __init__(self, cupy, function, *arguments):
        text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
        [line] = (line for line in text.splitlines() if "@gpukern" in line)
        self.cupy, self.key = cupy, int(re.search(r"script = (\d+)", line)[1])
        self.order = [int(each) for each in re.findall(r"%arg(\d+)", line)]
        self.results = [
            (tuple(map(int, extents.split("x")[:-1])), _DTYPES[dtype])
            for extents, dtype in re.findall(r"tensor<((?:\d+x)*)(\w+)>", line.rpartition("->")[2])
        ]
        aliases = re.findall(r"output_tuple_indices = \[(\d*)\], operand_index = (\d+)", line)
        self.aliases = {int(result or 0): int(operand) for result, operand in aliases}
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.tables = []

    def start(self, *arguments, major=0, most_bytes=2**30):
        """Gives the handler's error, if any."""
        operands = [self.cupy.asarray(np.atleast_1d(arguments[at])) for at in self.order]
        self.outputs = [
            operands[self.aliases[at]] if at in self.aliases else self.cupy.empty(shape, dtype)
            for at, (shape, dtype) in enumerate(self.results)
        ]
        self.cupy.cuda.runtime.deviceSynchronize()

        def allocate(nbytes):
            if nbytes <= most_bytes:
                self.tables.append(self.cupy.cuda.Memory(nbytes))
                return self.tables[-1].ptr

        self.arrays = arrays = [*operands, *self.outputs]
        addresses = (ctypes.c_void_p * len(arrays))(*(each.data.ptr for each in arrays))
        handler, stream = map(ctypes.c_void_p, (registry._handler()[0], self.stream.ptr))
        counts = len(operands), len(self.outputs)
        key, allocator = ctypes.c_int64(self.key), _Allocator(allocate)
        message = xla().call(handler, major, key, *counts, addresses, stream, allocator)
        assert ctypes.c_int.in_dll(xla(), "lent").value == 0
        return message and message.decode()

    def result(self):
        self.stream.synchronize()
        return self.outputs[0].get()


def test_a_launch_goes_on_xlas_stream_of_each_gpu_and_is_not_waited_for(cupy):
    x = np.arange(6, dtype=np.float32)
    call = Call(cupy, lambda x: fold(x)[0], x)
    for ordinal in range(cupy.cuda.runtime.getDeviceCount()):
        with cupy.cuda.Device(ordinal):
            call.stream = cupy.cuda.Stream(non_blocking=True)
            assert call.start(x) is None
            assert not call.stream.done
            assert call.result().tolist() == [5] * 6


def test_a_batch_reads_its_numbers_on_the_device(cupy):
    rows, factors = (
        np.linspace(0, 1, 3 * 520, dtype=np.float32).reshape(3, -1),
        np.float32([1, 2, 3]),
    )
    call = Call(cupy, jax.vmap(cubic), rows, factors)
    assert call.start(rows, factors) is None
    assert not call.stream.done
    assert_close(call.result(), jax.vmap(cubic_in_jax)(rows, factors))


def test_a_failure_comes_back_from_the_call_that_has_it(cupy, device):
    x, indices = np.float32([5, 6]), np.int32([1, 0, 1])
    call = Call(cupy, take, x, indices)
    assert re.match(
        r"(?s)IndexError: index 7 .* line \d+, in take_kernel", call.start(x, 7 * indices)
    )
    assert call.start(x, indices) is None
    assert call.result().tolist() == [6, 5, 6]
    device.check()

    assert re.search(r"follows version 0\.3 .* has version 1\.\d", call.start(x, indices, major=1))
    call.key += 1
    assert "kernel that this process has not compiled" in call.start(x, indices)


def test_tables_grow_in_xlas_memory(cupy):
    def pullback(f, x, rounds, cotangent):
        return jax.vjp(lambda x: f(x, rounds), x)[1](cotangent)[0]

    x = np.linspace(0, 1, 70, dtype=np.float32)
    call = Call(cupy, functools.partial(pullback, iterate), x, np.int32(0), x)
    for rounds in np.int32([2, 30]):
        assert call.start(x, rounds, x) is None
        assert_close(call.result(), pullback(iterate_in_jax, x, rounds, x))
    message = call.start(x, np.int32(300), x, most_bytes=100_000)
    assert re.match(r"(?s).* each of 369 rounds, and there is no memory .* iterate_kernel", message)
