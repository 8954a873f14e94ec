"""Has the gradient machinery make the launches of a `Derivative`, which a `Writer` takes down."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from gpukern.gradients import memory
from gpukern.gradients.calls import KernelCall
from gpukern.gradients.coverage import coverage_of
from gpukern.gradients.levels import Shadow
from gpukern.gradients.plans import Plan, Source, plan_for
from gpukern.gradients.pullback import Pullback, allocate_tables
from gpukern.gradients.tangents import Tangents
from gpukern.jax.bodies import DiscardingBody
from gpukern.jax.launches import Derivative, Launch, Start
from gpukern.jax.scripts import Writer
from gpukern.jit import transfer
from gpukern.runtime.device import Device
from gpukern.runtime.views import View


def write(derivative: Derivative, writer: Writer) -> list[View]:
    """Gives the memory that ends up with each result."""
    launch = derivative.launch
    operands = [writer.operand(launch.blocks[at]) for group in derivative.groups for at in group]
    given, *linear = derivative.split(operands)
    levels = []
    with contextlib.ExitStack() as stack:
        for direction in reversed(linear[: len(derivative.directions)]):
            levels.append(stack.enter_context(_Tangents(writer)))
            for block, tangent in direction.items():
                levels[-1].give_shadow(given[block], tangent)
        if derivative.cotangent is None:
            blocks = [_before(launch, given, at, writer) for at in range(len(launch.blocks))]
            launch.on(blocks).launch()
            results = [blocks[at] for at in derivative.results]
        else:
            results = _reverse(launch, given, linear[-1], derivative.results, writer)
        for level in reversed(levels):
            with level.outside():
                results = [level.tangent(each) for each in results]
    return results


def _before(launch: Launch, given: Mapping[int, View], number: int, writer: Writer) -> View:
    block = launch.blocks[number]
    return given.get(number) or writer.new(block, is_zero=block.start is Start.ZEROS)


def _reverse(
    launch: Launch,
    given: Mapping[int, View],
    cotangent: Mapping[int, View],
    wanted: tuple[int, ...],
    writer: Writer,
) -> list[View]:
    """The adjoints of some blocks. Those of the written ones start as the cotangent."""
    before = [_before(launch, given, at, writer) for at in range(len(launch.blocks))]
    call = launch.on(before)
    found = launch.flow(call, wanted)

    @functools.cache
    def adjoint(at: int) -> View:
        return cotangent.get(at) or writer.new(launch.blocks[at], is_zero=True)

    def shadow(leaf: int) -> View:
        block, offset, *layout = launch.places[leaf]
        return memory.laid_out(adjoint(block), offset, tuple(layout))

    if not (found.active.isdisjoint(found.written) or writer.is_empty(call)):
        plan, values = plan_for(call, found.active), call.views()
        tables: list[View] = []
        # JAX leaves out a launch whose results are unused, and a reverse kernel has no checks.
        if plan.tables or Source.FINAL in dict(plan.arrays) or writer.can_fail(call):
            call = launch.on(_copies(launch, before, writer))
            tables = _record(plan, call, writer)
        plan = _without_clearing(plan, launch, wanted)
        Pullback(plan, call, tables).run({leaf: shadow(leaf) for leaf in found.active}, values)
    return [adjoint(at) for at in wanted]


def _without_clearing(plan: Plan, launch: Launch, wanted: Container[int]) -> Plan:
    """Its reverse need not update an adjoint that is no result, and that only one array views."""
    arrays = Counter(place.block for place in launch.places.values())
    discarded = set()
    for position, (kind, leaf) in enumerate(plan.arrays):
        if kind is Source.SHADOW:
            block = launch.places[leaf].block
            if block not in wanted and arrays[block] == 1:
                discarded.add(position)
    body = DiscardingBody(plan.reverse.body, frozenset(discarded))
    return dataclasses.replace(plan, reverse=body.versions(plan.reverse))


def _copies(launch: Launch, before: list[View], writer: Writer) -> list[View]:
    """The blocks for a second run, which leaves the operands as they are."""
    blocks = list(before)
    for at in launch.written:
        block = launch.blocks[at]
        blocks[at] = writer.new(block, is_zero=block.start is Start.ZEROS)
        if block.start is Start.GIVEN:
            transfer.assign(blocks[at], before[at])
    return blocks


def _record(plan: Plan, call: KernelCall, writer: Writer) -> list[View]:
    """Repeats the launch, to fill its tables.

    They cannot be results of the first run, since XLA must know a result's size in advance.
    """
    if plan.silent is None:
        call.launch()
        return []
    tables = allocate_tables(plan, call, [writer.example_rows(x) for x in range(plan.growing)])
    for table, view in zip(plan.tables, tables, strict=True):
        if table.rows is None:
            writer.let_grow(view, table)
    if not plan.growing:
        call.start(plan.silent, tables)
        return tables
    demands = transfer.allocate(writer.device, (plan.growing,), np.dtype(np.int32))
    transfer.clear(demands)
    call.start(plan.silent, [*tables, demands])
    writer.heed(demands)
    return tables


class _Tangents(Tangents):
    """A level of forward mode whose shadows are the writer's memory."""

    def __init__(self, writer: Writer) -> None:
        super().__init__()
        self._writer = writer

    def give_shadow(self, view: View, shadow: View) -> None:
        """For a view of a whole allocation."""
        self.allocation(view).shadow = Shadow(shadow, coverage_of(*view[2:5], 0))

    def activate(self, view: View) -> tuple[Any, int]:
        if (table := self._writer.growing(view)) and not self.allocation(view).shadow:
            # A row is written before it is read, so it need not start as zeros.
            shadow = transfer.allocate(self._writer.device, view.shape, view.dtype)
            self._writer.let_grow(shadow, table)
            self.give_shadow(view, shadow)
        return super().activate(view)

    def _new_block(self, device: Device, nbytes: int) -> View:
        return self._writer.zeros(nbytes)
