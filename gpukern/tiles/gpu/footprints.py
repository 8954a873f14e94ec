"""The arrays that statements read and write, from which barriers and early copies follow."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Function, Op, Region, Statement, Value, walk_ops
from gpukern.ir.ops import ALL_ACCESSES, ATOMICS, WRITES
from gpukern.tiles.gpu.barriers import Touch
from gpukern.types import Array, Space

_KINDS = {"tile_load": None, "tile_store": None, "tile_atomic_add": "addition"}
_OF_A_THREAD = "thread"


class Footprints:
    """In a `disjoint` launch each argument is a memory of its own, and otherwise all are one."""

    def __init__(self, function: Function, dependences: Dependences, disjoint: bool) -> None:
        self.dependences, self.disjoint = dependences, disjoint
        self.arguments = [each for each in function.parameters if isinstance(each.type, Array)]

    def of(self, *statements: Statement) -> list[Touch]:
        """What they touch that other threads can, those nested in them included."""
        touches: list[Touch] = []
        for op in walk_ops(Region(statements)):
            if op.name in ALL_ACCESSES:
                writes, kind = op.name in WRITES, _KINDS.get(op.name, _OF_A_THREAD)
                touches += (Touch(each, writes, kind) for each in self.memories(op.operands[0]))
            if self.synchronises(op):
                touches += (Touch(x, True, _OF_A_THREAD) for x in self.memories(*self.arguments))
        return touches

    def synchronises(self, op: Op) -> bool:
        """Whether a thread may be handing data to another block, or waiting for some.

        That block may then write any argument, so the op counts as writing them all.
        """
        if op.name in ATOMICS:
            return any(map(self.dependences.is_used, op.results))
        return op.name == "fence"

    def memories(self, *arrays: Value) -> Iterator[Hashable]:
        for origin in self.dependences.origins(filter(_is_visible_to_others, arrays)):
            if (op := self.dependences.ops.get(origin)) is None:
                yield origin if self.disjoint else Space.GLOBAL
            else:
                yield op.allocation if op.allocation.shape is not None else Space.SHARED


def _is_visible_to_others(array: Value) -> bool:
    return isinstance(array.type, Array) and array.type.space in (Space.GLOBAL, Space.SHARED)
