"""The step between the pipeline and a target's lowering of tiles."""

from __future__ import annotations

import math
from collections.abc import Callable

from gpukern.analysis.alignment import Alignment
from gpukern.analysis.launch import Launch
from gpukern.errors import Triple
from gpukern.ir import Function, Value
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.runner import run_pass
from gpukern.signature import ArrayArgument, Leaf, Signature
from gpukern.structs import dataclass
from gpukern.tiles.accumulators import fuse_accumulators
from gpukern.types import Array


@dataclass(frozen=True)
class Context:
    """What a lowering may know besides the function."""

    arch: str
    signature: Signature
    launch: Launch
    """Its `example` may guide a choice, but the code must be right for any launch."""
    disjoint: bool
    """Whether no written argument overlaps another."""
    alignment: Alignment | None
    """On a GPU, with an example. What it answers of the example becomes the version's guards."""
    scratch_bytes: int = 0
    """The shared memory to leave for later passes, which may emulate collective ops in it."""

    @property
    def block(self) -> Triple:
        assert self.signature.block
        return self.signature.block

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    def arguments(self, function: Function) -> dict[Value, Leaf]:
        """For each array parameter its first word in the frame, its unit axis and its alignment."""
        arrays = [each for each in function.parameters if isinstance(each.type, Array)]
        leaves = [x for x in self.signature.leaves() if isinstance(x.argument, ArrayArgument)]
        return dict(zip(arrays, leaves, strict=True))


Lowering = Callable[[Function, Context], Function]
"""Replaces all tiles with what `flatten` takes, and keeps the function's parameters.

The function has no calls and no temporaries, and has passed `require_agreement`."""


def lower_tiles(function: Function, lower: Lowering, context: Context) -> Function:
    function = run_pass(fuse_accumulators, run_pass(remove_dead_code, function))
    return run_pass(lower, function, context)
