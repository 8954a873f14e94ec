"""Describes a GPU target to the lowering of tiles that they all share."""

from __future__ import annotations

from gpukern.analysis.uniformity import has_warps_in_rows
from gpukern.targets.base import Traits, Warps
from gpukern.tiles.gpu.machine import Machine
from gpukern.tiles.lowering import Context
from gpukern.types import FLOAT16


def describe(traits: Traits, context: Context) -> Machine:
    fits_warps = not traits.warps_need_rows or has_warps_in_rows(context.block)
    return Machine(
        context.block,
        traits.max_shared_bytes_with_tiles,
        has_vectors=traits.is_gpu,
        has_shuffles=traits.warps is Warps.CONVERGENT and fits_warps,
        converts_halves=traits.supports("cast", FLOAT16),
        unfused=traits.unfused,
        units=traits.matrix_units,
        loads_matrices=traits.loads_matrices,
        copies_async=traits.copies_async,
    )
