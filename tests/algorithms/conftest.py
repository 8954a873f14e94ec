"""Chooses the kernels that a device is tested with."""

import pytest

from gpukern.algorithms import operands


@pytest.fixture
def as_on_a_gpu(target, monkeypatch):
    """Intel's OpenCL gets the kernels that a GPU would, and PoCL keeps those of a processor."""
    if target == "spir-intel":
        monkeypatch.setattr(operands, "works_in_teams", lambda device: True)
