"""Which device a launch goes to, and what happens when a target has none."""

import sys
import threading

import numpy as np
import pytest

import gpukern as gk
from gpukern import targets
from gpukern.jit import devices
from tests.scripts import run_script


def racy(out):
    out[0] = gk.grid(1)


def runs_on_sanitizer(kern, out=None, stream=None):
    """Only the sanitizer objects to a race."""
    try:
        kern[1, 2, stream](np.zeros(1, np.int32) if out is None else out)
    except gk.SanitizerError:
        return True
    return False


anywhere = gk.kernel(racy)
on_cpu = gk.kernel(target="cpu")(racy)


@pytest.fixture(autouse=True)
def default_to_cpu():
    gk.use("cpu")
    yield
    gk.use(None)


@pytest.fixture
def no_nvidia(monkeypatch):
    def find(target):
        raise gk.DeviceError("install the driver")

    monkeypatch.setattr(devices, "_found", {"cpu": devices.devices_of("cpu")})
    monkeypatch.setattr(devices, "_warned", set())
    monkeypatch.setattr(targets, "find_devices", find)


def test_each_rule_outranks_the_next(monkeypatch):
    assert [runs_on_sanitizer(anywhere) for _ in range(3)] == [False] * 3
    gk.use("sanitizer")
    assert runs_on_sanitizer(anywhere)
    with gk.device("cpu"):
        assert not runs_on_sanitizer(anywhere)
        assert runs_on_sanitizer(anywhere, stream=gk.Stream("sanitizer"))
    assert [runs_on_sanitizer(on_cpu) for _ in range(3)] == [False] * 3
    assert runs_on_sanitizer(on_cpu, gk.zeros(1, np.int32, "sanitizer"))
    out = gk.zeros(1, np.int32, "cpu")
    assert not runs_on_sanitizer(anywhere, out)
    monkeypatch.setenv("GPUKERN_TARGET", "sanitizer")
    assert runs_on_sanitizer(on_cpu)
    assert runs_on_sanitizer(anywhere, out)
    assert gk.empty(1, device="cpu").device.target == "sanitizer"


def test_an_override_copies_arrays_from_their_device_and_back(monkeypatch):
    @gk.kernel
    def shift(a, out):
        i = gk.grid(1)
        out[i] = a[i] + 100

    d = gk.to_device(np.arange(10), "cpu")
    monkeypatch.setenv("GPUKERN_TARGET", "sanitizer")
    shift[1, 4](d[2::2], d[1:9:2])
    assert d.numpy().tolist() == [0, 102, 2, 104, 4, 106, 6, 108, 8, 9]


def test_with_nests_and_belongs_to_one_thread():
    seen = []
    with gk.device("sanitizer") as outer:
        with gk.device("cpu"), outer:
            seen.append(gk.device().target)
        thread = threading.Thread(target=lambda: seen.append(gk.device().target))
        thread.start()
        thread.join()
        seen.append(gk.device().target)
    # In free-threaded Python, a new thread starts with a copy of its creator's context.
    in_thread = "sanitizer" if getattr(sys.flags, "thread_inherit_context", False) else "cpu"
    assert [*seen, gk.device().target] == ["sanitizer", in_thread, "sanitizer", "cpu"]


def test_arrays_on_two_devices():
    kern = gk.kernel(lambda a, b: None)
    with pytest.raises(ValueError, match=r"'a' is on cpu:0 .* and 'b\[1\]' on sanitizer:0"):
        kern[1, 1](gk.empty(1, device="cpu"), (1, gk.empty(1, device="sanitizer")))


def test_a_stream_of_another_device():
    with pytest.raises(ValueError, match=r"stream is on sanitizer:0 .* the work is for cpu:0"):
        runs_on_sanitizer(on_cpu, stream=gk.Stream("sanitizer"))


def test_names():
    assert gk.device("cpu:0") is gk.device("cpu") is gk.device(gk.device("cpu"))
    with pytest.raises(gk.DeviceError, match="no device 'cpu:1'; there are cpu:0"):
        gk.device("cpu:1")
    with pytest.raises(ValueError, match="'cpu:first' is not a device"):
        gk.use("cpu:first")
    with pytest.raises(ValueError, match="unknown target 'gpu'; the targets are"):
        gk.kernel(target="gpu")
    with pytest.raises(TypeError, match="a device is a name"):
        gk.device(0)


def test_fallback_warns_once_at_the_launch(no_nvidia, monkeypatch):
    monkeypatch.delenv("GPUKERN_FALLBACK")
    kern, out = gk.kernel(target="cuda")(racy), np.ones(1, np.int32)
    with pytest.warns(gk.FallbackWarning, match="'ptx' has no device: install the driver") as given:  # noqa: PT031
        for _ in range(3):
            kern[1, 1](out)
    assert ([warning.filename for warning in given], out[0]) == ([__file__], 0)
    monkeypatch.setenv("GPUKERN_FALLBACK", "error")
    with pytest.raises(gk.DeviceError, match="'ptx' has no device: install the driver"):
        kern[1, 1](out)


def test_a_first_launch_without_a_gpu_loads_no_driver_and_builds_no_launcher(tmp_path):
    source = """
        assert not {"llvmlite", "gpukern.frontend", "gpukern.pipeline"} & set(sys.modules)
        from gpukern.jit import devices, launcher
        from gpukern.targets.cpu import pool
        devices._NODES = {target: ["/no/such/node"] for target in devices._NODES}

        @gk.kernel
        def double(a):
            a[gk.grid(1)] *= 2

        a = np.ones(4096)
        double[16, 256](a)
        print(a.sum(), {"cupy", "pyopencl"} & set(sys.modules))
        print(launcher.is_built(), pool._pool.cache_info().currsize)
    """
    assert run_script(tmp_path, source).stdout == "8192.0 set()\nFalse 0\n"
