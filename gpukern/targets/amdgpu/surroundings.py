"""What AMDGPU code depends on beyond its architecture's name."""

from gpukern.cache import keys
from gpukern.targets.amdgpu import ocml


def describe(arch: str) -> object:
    path = ocml.locate()
    return path and keys.file_state(path)
