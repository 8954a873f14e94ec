"""The code that only GPUs get, run on the drivers for CPUs."""

import dataclasses
import math
import random
from collections import Counter

import numpy as np
import pytest

import gpukern as gk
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
