"""Tiles take the lowering that all GPUs share."""

from __future__ import annotations

from gpukern.ir import Function
from gpukern.targets.gpu_tiles import describe
from gpukern.targets.spir.codegen import traits
from gpukern.tiles.gpu.lowering import lower_to_threads
from gpukern.tiles.lowering import Context


def lower(function: Function, context: Context) -> Function:
    return lower_to_threads(function, context, describe(traits(context.arch), context))
