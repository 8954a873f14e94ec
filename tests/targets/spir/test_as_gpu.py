"""The code that only GPUs get, run on the drivers for CPUs."""

import dataclasses
import random
from collections import Counter

import pytest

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
