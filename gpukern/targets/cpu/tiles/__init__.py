"""Tiles on a processor: buffers in scratch memory, and routines of vector loops over them."""

from gpukern.targets.cpu.tiles.lowering import lower

__all__ = ["lower"]
