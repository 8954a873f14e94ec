"""Chooses the layout in which each tile is computed, its *home*, so that few ever change it.

Some ops propose a layout: a product for its accumulator, a load or a store one that coalesces. An
accepted one propagates through all the elementwise ops, views, loops and branches that it can
reach. Larger tiles are settled first, and then propose for the smaller ones that are reduced from
them or broadcast to them. A tile that is cheap to compute has no say: each use computes it anew.
"""

from __future__ import annotations

import enum
import heapq
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import field

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Function, If, Loop, Op, Value, walk, walk_ops
from gpukern.ir.ops import COSTLY, ELEMENTWISE, MATHS, TILE_ACCESSES, TILE_REDUCTIONS
from gpukern.structs import dataclass
from gpukern.tiles.gpu.layouts import (
    IndexMap,
    Layout,
    axis_bits,
    bits_of,
    coalesced,
    in_order,
    projecting,
    same_index,
    transposing,
)
from gpukern.tiles.gpu.machine import Machine
from gpukern.tiles.gpu.products import (
    Product,
    can_accumulate,
    plan_product,
    result_layout,
    unit_for,
)
from gpukern.tiles.gpu.windows import Window, Windows
from gpukern.types import Tile

_MOST_RECOMPUTED_OPS = 16
_REARRANGEMENTS = ("tile_transpose", "tile_reshape")
VIEWS = frozenset({*_REARRANGEMENTS, "tile_broadcast"})
"""These give other names to a tile's elements, and so need no code."""


@dataclass
class Plan:
    homes: dict[Value, Layout] = field(default_factory=dict)
    deferred: dict[Value, Op] = field(default_factory=dict)
    """The views and the cheap tiles, which are built where they are used."""
    windows: dict[Op, Window] = field(default_factory=dict)
    products: dict[Op, Product] = field(default_factory=dict)
    readers: dict[Value, dict[Op, list[Layout]]] = field(default_factory=dict)
    """The tiles that go to shared memory, with the products that read them there, and how."""

    def rearranged_by(self, value: Value) -> Op | None:
        op = self.deferred.get(value)
        return op if op and op.name in _REARRANGEMENTS else None

    def is_shared(self, factor: Value, product: Op) -> bool:
        while view := self.rearranged_by(factor):
            factor = view.operands[0]
        return product in self.readers.get(factor, {})

    def readings(self, value: Value) -> tuple[Layout, ...]:
        return tuple(layout for each in self.readers[value].values() for layout in each)


def source_map(op: Op) -> IndexMap:
    """From the indices of a view to those of its operand."""
    shape = op.value.tile.shape
    if op.name == "tile_broadcast":
        return projecting(shape, op.operands[0].tile.shape)
    return transposing(shape) if op.name == "tile_transpose" else same_index


def _view_map(op: Op) -> IndexMap | None:
    """The inverse of `source_map`, which a broadcast lacks."""
    if op.name == "tile_broadcast":
        return None
    return transposing(op.operands[0].tile.shape) if op.name == "tile_transpose" else same_index


def access_layout(tile: Tile, window: Window, machine: Machine) -> Layout:
    axis = tile.ndim - 1 if window.axis is None else window.axis
    return coalesced(tile.shape, axis, window.width, tile.element.itemsize, machine.thread_bits)


def thread_layout(machine: Machine) -> Layout:
    """That of a tile whose element `n` belongs to thread `n`."""
    return in_order((machine.threads,), bits_of(machine.threads - 1), machine.thread_bits)


def make_plan(
    function: Function, dependences: Dependences, windows: Windows, machine: Machine
) -> Plan:
    planner = _Planner(machine)
    ops = [op for op in walk_ops(function.body) if op.has_tile]
    products = [op for op in ops if op.name == "tile_matmul"]
    planner.plan.windows = {op: windows[op] for op in ops if op.name in TILE_ACCESSES}
    for op in ops:
        planner.link_op(op)
    for statement in walk(function.body):
        if isinstance(statement, If | Loop):
            planner.link_paths(statement)
    chained = _chained(products, dependences)
    own = {op: result_layout(op, machine, op in chained) for op in products}
    for op, layout in own.items():
        priority = _Priority.UNIT if unit_for(op, machine) else _Priority.PRODUCT
        planner.propose(op.value, layout, priority)
    planner.propagate()
    for op, layout in own.items():
        planner.plan_factors(op, layout)
    return planner.plan


def _chained(products: Sequence[Op], dependences: Dependences) -> set[Op]:
    """The products whose left factor comes from another, and those others."""
    found = set()
    for op in products:
        behind = dependences.behind(op.operands[:1], lambda value: value.is_tile)
        if earlier := [each for each in products if each.value in behind]:
            found |= {op, *earlier}
    return found


class _Priority(enum.IntEnum):
    """Among tiles of one size, in the order in which proposals are accepted."""

    UNIT = enum.auto()
    PRODUCT = enum.auto()
    LARGER_TILE = enum.auto()
    THREADS = enum.auto()
    ACCESS = enum.auto()
    REDUCTION = enum.auto()
    DEFAULT = enum.auto()


