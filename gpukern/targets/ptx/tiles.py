"""Tiles take the lowering that all GPUs share, with what only NVIDIA's have."""

from __future__ import annotations

import dataclasses

from gpukern.ir import Function
from gpukern.targets.gpu_tiles import describe
from gpukern.targets.ptx.architectures import ARCHITECTURES
from gpukern.targets.ptx.codegen import traits
from gpukern.tiles.gpu.lowering import lower_to_threads
from gpukern.tiles.lowering import Context


def lower(function: Function, context: Context) -> Function:
    machine = dataclasses.replace(
        describe(traits(context.arch), context), orders_zeros=ARCHITECTURES[context.arch] >= 80
    )
    return lower_to_threads(function, context, machine)
