"""A group as a loop nest: its statements in order, each in the loop where it belongs.

No size and no scalar's value is part of a nest, so equal nests share one kernel.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import field
from typing import NamedTuple

import numpy as np

from gpukern.fusion.graph import Index, Kind, Node, Operation, in_order, loop_axes, operands_at
from gpukern.fusion.grouping import Group, Output
from gpukern.fusion.layout import LoopLayout
from gpukern.structs import dataclass
from gpukern.types import DType

_WORTH_KEEPING = frozenset({"exp", "exp2", "expm1", "log", "log1p", "power", "tanh", "sin", "cos"})


class Load(NamedTuple):
    result: str
    array: str
    loops: tuple[int, ...]
    """The loop that indexes each axis of the array."""


class Store(NamedTuple):
    array: str
    loops: tuple[int, ...]
    value: str


class Apply(NamedTuple):
    result: str
    dtype: DType
    operation: Operation
    operands: tuple[str, ...]


class Reduction(NamedTuple):
    """Runs `body` in the inner loops, and combines the values of `term`."""

    result: str
    dtype: DType
    combine: np.ufunc
    identity: float
    body: tuple[Statement, ...]
    term: str


Statement = Load | Store | Apply | Reduction


class LoopNest(NamedTuple):
    """For each row: `before`, then `inside` in the inner loops, then `after`."""

    sizes: tuple[str, ...]
    """The extent of each loop, and then the length of a chunk if there are chunks."""
    scalars: tuple[str, ...]
    arrays: tuple[str, ...]
    outer: range
    inner: range
    chunked: int | None
    """The inner loop of which each position of the first outer loop takes one chunk."""
    has_warps: bool
    is_update: bool
    """Whether it overwrites an array, which it may also read."""
    before: tuple[Statement, ...]
    inside: tuple[Statement, ...]
    after: tuple[Statement, ...]


def build_nest(group: Group, layout: LoopLayout) -> tuple[LoopNest, tuple[int, ...]]:
    """The nest, and the slots of its scalars. Its arrays are the layout's, in order."""
    builder = _NestBuilder(group, layout)
    return builder.build(), tuple(builder.scalars.values())


@dataclass
class _Scope:
    statements: list[Statement] = field(default_factory=list)
    names: dict[tuple[Node, Index], str] = field(default_factory=dict)


class _NestBuilder:
    def __init__(self, group: Group, layout: LoopLayout) -> None:
        self._group, self._layout = group, layout
        self._row = _Scope()
        self._names = map("v{}".format, itertools.count(1))
        self.scalars: dict[str, int] = {}
        self._arrays = {key: f"a{number}" for number, key in enumerate(layout.accesses)}
        self._kept: dict[tuple[Node, Index], Output] = {}
        self._waiting = list(group.outputs)
        """The outputs that no reduction's loop has stored."""

    def build(self) -> LoopNest:
        group, layout = self._group, self._layout
        # Every value is computed before any is stored, so an update never reads its own result.
        loop, after = _Scope(), _Scope()
        for node, index in group.computed:
            if node.kind is Kind.REDUCE:  # first, so that what they keep is there to be used
                self._value(node, index, loop)
        values = [self._value(output.node, output.index, loop) for output in self._waiting]
        for output, value in zip(self._waiting, values, strict=True):
            store = Store(*self._element(output.place.slot, output.index), value)
            (loop if self._is_inner(output.index) else after).statements.append(store)
        sizes = tuple(f"n{number}" for number in range(len(layout.extents)))
        return LoopNest(
            sizes if layout.chunked is None else (*sizes, "chunk"),
            tuple(self.scalars),
            tuple(self._arrays.values()),
            range(layout.outer),
            range(layout.outer, len(layout.extents)),
            layout.chunked,
            layout.has_warps,
            any(not output.place.is_new for output in group.outputs),
            *(tuple(scope.statements) for scope in (self._row, loop, after)),
        )

    def _is_inner(self, index: Index) -> bool:
        return any(axis >= len(self._group.outer) for axis in loop_axes(index))

    def _element(self, slot: int, index: Index) -> tuple[str, tuple[int, ...]]:
        return self._arrays[slot, index], self._layout.accesses[slot, index].loops

    def _value(self, node: Node, index: Index, loop: _Scope) -> str:
        """The name of an element. One that is the same along its row is computed before `loop`."""
        scope = loop if self._is_inner(index) else self._row
        if (node, index) not in scope.names:
            scope.names[node, index] = self._compute(node, index, scope)
        return scope.names[node, index]

    def _compute(self, node: Node, index: Index, scope: _Scope) -> str:
        place = self._group.reads.get((node, index))
        if place and node.kind is Kind.SCALAR:
            name = f"s{len(self.scalars)}"
            self.scalars[name] = place.slot
            return name
        if output := self._kept.get((node, index)):
            place = output.place
        if place:
            return _add(scope, Load(next(self._names), *self._element(place.slot, index)))
        operands = operands_at(node, index, len(self._group.outer))
        if node.kind in (Kind.REDUCE, Kind.PARTIAL):
            return self._reduce(node.detail[0], node.dtype, *operands[0])
        names = []
        for operand, at in operands:  # A comprehension would deepen the recursion.
            names.append(self._value(operand, at, scope))
        if node.kind is Kind.AXES:
            return names[0]
        return _add(scope, Apply(next(self._names), node.dtype, node.detail, tuple(names)))

    def _reduce(self, combine: np.ufunc, dtype: DType, operand: Node, index: Index) -> str:
        loop = _Scope()
        term = self._value(operand, index, loop)
        self._store_on_the_way(loop)
        self._keep(operand, index, loop)
        body, identity = tuple(loop.statements), _identity(combine, dtype)
        return _add(self._row, Reduction(next(self._names), dtype, combine, identity, body, term))

    def _store_on_the_way(self, loop: _Scope) -> None:
        """Stores the new arrays whose elements a reduction's loop has, to save them a loop."""
        for output in [*self._waiting]:
            name = loop.names.get((output.node, output.index))
            if name and output.place.is_new and output not in self._kept.values():
                loop.statements.append(Store(*self._element(output.place.slot, output.index), name))
                self._waiting.remove(output)

    def _keep(self, node: Node, index: Index, loop: _Scope) -> None:
        """Stores a costly term of a reduction in a result that needs it again, as in a softmax."""
        if node.kind is not Kind.MAP or node.detail.name not in _WORTH_KEEPING:
            return
        for output in self._waiting:
            if (
                output.place.is_new
                and (output.index, output.place.dtype) == (index, node.dtype)
                and (node, index) not in self._kept
                and output not in self._kept.values()
                and node in in_order([output.node])
            ):
                self._kept[node, index] = output
                element = self._element(output.place.slot, index)
                loop.statements.append(Store(*element, loop.names[node, index]))


def _add(scope: _Scope, statement: Load | Apply | Reduction) -> str:
    scope.statements.append(statement)
    return statement.result


def _identity(combine: np.ufunc, dtype: DType) -> float:
    if combine.identity is not None:
        return int(combine.identity)
    least, greatest = (False, True) if dtype.kind == "b" else (-math.inf, math.inf)
    if dtype.kind in "iu":
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return greatest if combine is np.minimum else least
