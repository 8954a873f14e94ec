"""A launch that cannot work is refused by name, before any thread runs."""

import numpy as np
import pytest

import gpukern as gk

pytestmark = pytest.mark.usefixtures("target")


@gk.kernel
def copy(source, destination):
    i = gk.grid(1)
    if i < destination.size:
        destination[i] = source[i]


@pytest.fixture
def arrays(target):
    """Arguments for `copy`, which has already run on them, so that the warm path is tested too."""
    source, destination = np.ones(8, np.float32), np.zeros(8, np.float32)
    for _ in range(2):
        copy[1, 8](source, destination)
    destination[:] = 0
    yield source, destination
    assert not destination.any()


def test_the_wrong_number_of_arguments(arrays):
    source, destination = arrays
    with pytest.raises(TypeError, match=r"missing.*destination"):
        copy[1, 8](source)
    with pytest.raises(TypeError, match=r"copy.*argument"):
        copy[1, 8](source, destination, 3)
    with pytest.raises(TypeError, match="origin"):
        copy[1, 8](source, destination, origin=source)
    with pytest.raises(TypeError, match=r"multiple.*source"):
        copy[1, 8](source, destination, source=source)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([1.0] * 8, "list"),
        ({"a": 1}, "dict"),
        ("text", "str"),
        (object(), "object"),
        (np.array([None] * 8), "object"),
        (np.array(["a"] * 8), "U1"),
        (np.zeros(8, "datetime64[s]"), "datetime64"),
        (np.zeros(8, np.dtype(np.float32).newbyteorder()), "byte order"),
        (np.zeros(8, [("x", np.dtype(np.int32).newbyteorder())]), "byte order"),
        (np.ma.masked_array(np.ones(8, np.float32), True), "mask"),
        ((1, [2]), "list"),
        (2**64, "64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_argument_that_kernels_cannot_take(arrays, value, cause):
    with pytest.raises((TypeError, ValueError, OverflowError), match="source") as caught:
        copy[1, 8](value, arrays[1])
    assert cause in str(caught.value)


def test_a_read_only_array_that_the_kernel_writes(arrays):
    source, destination = arrays
    destination.flags.writeable = False
    with pytest.raises(ValueError, match=r"destination.*read-only"):
        copy[1, 8](source, destination)


def test_a_read_only_array_that_is_written_indirectly():
    def bump(row):
        gk.atomic.add(row, 0, 1)

    @gk.kernel
    def either(first, second, flag):
        bump((first if flag else second)[1:])

    frozen = np.frombuffer(bytes(16), np.int32)
    with pytest.raises(ValueError, match=r"second.*read-only"):
        either[1, 1](np.zeros(4, np.int32), frozen, False)


@pytest.mark.parametrize(
    ("grid", "block", "error", "message"),
    [
        (1, 0, ValueError, "block"),
        (1, (8, 0), ValueError, "block"),
        (0, 0, ValueError, "block"),
        (1, -8, ValueError, "block"),
        (-1, 8, ValueError, "grid"),
        ((-1, -1), 8, ValueError, "grid"),
        (1.0, 8, TypeError, "grid"),
        (1, 8.0, TypeError, "block"),
        (None, 8, TypeError, "grid"),
        ((1, 1, 1, 1), 8, (TypeError, ValueError), "grid"),
        (1, (), (TypeError, ValueError), "block"),
        (1, 2**20, ValueError, "block"),
        (1, 2**32 + 8, ValueError, "block"),
        (1, (128, 128), ValueError, "block"),
        (2**64 + 1, 8, ValueError, "grid"),
        ((2**31 - 1,) * 3, 8, ValueError, "grid"),
    ],
    ids=str,
)
def test_a_bad_grid_or_block(arrays, grid, block, error, message):
    with pytest.raises(error, match=message):
        copy[grid, block](*arrays)


def test_a_block_just_beyond_the_limit(arrays, device):
    with pytest.raises(ValueError, match=str(device.max_threads_per_block)):
        copy[1, device.max_threads_per_block + 1](*arrays)


def test_a_launch_without_a_grid_or_a_block(arrays):
    with pytest.raises(TypeError, match=r"copy\[.*block"):
        copy(*arrays)
    with pytest.raises(TypeError, match="block"):
        copy[8](*arrays)


def test_something_else_in_the_place_of_a_stream(arrays):
    with pytest.raises(TypeError, match="stream"):
        copy[1, 8, "default"](*arrays)


def test_too_much_shared_memory(arrays, device):
    @gk.kernel
    def stage(out, size: gk.Const):
        fixed = gk.shared.array(size, np.uint8)
        dynamic = gk.shared.array(0, np.uint8)
        t = gk.threadIdx.x
        fixed[t] = dynamic[t] = 1
        gk.syncthreads()
        out[t] = fixed[7 - t] + 1.0 * dynamic[7 - t]

    limit = device.max_shared_bytes
    for dynamic in (limit - 512, 2**32 + 64, -1):
        with pytest.raises(ValueError, match="shared"):
            stage[1, 8, 0, dynamic](arrays[1], 1024)
    with pytest.raises((ValueError, gk.CompileError), match="shared"):
        stage[1, 8, 0, 8](arrays[1], limit + 1)


@pytest.mark.parametrize("shape", [-1, (4, -1), 2.5, (2**40, 2**40)], ids=str)
def test_a_bad_shape_for_forall(arrays, shape):
    with pytest.raises((TypeError, ValueError), match=r"shape|forall"):
        copy.forall(shape)(*arrays)


def uses_block_indices(out):
    out[gk.blockIdx.x] = 1


def uses_a_barrier(out):
    gk.syncthreads()


def uses_shared_memory(out):
    gk.shared.array(4, np.int32)[0] = 1


def uses_a_warp(out):
    out[0] = gk.warp.sum(1)


@pytest.mark.parametrize(
    "function", [uses_block_indices, uses_a_barrier, uses_shared_memory, uses_a_warp]
)
def test_forall_refuses_kernels_that_need_blocks(arrays, function):
    with pytest.raises(gk.CompileError, match="forall"):
        gk.kernel(function).forall(8)(arrays[1])
