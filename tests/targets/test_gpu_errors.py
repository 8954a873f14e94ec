"""What users are told when a GPU, its driver or its limits are not what a kernel needs."""

import ctypes
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern import targets
from gpukern.targets.amdgpu import device as amd


class DriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


def gpu(major=9, minor=0, arch=b"gfx942"):
    return {
        "name": b"Pretend",
        "major": major,
        "minor": minor,
        "gcnArchName": arch,
        "maxThreadsPerBlock": 1024,
        "maxThreadsDim": (1024, 1024, 64),
        "maxGridSize": (2**31 - 1, 65535, 65535),
        "sharedMemPerBlock": 48 * 1024,
        "sharedMemPerBlockOptin": 99 * 1024,
    }


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    """Puts mocks in the place of the vendor's library and of CuPy, and gives `cupy.cuda`."""
    monkeypatch.setattr(amd, "_KERNEL_DRIVER", tmp_path / "kfd")
    monkeypatch.setattr(amd, "platform", SimpleNamespace(system=lambda: "Linux"))

    def install(*gpus, hip=False, version="14.2.0"):
        cuda = mock.Mock()
        cuda.runtime.is_hip = hip
        cuda.runtime.CUDARuntimeError = cuda.driver.CUDADriverError = DriverError
        cuda.runtime.getDeviceCount.return_value = len(gpus)
        cuda.runtime.getDeviceProperties = gpus.__getitem__
        monkeypatch.setattr(ctypes, "CDLL", mock.Mock())
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, __version__=version))
        return cuda

    return install


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ptx", r"no NVIDIA driver .*pip install cupy-cuda13x"),
        ("amdgpu", r"no HIP runtime .*pip install cupy-rocm-7-0; and AMD's OpenCL has no "),
    ],
)
def test_no_driver(pretend, name, message):
    pretend()
    ctypes.CDLL.side_effect = OSError
    with pytest.raises(gk.DeviceError, match=message):
        targets.find_devices(name)


def test_rocm_is_not_asked_for_where_there_is_none(pretend, monkeypatch):
    pretend()
    ctypes.CDLL.side_effect = OSError
    monkeypatch.setattr(amd.platform, "system", lambda: "Windows")
    with pytest.raises(gk.DeviceError, match=r"^it needs ROCm on Linux.*'spir'$"):
        targets.find_devices("amdgpu")


@pytest.mark.parametrize(("driver", "package"), [(12040, "cupy-cuda12x"), (13010, "cupy-cuda13x")])
def test_no_cupy(pretend, monkeypatch, driver, package):
    pretend()
    ctypes.CDLL().cuDriverGetVersion = lambda result: setattr(result._obj, "value", driver)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(gk.DeviceError, match=f"CuPy cannot be imported.*pip install {package}$"):
        targets.find_devices("ptx")


def test_a_cupy_that_is_too_old(pretend):
    pretend(gpu(), version="12.3.0")
    with pytest.raises(gk.DeviceError, match="older than version 13; uninstall it, then pip"):
        targets.find_devices("ptx")


@pytest.mark.parametrize(("name", "vendor"), [("ptx", "ROCm"), ("amdgpu", "CUDA")])
def test_the_other_vendors_cupy(pretend, name, vendor):
    pretend(gpu(), hip=vendor == "ROCm")
    with pytest.raises(gk.DeviceError, match=f"this CuPy is built for {vendor}; uninstall it"):
        targets.find_devices(name)


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("ptx", 35, "CUDA does not start: status 35. Update the NVIDIA driver"),
        ("ptx", 100, "CUDA_VISIBLE_DEVICES"),
        ("ptx", 3, "does not survive a fork"),
        ("amdgpu", 100, "HIP does not start: status 100. Check rocminfo"),
    ],
)
def test_a_driver_that_does_not_start(pretend, name, status, message):
    pretend(hip=name == "amdgpu").runtime.getDeviceCount.side_effect = DriverError(status)
    with pytest.raises(gk.DeviceError, match=message):
        targets.find_devices(name)


