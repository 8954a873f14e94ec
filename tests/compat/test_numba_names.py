"""What real projects ask of Numba besides its kernel language."""

import importlib
import importlib.util
import math
import pickle
import pkgutil
import subprocess
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern import compat
from gpukern.compat import cuda


def run(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@cuda.jit
def count(x, out):
    for _ in range(math.ceil(x[0])):
        out[0] += 1
    for i in range(x[1], x[0], x[2]):
        out[1] += i
    for _ in range(2.9):
        out[2] += 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_range_truncates_floats(dtype, target):
    out = np.zeros(3, np.int64)
    count[1, 1](np.array([7.5, -3.9, 2.2], dtype), out)
    assert out.tolist() == [8, sum(range(-3, 7, 2)), 2]


def test_hasattr_never_raises():
    found = pkgutil.walk_packages(compat.__path__, "gpukern.compat.")
    for module in (importlib.import_module(each.name) for each in found):
        for name in ("cg", "nvvm", "drvapi", "compile_ptx", "__wrapped__", "no_such_name"):
            assert not hasattr(module, name)


NOT_INTERFACE = (
    "HAS_NUMBA alias config_default_cc implementation numba_cuda_default_ptx_cc "
    "prepare_shape_strides_dtype"
)


@pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")
def test_each_of_numbas_names_is_there_or_says_why_not():
    listing = (
        "import inspect, numba.cuda as c\n"
        "print(*(n for n, v in vars(c).items() if n[0] != '_' and not inspect.ismodule(v)))"
    )
    names = set(run(listing).split()) - set(NOT_INTERFACE.split())
    assert len(names) > 150
    for name in names:
        if not hasattr(cuda, name):
            with pytest.raises(NotImplementedError, match=rf"does not support cuda\.{name}: \w"):
                getattr(cuda, name)


def test_a_kernel_that_uses_a_refused_name_is_told_why():
    with pytest.raises(gk.CompileError, match=r"cuda\.cg: grid-wide"):
        cuda.jit(lambda: cuda.cg.this_grid().sync())[1, 1]()


def test_queries():
    assert cuda.is_supported_version()
    assert cuda.cuda_error() is None
    assert cuda.cudadrv.devices.gpus.current == cuda.select_device(None) == cuda.gpus[0]
    assert cuda.cudadrv.devices.get_context().device == cuda.get_current_device()
    assert issubclass(gk.DeviceError, cuda.cudadrv.error.CudaSupportError)


def test_overloads_map_types_to_versions():
    kernel = cuda.jit(lambda a: None)
    for dtype in (np.int8, np.float32, np.int8):
        kernel[1, 1](np.zeros(1, dtype))
    types = [str(*each.argument_types) for each in kernel.overloads.values()]
    assert types == ["int8[:]", "float32[:]"]
    assert list(kernel.overloads) == kernel.signatures


@cuda.jit
def step(a, k):
    a[cuda.grid(1)] = 3 * a[cuda.grid(1)] + k


@pytest.mark.parametrize(
    "make", [cuda.stream, cuda.default_stream, lambda: cuda.external_stream(0)]
)
def test_work_on_streams_keeps_its_order(make, target):
    first, second, event = make(), cuda.stream(), cuda.event()
    a = cuda.to_device(np.ones(32, np.int32), first)
    step[1, 32, first](a, 1)
    event.record(first)
    event.wait(second)
    step[1, 32, second](a, 2)
    step[1, 32](a, 3)
    cuda.event().record()
    step[1, 32, pickle.loads(pickle.dumps(first))](a, 4)
    assert a.copy_to_host(stream=first).tolist() == [3 * (3 * (3 * 4 + 2) + 3) + 4] * 32
    with gk.device("sanitizer"):
        step[1, 32, second](a, 0)  # on the array's device, which is not the current one
    second.synchronize()
    assert a[0] == 3 * 139


def test_an_external_stream_is_a_handle():
    assert int(cuda.external_stream(1234)) == cuda.external_stream(1234).handle.value == 1234
    with pytest.raises(TypeError, match="must be an int"):
        cuda.external_stream("default")


def test_a_ufunc_converts_scalars_to_the_signature_of_its_arrays():
    signatures = ["int16(int16, int16)", "float64(float64, float64)"]
    add = cuda.vectorize(signatures)(lambda a, b: a + b)
    for scalar in (2.9, np.float64(2.9), np.int64(2)):
        result = add(np.int16([1, 2]), scalar)
        assert (result.dtype, result.tolist()) == (np.int16, [3, 4])
    assert add(np.array([1.0]), 2.5).tolist() == [3.5]
    with pytest.raises(OverflowError, match="out of bounds for int16"):
        add(np.int16([1]), 2**20)


def test_a_gufunc_narrows_host_arrays_but_not_device_arrays():
    @cuda.guvectorize(["void(float32[:], float32, float32[:])"], "(n),()->(n)")
    def scale(a, k, out):
        for i in range(a.size):
            out[i] = a[i] * k

    a = np.array([0.1, 0.2])
    result = scale(a, 3.0)
    assert (result.dtype, result.tolist()) == (np.float32, (np.float32(a) * 3).tolist())
    with pytest.raises(TypeError, match="float64"):
        scale(cuda.to_device(a), 3.0)


def test_a_cpu_tensor_is_a_device_array_where_there_is_no_gpu():
    torch = pytest.importorskip("torch")
    tensor = torch.ones(8, dtype=torch.int32)
    with gk.device("cpu"):
        cuda.select_device(tensor.device.index)
        shared = cuda.as_cuda_array(tensor[1::2])
        for _ in range(3):
            step[1, 4](shared, 0)
        assert shared.copy_to_host().tolist() == [27] * 4
        assert cuda.as_cuda_array(tensor[:0]).shape == (0,)
        with pytest.raises(TypeError, match="cuda array interface"):
            cuda.as_cuda_array(np.ones(2))
    assert tensor.tolist() == [1, 27] * 4


SPARE_THREADS = """
import numpy as np, gpukern.compat
gpukern.compat.install(checks={})
from numba import cuda
import numba.cuda.cudadrv.devices, numba.cuda.cudadrv.error

@cuda.jit
def double(a, out):
    value = a[cuda.grid(1)]
    if cuda.grid(1) < out.size:
        out[cuda.grid(1)] = 2 * value

out = np.zeros(3)
try:
    double[1, 32](np.arange(32.0)[:3], out)
    print(out)
except IndexError as error:
    print(error)
"""


def test_install_can_drop_the_checks():
    assert "install(checks=False)" in run(SPARE_THREADS.format(True))
    assert "[0. 2. 4.]" in run(SPARE_THREADS.format(False))


@pytest.mark.only_on("ptx", "amdgpu")
def test_launches_and_copies_take_the_handle_of_a_cupy_stream(target):
    import cupy

    owner, a = cupy.cuda.Stream(non_blocking=True), cuda.to_device(np.ones(32, np.int32))
    stream = cuda.external_stream(owner.ptr)
    for k in range(3):
        step[1, 32, stream](a, k)
    assert a.copy_to_host(stream=stream).tolist() == [32] * 32
    stream.synchronize()
    assert int(cuda.stream()) not in (0, owner.ptr)
