"""Cuts a graph into groups, each of which one loop nest computes with no array in between.

A nest has *outer* axes, whose every position is a *row*, and *inner* axes, which its reductions
walk. So a reduction joins the group that reads it if it has one result for each row. Any other is
computed first, by a group of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from gpukern.fusion.graph import Index, Kind, Node, loop_axes, operands_at, reduced_extents
from gpukern.jit.ordering import Order, Shape, dense_strides
from gpukern.structs import dataclass


@dataclass(eq=False)
class Location:
    """Where a run keeps an array or a scalar: `slot` is its number in the run's table."""

    slot: int
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    is_new: bool
    order: Order = None
    """That of a new array."""


@dataclass(frozen=True)
class Output:
    node: Node
    index: Index
    place: Location


@dataclass(eq=False)
class Group:
    outer: Shape
    inner: Shape
    is_partial: bool
    """Whether the first outer axis counts chunks of the inner ones."""
    level: int = 0
    """A group reads only what groups of lower levels wrote."""
    outputs: list[Output] = field(default_factory=list)
    reads: dict[tuple[Node, Index], Location] = field(default_factory=dict)
    computed: dict[tuple[Node, Index], None] = field(default_factory=dict)


class Grouping(NamedTuple):
    groups: list[Group]
    results: list[Location]
    """Those of the roots that are not stores."""
    cuts: list[str]


def group_graph(
    numbers: dict[Node, int], roots: Sequence[Node], overlaps: Collection[tuple[int, int, bool]]
) -> Grouping:
    """`overlaps` has each store and load that share memory, and whether they are the same view."""
    grouping = _Grouper(numbers).run(roots, in_place=True)
    if _overwrites_too_soon(grouping.groups, overlaps):
        grouping = _Grouper(numbers).run(roots, in_place=False)
        grouping.cuts.append(
            "an update overwrites elements that others still need, so it goes through a copy"
        )
    return grouping


def _overwrites_too_soon(groups: list[Group], overlaps: Collection[tuple[int, int, bool]]) -> bool:
    """A thread may overwrite what it alone reads, since it stores after its last load."""
    shared = {(store, load): is_same for store, load, is_same in overlaps}
    for position, writer in enumerate(groups):
        for output, reader in itertools.product(writer.outputs, groups[position:]):
            for (_, index), place in reader.reads.items():
                is_same = shared.get((output.place.slot, place.slot))
                is_own = is_same and reader is writer and index == output.index
                if is_same is not None and not is_own:
                    return True
    return False


