"""Turns a graph into launches, remembers them, and runs them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from types import FunctionType
from typing import Any, NamedTuple, cast

from gpukern.arrays import memory
from gpukern.arrays.descriptors import Descriptor, describe
from gpukern.fusion.body import FusedBody, fused
from gpukern.fusion.graph import Kind, Node, in_order, overlaps_of, weight_of
from gpukern.fusion.grouping import Group, group_graph
from gpukern.fusion.layout import lay_out
from gpukern.fusion.nest import LoopNest, build_nest
from gpukern.fusion.stages import Aliasing, Stage, aliasing, cut_into_stages
from gpukern.fusion.steps import Step, items_at
from gpukern.jit import devices
from gpukern.jit.kernel import Kernel
from gpukern.jit.ordering import Shape
from gpukern.runtime.device import BlockLimitError, Device
from gpukern.signature import Options
from gpukern.structs import dataclass

_PLANS, _RECENT, _KERNELS = 256, 16, 1024
_EXACT = frozenset(
    "add subtract multiply divide negative absolute square sqrt where broadcast "  # noqa: SIM905
    "less less_equal greater greater_equal equal not_equal".split()
)
"""The operations on real floats that have one right result."""
_start = attrgetter("start")


@dataclass(eq=False, slots=True)
class Plan:
    """The launches for one graph. It holds none of the arrays."""

    steps: tuple[Step, ...]
    spare: tuple[Any, ...]
    """What follows the graph's inputs in a run's list, where negative slots reach it."""
    results: tuple[tuple[int, Descriptor], ...]
    """The slot of each root that is not a store."""
    stages: Sequence[Stage]
    equal: Sequence[tuple[int, int]]
    """The slots of scalars that it takes to be equal."""
    extents: frozenset[Shape]
    """Those of its steps' loops."""
    operations: int
    work: int
    """The operations on elements, in all."""
    is_exact: bool
    """Whether NumPy would give the same bits."""

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Launches, and gives the list in which the results are."""
        values = [*inputs, *self.spare]
        for step in self.steps:
            for slot, allocate in step.allocations:
                values[slot] = allocate()
            try:
                step.launch.start(*step.operands(values))
            except BlockLimitError:
                step.start_in_smaller_blocks(step.operands(values))
            for slot in step.releases:
                values[slot] = None
        return values


class _Graph(NamedTuple):
    """What is kept for some roots: a plan for each way in which their arrays have met."""

    slots: Sequence[int]
    """Those of the arrays."""
    written: Sequence[int]
    """Positions among those."""
    plans: dict[object, Plan]
    recent: dict[object, Plan]
    """The same by the arrays' addresses, which a loop repeats."""


