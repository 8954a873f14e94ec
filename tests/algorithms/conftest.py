"""Chooses the kernels that a device is tested with."""

import pytest

from gpukern.algorithms import operands


@pytest.fixture
def as_on_a_gpu(device, monkeypatch):
    """OpenCL's devices here are processors, and are given the kernels that its GPUs would get."""
    if device.target == "spir":
        monkeypatch.setattr(operands, "works_in_teams", lambda device: True)