class _Grouper:
    def __init__(self, numbers: dict[Node, int]) -> None:
        self._numbers = numbers
        self._slots = itertools.count(len(numbers))
        self._groups: list[Group] = []
        self._cuts: list[str] = []
        self._stored: dict[Node, tuple[Location, int]] = {}
        self._reducing: set[Node] = set()
        for node in numbers:
            if node.kind in (Kind.REDUCE, Kind.PARTIAL) or self._reducing & {*node.operands}:
                self._reducing.add(node)

    def run(self, roots: Sequence[Node], in_place: bool) -> Grouping:
        places = [self._given(r) if r.kind is Kind.STORE else self._new(r) for r in roots]
        results = {root: place for root, place in zip(roots, places, strict=True) if place.is_new}
        copies = []
        # Reductions go first, since they fix the nests that plain values may then join.
        for root, place in sorted(
            zip(roots, places, strict=True), key=lambda pair: pair[0] not in self._reducing
        ):
            if root.kind is not Kind.STORE:
                self._add(root, place)
            elif in_place:
                self._add(root.operands[0], place)
            elif result := results.get(root.operands[0]):
                copies.append((root, result, place))
            else:
                copies.append((root, staged := self._new(root), place))
                self._add(root.operands[0], staged)
        groups = sorted(
            self._groups,
            key=lambda group: (group.level, any(not out.place.is_new for out in group.outputs)),
        )
        for root, staged, place in copies:
            index, extents = _loops_over(root.shape)
            groups.append(Group(extents, (), False, outputs=[Output(root, index, place)]))
            groups[-1].reads[root, index] = staged
        return Grouping(groups, [place for place in places if place.is_new], self._cuts)

    def _given(self, node: Node) -> Location:
        return Location(
            self._numbers[node], node.dtype, node.shape, node.detail or (), is_new=False
        )

    def _new(self, node: Node) -> Location:
        strides = dense_strides(node.shape, node.order, node.dtype.itemsize)
        return Location(next(self._slots), node.dtype, node.shape, strides, True, node.order)

    def _add(self, root: Node, place: Location) -> int:
        """Has a group compute a node into a place, and gives the level of that group."""
        group, index = self._nest_for(root)
        self._visit(group, root, index, is_root=True)
        group.outputs.append(Output(root, index, place))
        for other in self._groups:
            if _nest(other) == _nest(group):
                other.outputs += group.outputs
                other.reads |= group.reads
                other.computed |= group.computed
                break
        else:
            self._groups.append(group)
        return group.level

    def _nest_for(self, root: Node) -> tuple[Group, Index]:
        index, extents = _loops_over(root.shape)
        if root.kind is Kind.PARTIAL:
            return Group(extents, reduced_extents(root), is_partial=True), index
        for reduction, at in self._nearest_reductions(root, index, set()):
            kept = sorted(loop_axes(at))
            rest = [axis for axis in range(len(extents)) if axis not in kept]
            inner = reduced_extents(reduction)
            if not rest or inner == tuple(extents[axis] for axis in rest):
                renamed = tuple(None if a is None else [*kept, *rest].index(a) for a in index)
                return Group(tuple(extents[axis] for axis in kept), inner, False), renamed
        if root not in self._reducing:
            for other in self._groups:
                for node, at in other.computed if not other.level else ():
                    if node.kind in (Kind.REDUCE, Kind.PARTIAL):
                        operand, walked = operands_at(node, at, len(other.outer))[0]
                        if operand.shape == root.shape:
                            return Group(other.outer, other.inner, other.is_partial), walked
        return Group(extents, (), False), index

    def _nearest_reductions(
        self, node: Node, index: Index, seen: set[tuple[Node, Index]]
    ) -> Iterator[tuple[Node, Index]]:
        if node.kind is Kind.REDUCE:
            yield node, index
        elif node in self._reducing and (node, index) not in seen:
            seen.add((node, index))
            for operand, at in operands_at(node, index, 0):
                yield from self._nearest_reductions(operand, at, seen)

    def _visit(self, group: Group, node: Node, index: Index, is_root: bool = False) -> None:
        if (node, index) in group.computed or (node, index) in group.reads:
            return
        if node.kind in (Kind.LOAD, Kind.SCALAR):
            group.reads[node, index] = self._given(node)
        elif is_root or self._fits(group, node, index):
            group.computed[node, index] = None
            for operand, at in operands_at(node, index, len(group.outer)):
                self._visit(group, operand, at)
        else:
            group.reads[node, index], level = self._store(node)
            group.level = max(group.level, level + 1)

    def _fits(self, group: Group, node: Node, index: Index) -> bool:
        if node not in self._reducing or node.kind is Kind.AXES:
            return True
        walked, rows = loop_axes(index), set(range(len(group.outer)))
        if node.kind is Kind.MAP:  # what follows a reduction is best done before it is broadcast
            return walked >= rows - ({0} if group.is_partial else set()) and (
                walked == rows or len(walked) == len(rows) + len(group.inner) - group.is_partial
            )
        return node.kind is Kind.REDUCE and walked == rows and reduced_extents(node) == group.inner

    def _store(self, node: Node) -> tuple[Location, int]:
        if node not in self._stored:
            place = self._new(node)
            self._stored[node] = place, self._add(node, place)
            if node.kind is not Kind.PARTIAL:
                self._cuts.append(
                    f"a reduction to shape {node.shape} must finish before what reads it can start"
                )
        return self._stored[node]


def _nest(group: Group) -> object:
    return group.outer, group.inner, group.is_partial, group.level


def _loops_over(shape: Shape) -> tuple[Index, Shape]:
    """The plain way to loop over a shape, and the extents of those loops."""
    loops = itertools.count()
    index = tuple(None if extent == 1 else next(loops) for extent in shape)
    return index, tuple(extent for extent in shape if extent != 1)
