"""The tiles that are not computed yet, as expressions over those that lie in memory."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpukern.ir import ZERO, Allocation, Op, Value
from gpukern.ir.ops import COSTLY, ELEMENTWISE, MATHS
from gpukern.targets.cpu.tiles.places import COLUMN, ROW, Axes, Place, axes_of, is_matrix
from gpukern.targets.cpu.tiles.routines import Indices, Routine
from gpukern.types import INT32

VIEWS = frozenset({"tile_broadcast", "tile_reshape", "tile_transpose"})
DEFERRED = VIEWS | ELEMENTWISE | {"tile_splat", "tile_arange"}
"""The ops that can give one element of a tile without computing the others."""
SLOW = COSTLY | MATHS.keys()

_MOST_REPEATED = 4  # ops


class Term(NamedTuple):
    """A tile as a nest walks it. `x + x.T` has two terms for `x`."""

    tile: Value
    axes: Axes

    @classmethod
    def whole(cls, tile: Value, along: int) -> Term:
        return cls(tile, axes_of(tile.tile, along))

    @property
    def walked(self) -> set[int]:
        return {axis for axis in self.axes if axis is not None}

    @property
    def along(self) -> int:
        """The tile's axis along which the lanes run."""
        return self.axes.index(COLUMN) if COLUMN in self.axes else 0

    @property
    def extents(self) -> tuple[int, int]:
        """Of a nest over just this term."""
        lengths = dict(zip(self.axes, self.tile.tile.shape, strict=True))
        return lengths.get(ROW, 1), lengths.get(COLUMN, 1)

    def operands(self, op: Op) -> list[Term]:
        """The terms from which `op`, its definition, computes it."""
        tiles = [each for each in op.operands if each.is_tile]
        if op.name not in VIEWS:
            return [Term(tile, self.axes) for tile in tiles]
        [tile] = tiles
        shape = tile.tile.shape
        if op.name == "tile_transpose":
            return [Term(tile, self.axes[::-1])]
        axes = self.axes if op.name == "tile_broadcast" else [min(self.walked, default=0)] * 2
        return [Term(tile, tuple(axes[n] if shape[n] > 1 else None for n in range(len(shape))))]


class Expression(NamedTuple):
    """What a nest computes at each point."""

    root: Term
    reads: Mapping[Term, Place]
    ops: Mapping[Term, Op]
    """Each after those of its operands."""

    @property
    def work(self) -> list[Op]:
        """The arithmetic that is done at every point."""
        full = (op for term, op in self.ops.items() if term.walked == self.root.walked)
        return [op for op in full if op.name in ELEMENTWISE]

    @property
    def is_slow(self) -> bool:
        return any(op.name in SLOW for op in self.work)

    def crossed(self) -> list[Term]:
        """The terms whose adjacent elements lie across the lanes."""
        matrices = (item for item in self.reads.items() if is_matrix(item[0].tile.tile))
        return [term for term, place in matrices if term.along != place.along]

    def allows_writing(self, place: Place) -> bool:
        """Whether each point reads of the place's buffer only the element that it would write."""
        strides = place.strides(place.axes)
        return all(
            each.buffer is not place.buffer or each.strides(term.axes) == strides
            for term, each in self.reads.items()
        )

    def evaluate(
        self, routine: Routine, indices: Indices, known: Mapping[Term, Value] = {}
    ) -> dict[Term, Value]:
        """Builds the terms that need no other indices than these, and are not `known` yet."""
        values = dict(known)

        def is_due(term: Term) -> bool:
            return term not in values and term.walked <= indices.keys()

        for term in filter(is_due, self.reads):
            values[term] = routine.load(routine.grid(self.reads[term], term.axes), indices)
        for term in filter(is_due, self.ops):
            op = self.ops[term]
            tiles = map(values.__getitem__, term.operands(op))
            operands = [next(tiles) if x.is_tile else routine.take(x) for x in op.operands]
            if op.name in ELEMENTWISE:
                type = op.value.scalar
                values[term] = routine.op(op.name, *operands, type=type, attribute=op.attribute)
            elif op.name == "tile_arange":
                lanes = (routine.spread(axis, indices[axis]) for axis in term.walked)
                values[term] = routine.cast(next(lanes, ZERO), INT32)
            else:
                [values[term]] = operands
        return values


class Graph:
    """Each tile in scope is *placed* in memory, or else *deferred* until a nest needs it."""

    def __init__(self) -> None:
        self.placed: dict[Value, Place] = {}
        self._ops: dict[Value, Op] = {}
        self._order: dict[Value, int] = {}

    def defer(self, op: Op) -> Value:
        self._ops[op.value] = op
        self._order[op.value] = len(self._order)
        return op.value

    def definition(self, tile: Value) -> Op | None:
        """That of a deferred tile."""
        return None if tile in self.placed else self._ops.get(tile)

    def source(self, term: Term) -> Term:
        """The term of which this one is a view, or else itself."""
        while (op := self.definition(term.tile)) and op.name in VIEWS:
            [term] = term.operands(op)
        return term

    def expression(self, root: Term) -> Expression:
        reads: dict[Term, Place] = {}
        ops: dict[Term, Op] = {}
        waiting = [root]
        while waiting:
            term = waiting.pop()
            if (op := self.definition(term.tile)) is None:
                reads[term] = self.placed[term.tile]
            elif term not in ops:
                ops[term] = op
                waiting += term.operands(op)
        in_order = sorted(ops, key=lambda term: self._order[term.tile])
        return Expression(root, reads, {term: ops[term] for term in in_order})

    def reached(self, tiles: Iterable[Value], stops: Container[Value] = ()) -> set[Value]:
        """The tiles, and all that computing them takes, but for what only `stops` take."""
        found: set[Value] = set()
        waiting = list(tiles)
        while waiting:
            if (tile := waiting.pop()) not in found:
                found.add(tile)
                if tile not in stops and (op := self.definition(tile)):
                    waiting += (each for each in op.operands if each.is_tile)
        return found

    def buffers(self, tiles: Iterable[Value], stops: Container[Value] = ()) -> set[Allocation]:
        """Those on which the tiles rest."""
        return {self.placed[x].buffer for x in self.reached(tiles, stops) if x in self.placed}

    def is_worth_keeping(self, tile: Value) -> bool:
        """Whether reading a deferred tile would be quicker than computing it again.

        Not so for a view, nor for a few quick ops on indices and on smaller tiles, such as a mask.
        """
        if (op := self.definition(tile)) is None or op.name not in ELEMENTWISE:
            return False
        count, waiting = 0, [tile]
        while waiting:
            if (op := self.definition(each := waiting.pop())) is None:
                if each.tile.size == tile.tile.size:
                    return True
                continue
            count += op.name in ELEMENTWISE
            if count > _MOST_REPEATED or op.name in SLOW:
                return True
            waiting += tiles_among(op.operands)
        return False


def tiles_among(values: Iterable[Value]) -> Sequence[Value]:
    return [each for each in values if each.is_tile]
