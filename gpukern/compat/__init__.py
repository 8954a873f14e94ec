"""Numba's GPU interfaces on any gpukern device: `from gpukern.compat import cuda, roc`."""

from gpukern.compat import cuda, roc, types
from gpukern.compat.serving import install

__all__ = ["cuda", "install", "roc", "types"]
