"""The code that only GPUs get, run on the drivers for CPUs."""

import dataclasses
import math
import random
from collections import Counter

import numpy as np
import pytest

import gpukern as gk
from benchmarks.kernels import tiles
from gpukern.drivers.opencl.library import sub_group_sizes
from gpukern.targets.spir.arch import parse_arch
from tests.fuzz import comparison, streams

pytestmark = pytest.mark.only_on("spir")


@pytest.fixture(params=["own", "opencl-c"])
def posing(request, device, monkeypatch):
    arch = parse_arch(device.arch)
    language = arch.language if request.param == "own" else request.param
    as_gpu = dataclasses.replace(arch, language=language, flags=arch.flags - {"cpu"})
    monkeypatch.setattr(device, "arch", str(as_gpu))
    return device


def test_wide_accesses_agree_with_python(posing):
    outcomes = Counter()
    for seed in range(3):
        outcomes += comparison.check(streams.generate(random.Random(seed)), posing)
    assert outcomes["agreed"] > 0.9 * outcomes.total()


def test_native_maths_is_called_and_close(posing):
    @gk.kernel(fastmath=True)
    def wave(a):
        x = a[gk.grid(1)]
        a[gk.grid(1)] = math.exp(x) * math.sin(x) + math.log(x) * math.cos(x)

    a = np.linspace(0.5, 2, 50, dtype=np.float32)
    expected = np.exp(a) * np.sin(a) + np.log(a) * np.cos(a)
    assert "native_exp2" in wave.compile(a, forall=a.size).ir
    wave.forall(a.size)(a)
    np.testing.assert_allclose(a, expected, rtol=1e-2)  # OpenCL sets no bound


@pytest.mark.only_on("spir-intel")
@pytest.mark.parametrize(
    ("block", "is_native"), [((32, 2), True), ((45, 1), True), ((9, 5), False)]
)
def test_warps_are_sub_groups_where_they_lie_in_rows(device, monkeypatch, block, is_native):
    @gk.kernel
    def exchange(out):
        t = gk.threadIdx.y * gk.blockDim.x + gk.threadIdx.x
        if t % 3:
            out[0, t], out[1, t] = gk.warp.sum(t), gk.warp.ballot(t % 2 == 0)
        gk.syncwarp()
        out[2, t], out[3, t] = gk.warp.shuffle_up(t, 2), gk.warp.shuffle_xor(t, 4)

    assert 32 in sub_group_sizes(device.hardware)
    monkeypatch.setattr(device, "arch", f"{device.arch},sub-groups")
    out, expected = np.zeros((2, 4, math.prod(block)), np.int64)
    exchange[1, block](out)
    with gk.device("sanitizer"):
        exchange[1, block](expected)
    np.testing.assert_array_equal(out, expected)
    assert ("barrier" not in exchange.compile(out, block=block).ir) == is_native


def test_tiles_pass_through_shared_memory_in_vectors(posing):
    a, b = np.random.default_rng(0).integers(-9, 10, (2, 24, 24)).astype(np.float32)
    c = gk.zeros((24, 24), np.float32)
    tiles.matmul[2, 32](gk.to_device(a), gk.to_device(b), c, 16, 32, 16)
    np.testing.assert_array_equal(np.asarray(c), a @ b)