def test_a_gpu_that_is_too_old_is_passed_over(pretend):
    pretend(gpu(6, 1))
    with pytest.raises(
        gk.DeviceError, match=r"sm_75 or later; for an older one, use target='spir'"
    ):
        targets.find_devices("ptx")
    pretend(gpu(6, 1), gpu(8, 6))
    [device] = targets.find_devices("ptx")
    assert (device.index, device.ordinal, device.arch) == (0, 1, "sm_86")


def test_an_amd_gpu_that_is_unknown(pretend):
    pretend(gpu(arch=b"gfx803:xnack-"), hip=True)
    with pytest.raises(gk.DeviceError, match=r"unknown architecture 'gfx803.*use target='spir'"):
        targets.find_devices("amdgpu")


def test_amds_opencl_serves_where_hip_is_missing(pretend, monkeypatch):
    pretend()
    ctypes.CDLL.side_effect = OSError
    amd._KERNEL_DRIVER.touch()

    def card(platform):
        hardware = mock.MagicMock(vendor_id=0x1002, type=4, max_work_group_size=256)
        hardware.max_work_group_size_amd = 1024
        hardware.name, hardware.platform.name = "gfx90a:sramecc+:xnack-", platform
        hardware.max_work_item_sizes = [1024] * 3
        return hardware

    cards = [card("rusticl"), card("AMD Accelerated Parallel Processing")]
    monkeypatch.setattr(amd, "list_devices", lambda: cards)
    [device] = targets.find_devices("amdgpu")
    assert (device.target, device.arch, device.hardware) == ("amdgpu", "gfx90a-opencl", cards[1])


@pytest.mark.parametrize("failure", [MemoryError(), DriverError(2)])
def test_an_allocation_that_fails(pretend, failure):
    pretend(gpu()).alloc.side_effect = failure
    [device] = targets.find_devices("ptx")
    with pytest.raises(
        MemoryError, match=r"ptx:0 \(Pretend\) could not allocate 4,096 .*Free some"
    ):
        device.allocate(4096)


def test_a_context_that_a_kernel_has_broken(pretend):
    pretend(gpu()).runtime.deviceSynchronize.side_effect = DriverError(700)
    [device] = targets.find_devices("ptx")
    with pytest.raises(
        gk.DeviceError, match=r"could not synchronise.*Restart it, with checks=True"
    ):
        device.synchronize()


def hoard(x, count: gk.Const, shared: gk.Const):
    held = gk.shared.array(count, np.uint8) if shared else gk.local.array(count, np.uint8)
    held[x[0]] = 1
    x[1] = held[x[2]]


@pytest.mark.parametrize(("name", "arch"), [("ptx", "sm_61"), ("ptx", "gfx942"), ("amdgpu", "90")])
def test_an_unknown_architecture(name, arch):
    with pytest.raises(gk.DeviceError, match=f"unknown architecture '{arch}' for {name}; choose "):
        gk.kernel(hoard).compile(np.zeros(3, np.int32), 8, True, target=name, arch=arch)


@pytest.mark.parametrize(
    ("name", "shared", "limit"),
    [
        ("ptx", True, 48 * 1024),
        ("amdgpu", True, 64 * 1024),
        ("amdgpu", False, 112 * 1024),
    ],
)
def test_arrays_beyond_the_architectures_memory(name, shared, limit):
    kernel, x = gk.kernel(hoard), np.zeros(3, np.int32)
    assert kernel.compile(x, limit, shared, target=name).binary
    with pytest.raises((gk.CompileError, ValueError), match="shared" if shared else "local arrays"):
        kernel.compile(x, limit + 1, shared, target=name)


def test_more_arguments_than_a_launch_can_pass():
    @gk.kernel
    def choose(numbers, out):
        out[0] = numbers[out[1]]

    with pytest.raises(gk.CompileError, match=r"sm_80 passes 512(.|\n)*Gather the numbers"):
        choose.compile(tuple(range(520)), np.zeros(2, np.int64), target="ptx")