class _Planner:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.plan = machine, Plan()
        self.links: dict[Value, list[tuple[Value, IndexMap]]] = defaultdict(list)
        """For each tile, the others whose home follows from its own."""
        self.costs: dict[Value, int] = {}
        """The ops that it takes to compute each cheap tile."""
        self.adaptable: set[Value] = set()
        """The tiles that serve in any layout, so that their uses need not agree."""
        self.proposals: list[tuple[tuple[int, ...], Value, Layout]] = []
        self.order = itertools.count()

    def propose(self, value: Value, layout: Layout, priority: _Priority, width: int = 1) -> None:
        key = -value.tile.size, priority, -width, next(self.order)
        heapq.heappush(self.proposals, (key, value, layout))

    def link(
        self,
        user: Value,
        used: Value,
        there: IndexMap = same_index,
        back: IndexMap | None = same_index,
    ) -> None:
        self.links[user].append((used, there))
        if back and used not in self.adaptable:
            self.links[used].append((user, back))

    def link_paths(self, statement: If | Loop) -> None:
        if isinstance(statement, If):
            rows = [statement.results, statement.then.yields, statement.otherwise.yields]
        else:
            rows = [statement.carried, statement.initial, statement.body.yields, statement.results]
        for merged, *others in zip(*rows, strict=True):
            if merged.is_tile:
                self.propose_default(merged)
                for other in others:
                    self.link(merged, other)

    def link_op(self, op: Op) -> None:
        machine, tiles = self.machine, [each for each in op.operands if each.is_tile]
        if op.results and op.value.is_tile:
            self.propose_default(op.value)
            self.note_cost(op, tiles)
        if op.name in ELEMENTWISE:
            for tile in tiles:
                self.link(op.value, tile)
        elif op.name in VIEWS:
            self.link(op.value, tiles[0], source_map(op), _view_map(op))
        elif op.name == "tile_matmul":
            self.link(op.value, tiles[2])
        elif op.name in TILE_ACCESSES:
            tile, window = (tiles or op.results)[0], self.plan.windows[op]
            self.propose(
                tile, access_layout(tile.tile, window, machine), _Priority.ACCESS, window.width
            )
        elif op.name in ("tile_from_threads", "tile_to_threads"):
            self.propose((tiles or op.results)[0], thread_layout(machine), _Priority.THREADS)
        elif op.name in TILE_REDUCTIONS and op.value.is_tile:
            shape = tiles[0].tile.shape
            kept = (1, shape[1]) if op.axis == 0 else (shape[0], 1)
            self.links[tiles[0]].append((op.value, projecting(shape, kept)))
            bits = axis_bits(shape, 1 - op.axis) + axis_bits(shape, op.axis)
            self.propose(tiles[0], in_order(shape, bits, machine.thread_bits), _Priority.REDUCTION)

    def propose_default(self, value: Value) -> None:
        self.propose(
            value, access_layout(value.tile, Window(None), self.machine), _Priority.DEFAULT
        )

    def note_cost(self, op: Op, tiles: Sequence[Value]) -> None:
        is_simple = op.name in ELEMENTWISE and op.name not in MATHS and op.name not in COSTLY
        if is_simple or op.name in (*VIEWS, "tile_splat", "tile_arange"):
            cost = is_simple + sum(self.costs.get(x, _MOST_RECOMPUTED_OPS + 1) for x in tiles)
            if cost <= _MOST_RECOMPUTED_OPS:
                self.costs[op.value] = cost
        if op.value in self.costs or op.name in VIEWS:
            self.plan.deferred[op.value] = op
        if op.value in self.costs or op.name == "tile_broadcast":
            self.adaptable.add(op.value)

    def propagate(self) -> None:
        homes = self.plan.homes
        while self.proposals:
            pending = [heapq.heappop(self.proposals)[1:]]
            while pending:
                value, layout = pending.pop()
                if value in homes:
                    continue
                homes[value] = layout
                for other, index_map in self.links[value]:
                    following = layout.mapped(index_map, other.tile.shape)
                    if other.tile.size < value.tile.size:
                        self.propose(other, following, _Priority.LARGER_TILE)
                    else:
                        pending.append((other, following))

    def plan_factors(self, op: Op, own: Layout) -> None:
        plan, home = self.plan, self.plan.homes[op.value]
        result = home if can_accumulate(unit_for(op, self.machine), home) else own
        product = plan_product(op, self.machine, result, plan.homes[op.operands[0]])
        plan.products[op] = product
        for value, layout in zip(op.operands, (product.left, product.right), strict=False):
            root, reading = value, layout
            while view := plan.rearranged_by(root):
                root = view.operands[0]
                reading = reading.mapped(source_map(view), root.tile.shape)
            is_in_place = root in self.adaptable or plan.homes[root].threads == reading.threads
            if not (product.unit and is_in_place):
                plan.readers.setdefault(root, {}).setdefault(op, []).append(reading)
