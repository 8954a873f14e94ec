"""Orders a recorded graph's loads and stores, once it is known which arrays share memory.

A trace records each use of an array as a new load, and compares no addresses. Here equal loads and
equal operations become one, and the graph is cut into *stages*, which run one after another. Within
a stage nothing reads part of what it has stored, so all its loads can come before all its stores.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from gpukern.fusion.graph import BROADCAST, Kind, Node, in_order
from gpukern.fusion.storage import Storage
from gpukern.jit.ordering import dense_strides

_identity = attrgetter("identity")


class Aliasing(NamedTuple):
    """How some arrays, known by their positions, lie to each other."""

    same: tuple[int, ...]
    """For each, the first that is the very same view. Only such firsts are in `overlaps`."""
    overlaps: tuple[tuple[int, int], ...]
    """Each that is written, with each other that may share memory with it."""


def aliasing(arrays: Sequence[Storage], written: Sequence[int]) -> Aliasing:
    firsts: dict[object, int] = {}
    same = tuple(map(firsts.setdefault, map(_identity, arrays), itertools.count()))
    overlaps = []
    for one in {*map(same.__getitem__, written)} if written else ():
        start, end = arrays[one].start, arrays[one].end
        for other in firsts.values():
            if start < arrays[other].end and arrays[other].start < end and other != one:
                overlaps.append((one, other))  # noqa: PERF401
    return tuple.__new__(Aliasing, (same, tuple(overlaps)))


class Stage(NamedTuple):
    values: dict[int, Node]
    """What it computes into new arrays, by their slots, which are negative."""
    stores: list[Node]

    @property
    def roots(self) -> list[Node]:
        return [*self.values.values(), *self.stores]


def cut_into_stages(
    roots: Sequence[Node], slots: Sequence[int], known: Aliasing, are_equal: Callable[..., bool]
) -> list[Stage]:
    """The roots are values and then stores. The first value goes to slot -1, the next to -2.

    `slots` are those of the arrays that `known` counts. `are_equal` compares the scalars in two.
    """
    return _Stager(roots, slots, known, are_equal).stages()


class _Stager:
    def __init__(
        self,
        roots: Sequence[Node],
        slots: Sequence[int],
        known: Aliasing,
        are_equal: Callable[..., bool],
    ) -> None:
        self._roots, self._nodes = roots, in_order(roots)
        self._array = {slot: slots[first] for slot, first in zip(slots, known.same, strict=True)}
        self._meets: dict[int, set[int]] = {array: set() for array in self._array.values()}
        for one, other in known.overlaps:
            self._meets[slots[one]].add(slots[other])
            self._meets[slots[other]].add(slots[one])
        self._first: dict[Node, Node] = {}
        """For each node, the first that is equal to it. Only those are in the tables below."""
        self._window: dict[Node, tuple[int, int]] = {}
        """The first and last stages in which all that a value reads is as it was when recorded."""
        self._writer: dict[Node, Node] = {}
        """For a load, the last earlier store to the same view."""
        self._stage: dict[Node, int] = {}
        self._stages = [Stage({}, [])]
        self._order_accesses()
        self._merge_equals(are_equal)
        self._built: dict[tuple[Node, int], Node] = {}
        self._kept: dict[Node, int] = {}
        self._slots = itertools.count(-1, -1)

    def _order_accesses(self) -> None:
        """Slots count in the program's order. A stage ends where a part of a store is used."""
        accesses = [node for node in self._nodes if node.kind in (Kind.LOAD, Kind.STORE)]
        pending: dict[int, Node] = {}
        loads: dict[int, Node] = {}
        writers: dict[int, Node] = {}
        ready: dict[int, int] = {}
        for node in sorted(accesses, key=attrgetter("slot")):
            array = self._array[node.slot]
            if not self._meets[array].isdisjoint(pending):
                self._stages[-1].stores.extend(pending.values())
                self._stages.append(Stage({}, []))
                pending = {}
            stage = len(self._stages) - 1
            if node.kind is Kind.STORE:
                for changed in (array, *self._meets[array]):
                    ready[changed] = stage + (changed != array)
                    if load := loads.pop(changed, None):
                        self._window[load] = self._window[load][0], stage
                pending[array] = writers[array] = self._first[node] = node
                self._stage[node] = stage
            elif self._first.setdefault(node, loads.setdefault(array, node)) is node:
                self._window[node] = ready.get(array, 0), len(accesses)
                if array in writers:
                    self._writer[node] = writers[array]
        self._stages[-1].stores.extend(pending.values())

    def _merge_equals(self, are_equal: Callable[..., bool]) -> None:
        """Equal scalars count as one only as the same operand of operations that are then equal.

        Sharing a parameter wherever two happened to be equal would make kernels depend on values.
        """
        seen: dict[object, list[Node]] = {}
        for node in self._nodes:
            if node.kind is Kind.SCALAR:
                self._first[node], self._window[node] = node, (0, len(self._nodes))
            if node.kind in (Kind.LOAD, Kind.STORE, Kind.SCALAR):
                continue
            operands = self._operands(node)
            parts = (each.dtype if each.kind is Kind.SCALAR else each for each in operands)
            key = node.kind, node.detail, node.dtype, node.shape, node.order, *parts
            for other in seen.setdefault(key, []):
                pairs = zip(operands, self._operands(other), strict=True)
                if all(a is b or are_equal(a.slot, b.slot) for a, b in pairs):
                    self._first[node] = other
                    break
            else:
                seen[key].append(node)
                starts, ends = zip(*map(self._window.__getitem__, operands), strict=True)
                self._first[node], self._window[node] = node, (max(starts), min(ends))

    def _operands(self, node: Node) -> list[Node]:
        return [self._first[operand] for operand in node.operands]

    def stages(self) -> list[Stage]:
        """A value is computed in the first stage that uses it, or before its operands change."""
        values = [self._first[root] for root in self._roots if root.kind is not Kind.STORE]
        needed = dict.fromkeys(values, len(self._stages) - 1)
        # Of equal loads, the first in the program need not be the first among the nodes.
        loads = [node for node in self._nodes if node.kind is Kind.LOAD]
        for node in [*(each for each in reversed(self._nodes) if each.operands), *loads]:
            if self._first[node] is not node:
                continue
            if node.kind is not Kind.STORE:
                earliest, latest = self._window[node]
                self._stage[node] = (
                    min(needed[node], latest) if earliest <= latest else needed[node]
                )
            for operand in self._operands(node):
                needed[operand] = min(needed.get(operand, len(self._stages)), self._stage[node])
        for value, slot in [*zip(values, self._slots, strict=False)]:
            self._keep(value, slot)
        for number, stage in enumerate(self._stages):
            stage.stores[:] = [self._store(node, number) for node in stage.stores]
        return self._stages

    def _keep(self, node: Node, slot: int) -> int:
        """Has a value's own stage put it in a new array."""
        stage = self._stage.get(node, len(self._stages) - 1)  # A scalar has none.
        value = self._value(node, stage)
        if value.order != node.order:
            value = Node(Kind.MAP, BROADCAST, node.dtype, node.shape, (value,), node.order)
        self._stages[stage].values[slot] = value
        return self._kept.setdefault(node, slot)

    def _store(self, node: Node, stage: int) -> Node:
        array = self._array[node.slot]
        overlaps = (array, True), *((other, False) for other in sorted(self._meets[array]))
        operands = (self._value(self._operands(node)[0], stage),)
        form = node.kind, node.detail, node.dtype, node.shape
        return Node(*form, operands, node.order, array, overlaps)

    def _value(self, node: Node, stage: int) -> Node:
        """A node for a stage's own graph."""
        if node.kind is Kind.SCALAR:
            return node
        if found := self._built.get((node, stage)):
            return found
        kind, detail, slot, operands = node.kind, node.detail, node.slot, []
        writer = self._writer.get(node)
        if stage > (self._window[node][1] if kind is Kind.LOAD else self._stage[node]):
            kind, detail = Kind.LOAD, dense_strides(node.shape, node.order, node.dtype.itemsize)
            slot = self._kept.get(node) or self._keep(node, next(self._slots))
        elif writer and self._stage[writer] == stage:
            return self._value(self._operands(writer)[0], stage)
        elif kind is Kind.LOAD:
            slot = self._array[slot]
        else:
            for operand in self._operands(node):  # A comprehension would deepen the recursion.
                operands.append(self._value(operand, stage))  # noqa: PERF401
        built = Node(kind, detail, node.dtype, node.shape, tuple(operands), node.order, slot)
        return self._built.setdefault((node, stage), built)
