"""Expresses a thread's position in the indices that hardware has, for one block shape."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gpukern.errors import CompileError, Triple
from gpukern.ir import (
    ONE,
    OPS,
    WARP_SIZE,
    Builder,
    Constant,
    Effect,
    Function,
    Op,
    Parameter,
    Value,
)
from gpukern.ir.ops import POSITION, TILES
from gpukern.passes.rewriter import Built, Rewriter, rewrite_ops
from gpukern.signature import HEADER_WORDS
from gpukern.types import INT64, Scalar, Space


def position(
    builder: Builder, name: str, axis: int, block: Triple | None, type: Scalar = INT64
) -> Value:
    if block and name == "block_dim":
        return Constant(type, block[axis])
    if block and name == "thread_index" and block[axis] == 1:
        return Constant(type, 0)
    return builder.op(name, type=type, attribute=axis)


def rank_in_block(builder: Builder, block: Triple | None = None, type: Scalar = INT64) -> Value:
    """A thread's number in its block, with x fastest."""
    rank = position(builder, "thread_index", 2, block, type)
    for axis in (1, 0):
        rank = builder.op("mul", rank, position(builder, "block_dim", axis, block, type))
        rank = builder.op("add", rank, position(builder, "thread_index", axis, block, type))
    return rank


def lane(builder: Builder, block: Triple | None, type: Scalar = INT64) -> Value:
    return builder.op("and", rank_in_block(builder, block, type), Constant(type, WARP_SIZE - 1))


def resolve_positions(function: Function, block: Triple | None, forall: int | None) -> Function:
    """For a `forall` of that rank, the body also gets a test that the index is in the shape."""
    if forall is not None and block is not None:
        return _Forall(block, forall).run(function)

    def resolve(builder: Builder, op: Op) -> Value:
        match op.name, op.attribute:
            case "lane", _:
                return lane(builder, block)
            case "global_index", (int(axis), _):
                size = position(builder, "block_dim", axis, block)
                return builder.op("global_id", size, attribute=axis)
            case "global_size", (int(axis), _):
                sizes = (position(builder, name, axis, block) for name in ("grid_dim", "block_dim"))
                return builder.op("mul", *sizes)
        return position(builder, op.name, op.axis, block)

    return rewrite_ops(function, POSITION, resolve)


def check_forall(op: Op, rank: int) -> None:
    """Refuses an op that has no meaning in a `forall`, where the launch picks the blocks."""
    if op.name in ("global_index", "global_size"):
        _, asked = op.attribute_as(tuple)
        if asked != rank:
            raise CompileError(
                f"this kernel asks for {asked} grid axes, but the shape given to forall has {rank}",
                op.span,
                f"Use gk.grid({rank}), or pass a shape with {asked} axes.",
            )
        return
    if op.name in POSITION:
        feature = "block and thread indices"
    elif op.name in TILES:
        feature = "tiles"
    elif OPS[op.name].effect is Effect.BLOCK:
        feature = "barriers"
    elif OPS[op.name].effect is Effect.WARP:
        feature = "warp operations"
    elif op.name == "allocate" and op.allocation.space is Space.SHARED:
        feature = "shared memory"
    else:
        return
    raise CompileError(
        f"forall cannot run a kernel that uses {feature}: it chooses the blocks itself",
        op.span,
        "Launch it as kernel[grid, block](...), or take indices from gk.grid().",
    )


class _Forall(Rewriter):
    def __init__(self, block: Triple, rank: int) -> None:
        super().__init__()
        self.block = block
        self.extents = [Parameter(INT64, f"shape{n}", HEADER_WORDS + n) for n in range(rank)]
        self.indices: list[Value] = []

    def visit_function(self, function: Function) -> Sequence[Value]:
        extents: Sequence[Value] = self.extents or [ONE]
        self.indices = self.decompose(extents)
        tests = [self.op("lt", *pair) for pair in zip(self.indices, extents, strict=True)]
        inside = functools.reduce(lambda a, b: self.op("and", a, b), tests)
        return self.branch(inside, lambda: self.splice(function.body))

    def hardware(self, name: str, axis: int) -> Value:
        return position(self, name, axis, self.block)

    def within(self, tile: Value, axis: int) -> Value:
        first = self.op("mul", tile, self.hardware("block_dim", axis))
        return self.op("add", first, self.hardware("thread_index", axis))

    def decompose(self, extents: Sequence[Value]) -> list[Value]:
        rows = self.op("mul", self.hardware("block_index", 1), self.hardware("grid_dim", 0))
        rest = self.op("add", rows, self.hardware("block_index", 0))
        indices = []
        for axis, extent in enumerate(reversed(extents)):
            tile = rest
            if axis < len(extents) - 1:
                tiles = extent
                if axis < 2:
                    full = self.op("sub", extent, ONE), self.hardware("block_dim", axis)
                    tiles = self.op("add", self.op("floordiv", *full), ONE)
                tile, rest = self.op("mod", rest, tiles), self.op("floordiv", rest, tiles)
            indices.append(self.within(tile, axis) if axis < 2 else tile)
        return indices[::-1]

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "global_index":
            return self.indices[int(op.attribute_as(tuple)[0])]
        if op.name == "global_size":
            return self.extents[int(op.attribute_as(tuple)[0])]
        return self.copy(op, operands)
