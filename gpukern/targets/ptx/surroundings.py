"""What PTX depends on beyond its architecture's name."""

from gpukern.cache import keys
from gpukern.targets.ptx import libdevice


def describe(arch: str) -> object:
    library = libdevice.find()
    return library and keys.file_state(library.path)