class Planner:
    """The nodes, plans and kernels of one function. Threads may race to make one, harmlessly."""

    def __init__(self) -> None:
        self.nodes: dict[object, Any] = {}
        """What traces have recorded, by what it was made of. Equal graphs are then one object."""
        self._graphs: dict[object, _Graph] = {}
        self._plans = 0
        self._kernels: dict[LoopNest, Kernel] = {}

    def plan(
        self, roots: Sequence[Node], inputs: Sequence[Any], device: Device, keep_there: bool
    ) -> Plan:
        """What makes a new array for each root that is a value, and then the stores that follow."""
        if (graph := self._graphs.get(key := tuple(roots))) is None:
            nodes = [node for node in in_order(roots) if node.kind in (Kind.LOAD, Kind.STORE)]
            written = [at for at, node in enumerate(nodes) if node.kind is Kind.STORE]
            graph = self._graphs[key] = _Graph([node.slot for node in nodes], written, {}, {})
        arrays = [*map(inputs.__getitem__, graph.slots)]
        plan = graph.recent.get(addresses := (device, keep_there, *map(_start, arrays)))
        if plan is None or (plan.equal and not _still_equal(plan, inputs)):
            known = aliasing(arrays, graph.written)
            plan = graph.plans.get(choice := (known, device, keep_there))
            if plan is None or not _still_equal(plan, inputs):
                stages, equal = self._stages(roots, graph.slots, known, inputs)
                results = range(-1, -1 - sum(root.kind is not Kind.STORE for root in roots), -1)
                plan = graph.plans[choice] = self._plan(stages, results, equal, device, keep_there)
            if len(graph.recent) >= _RECENT:
                graph.recent.clear()
            graph.recent[addresses] = plan
        return plan

    def _stages(
        self, roots: Sequence[Node], slots: Sequence[int], known: Aliasing, inputs: Sequence[Any]
    ) -> tuple[list[Stage], list[tuple[int, int]]]:
        equal = []

        def are_equal(one: int, other: int) -> bool:
            if _differ(inputs, one, other):
                return False
            equal.append((one, other))
            return True

        self._plans += 1
        if self._plans >= _PLANS:
            self._graphs, self._plans = {}, 0
        return cut_into_stages(roots, slots, known, are_equal), equal

    def _plan(
        self,
        stages: Sequence[Stage],
        results: range,
        equal: Sequence[tuple[int, int]],
        device: Device,
        keep_there: bool,
    ) -> Plan:
        lowest = min((slot for stage in stages for slot in stage.values), default=0)
        unused = itertools.count(lowest - 1, -1)
        groups = [each for stage in stages for each in _groups_of(stage, unused)]
        lowest = next(unused) + 1
        last_reader = {slots[p.slot]: g for g, slots in groups for p in g.reads.values()}
        descriptors, steps = {}, []
        for group, slots in groups:
            layout = lay_out(group)
            nest, scalars = build_nest(group, layout)
            kernel = self._kernel(nest, _can_fail(group))
            taken = [slots[n] for n in (*scalars, *(a.slot for a in layout.accesses.values()))]
            made = {slots[out.place.slot]: out.place for out in group.outputs if out.place.is_new}
            for slot, new in made.items():
                there = device if keep_there or slot not in results else None
                descriptors[slot] = describe(there, new.shape, new.strides, new.dtype, True)
            step = Step(kernel, group, layout, len(scalars), device)
            step.operands = items_at(taken)
            step.allocations = [(slot, memory.allocator(descriptors[slot])) for slot in made]
            temporaries = {slot for slot in taken if slot <= results.stop}
            step.releases = [slot for slot in temporaries if last_reader.get(slot) is group]
            steps.append(step)
        extents = frozenset((*group.outer, *group.inner) for group, _ in groups)
        work = sum(_work(group) for group, _ in groups)
        operations = sum(len(group.computed) for group, _ in groups)
        spare = (None,) * -lowest
        found = tuple((slot, descriptors[slot]) for slot in results)
        is_exact = all(_is_exact(node) for group, _ in groups for node, _ in group.computed)
        return Plan(tuple(steps), spare, found, stages, equal, extents, operations, work, is_exact)

    def _kernel(self, nest: LoopNest, checks: bool) -> Kernel:
        if found := self._kernels.get(nest):
            return found
        if len(self._kernels) >= _KERNELS:
            self._kernels = {}
        # A fused multiply-add would round one expression differently in two places: `y == y.max()`
        # could then be false everywhere, and `sqrt(a * a - b * b)` NaN where `a == b`.
        options = Options(checks, fastmath="strict")
        kernel = Kernel(cast(FunctionType, fused), devices.AUTO, options, True, FusedBody(nest))
        return self._kernels.setdefault(nest, kernel)


def _still_equal(plan: Plan, inputs: Sequence[Any]) -> bool:
    return not any(_differ(inputs, *pair) for pair in plan.equal)


def _differ(inputs: Sequence[Any], one: int, other: int) -> bool:
    return bool(inputs[one].tobytes() != inputs[other].tobytes())


def _groups_of(stage: Stage, unused: Iterator[int]) -> list[tuple[Group, dict[int, int]]]:
    """Each with the run's slot for each number by which groups know an array or a scalar."""
    numbers = in_order(stage.roots)
    groups, results, _ = group_graph(numbers, stage.roots, overlaps_of(numbers))
    slots = {number: node.slot for node, number in numbers.items()}
    slots |= {place.slot: slot for place, slot in zip(results, stage.values, strict=True)}
    for output in (output for group in groups for output in group.outputs):
        if output.place.slot not in slots:
            slots[output.place.slot] = next(unused)
    return [(group, slots) for group in groups]


def _work(group: Group) -> int:
    weight = sum(weight_of(node.kind, node.detail) for node, _ in group.computed)
    return weight * math.prod((*group.outer[group.is_partial :], *group.inner))


def _is_exact(node: Node) -> bool:
    kinds = {each.dtype.kind for each in (node, *node.operands)}
    if node.kind is not Kind.MAP:
        return node.kind is Kind.AXES or kinds <= {*"biu"}
    name, is_square = node.detail.name, node.detail.constants == (2,)
    if node.detail.can_fail or "c" in kinds:
        return False
    return kinds <= {*"biu"} or name in _EXACT or (name == "product" and is_square)


def _can_fail(group: Group) -> bool:
    """Indices are always in range, so only a user's function or an integer power needs checks."""
    return any(node.kind is Kind.MAP and node.detail.can_fail for node, _ in group.computed)
