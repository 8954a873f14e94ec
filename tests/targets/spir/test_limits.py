"""Limits on blocks and grids that are lower for one kernel, or one vendor, than they first seem."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern.jit.geometry import Geometry, check_limits, lay_out_forall
from gpukern.targets.spir.device import SpirDevice
from tests.needs import need_module
from tests.scripts import run_script

pytestmark = pytest.mark.only_on("spir")


def fill(out):
    if gk.grid(1) < out.size:
        out[gk.grid(1)] = gk.grid(1)


class Posing:
    """A `pyopencl.Device` with some other answers."""

    def __init__(self, hardware, **answers):
        vars(self).update(answers, _hardware=hardware)

    def __getattr__(self, name):
        return getattr(self._hardware, name)


@pytest.mark.only_on("spir-intel")
def test_all_that_chooses_its_own_block_keeps_to_a_kernels_limit(device, tmp_path):
    text = """
        from gpukern.__main__ import main
        gk.device().max_threads_for = lambda artifact, reported: 32

        @gk.kernel
        def number(out):
            row, column = gk.grid(2)
            out[row, column] = 300 * row + column

        x = np.arange(70 * 300, dtype=np.float32).reshape(70, 300)
        for _ in range(4):
            d = gk.zeros(x.shape, x.dtype)
            number.forall(x.shape)(d)
            assert (d.numpy() == x).all()
        assert (d.T.copy().numpy() == x.T).all()
        assert (gk.vectorize(lambda v: v + 1)(d).numpy() == x + 1).all()
        assert (gk.fuse(lambda v: 2 * v)(d).numpy() == 2 * x).all()
        assert (gk.fuse(lambda v: v.max(axis=1))(d).numpy() == x.max(axis=1)).all()
        assert main(["demo", "--device=spir", f"--picture={__file__}.png"]) == 0
    """
    run_script(tmp_path, text, GPUKERN_TARGET=f"spir:{device.index}")


def test_an_explicit_block_beyond_a_kernels_limit(device, monkeypatch):
    monkeypatch.setattr(device, "max_threads_for", lambda artifact, reported: 32)
    kernel, out = gk.kernel(fill), np.zeros(64, np.int32)
    with pytest.raises(ValueError, match=r"64 threads, and the limit for gk_fill .* is 32; use a"):
        kernel[1, 64](out)
    kernel[2, 32](out)
    assert out.tolist() == list(range(64))


def test_a_fifth_block_shape_is_allowed_as_much_as_the_first(device, monkeypatch):
    """AMD's driver allows 256 threads to a kernel that does not state its block."""
    limit = lambda artifact, reported: reported if artifact.signature.block else 16
    monkeypatch.setattr(device, "max_threads_for", limit)
    kernel = gk.kernel(fill)
    for threads in (1, 2, 3, 4, 5, 64, 6, 64):
        out = np.zeros(threads, np.int32)
        kernel[1, threads](out)
        assert out.tolist() == list(range(threads))


def test_nvidias_limit_for_a_kernel_is_not_believed(device):
    platform = SimpleNamespace(name="NVIDIA CUDA", vendor="NVIDIA Corporation")
    nvidia = SpirDevice(Posing(device.hardware, platform=platform), 0)
    artifact = gk.kernel(fill).compile(np.zeros(1, np.int32), target="spir").artifact
    assert nvidia.max_threads_for(artifact, 128) == device.max_threads_per_block
    assert device.max_threads_for(artifact, 128) == 128


def test_amds_limits(device):
    gpu = need_module("pyopencl").device_type.GPU
    answers = {"max_work_group_size": 256, "max_work_group_size_amd": 1024}
    amd = SpirDevice(Posing(device.hardware, vendor_id=0x1002, type=gpu, **answers), 0)
    assert amd.max_threads_per_block == 1024
    for shape in [(2**32 - 1,), (2**32,), (2**36 + 5,), (2**17, 2**17), (2**33, 1)]:
        geometry, _ = lay_out_forall(shape, amd)
        check_limits(geometry, amd)
        threads = [blocks * size for blocks, size in zip(geometry.grid, geometry.block)]
        assert max(threads) < 2**32
        assert math.prod(threads) >= math.prod(shape)
    with pytest.raises(ValueError, match=r"beyond the limit of \(16777215, .*forall"):
        check_limits(Geometry((2**24, 1, 1), (256, 1, 1)), amd)


def test_warm_launches_keep_to_a_limit_on_each_axis(device, monkeypatch):
    monkeypatch.setattr(device, "max_threads_per_axis", 1023)
    kernel = gk.kernel(fill)
    for size in (500, 500, 500, 2000):
        out = gk.zeros(size, np.int32)
        kernel.forall(size)(out)
        kernel[4, 64](out)
        assert out.numpy().tolist() == list(range(size))
    with pytest.raises(ValueError, match=r"grid \(16, 1, 1\) is beyond the limit of \(15, "):
        kernel[16, 64](out)
