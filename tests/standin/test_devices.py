"""Between them, a stand-in's devices cover four architectures and both sources of maths."""

import pytest

import gpukern as gk
from gpukern import targets
from gpukern.targets.amdgpu import ocml
from gpukern.targets.ptx import libdevice
from gpukern.types import FLOAT32
from tests import standin
from tests.needs import missing

pytestmark = pytest.mark.only_on("ptx", "amdgpu")

ARCHITECTURES = {
    "ptx": ["sm_75", "sm_80", "sm_90", "sm_120"],
    "amdgpu": ["gfx90a", "gfx942", "gfx1100", "gfx1201"],
}


def test_four_turns_take_a_test_to_every_architecture(target, monkeypatch):
    visited = set()
    for turn in range(4):
        monkeypatch.setenv("GPUKERN_TEST_TURN", str(turn))
        visited.add(standin.choose_device("some test").arch)
    assert visited == set(ARCHITECTURES[target])


def test_every_other_device_has_the_vendors_maths(target):
    if not (libdevice.find() if target == "ptx" else ocml.locate()):
        missing("libdevice" if target == "ptx" else "ocml (rocm-device-libs, under ROCM_PATH)")
    architectures = [gk.device(f"{target}:{index}").arch for index in range(4)]
    assert architectures == ARCHITECTURES[target]
    traits = map(targets.codegen(target).traits, architectures)
    assert [each.supports("exp", FLOAT32) for each in traits] == [False, True, False, True]
