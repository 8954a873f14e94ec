"""Launches a kernel so that it can be reversed, and launches its reverse.

The first launch fills tables with what the reverse cannot compute again. If a loop has more rounds
than its table has rows, the launch says how many, and is undone and repeated with more.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpukern.gradients.calls import KernelCall, remember
from gpukern.gradients.plans import Plan, Source, Table, integers_of, plan_for
from gpukern.jit import ordering, transfer
from gpukern.jit.geometry import Geometry
from gpukern.jit.kernel import kernel
from gpukern.language import Const, atomic, grid
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident, View, view_of_numpy

_BYTES, _COUNTS = np.dtype(np.uint8), np.dtype(np.int32)
_MOST_ROWS = 2**31 - 1
_ALIGNMENT = 16


class Pullback:
    """What is left of a launch. It refers to none of the launch's arrays."""

    def __init__(self, plan: Plan, kernel_call: KernelCall, tables: Sequence[View]) -> None:
        self.needs = plan.needs
        """The leaves whose values from before the launch the reverse reads."""
        self._plan = plan
        if plan.doubles_dynamic:
            kernel_call = kernel_call.with_shadow_of_shared_memory()
        self._call = kernel_call.without_arrays()
        self._kept: dict[tuple[Source, int], View] = {}
        for source in plan.arrays:
            match source:
                case Source.TABLE, number:
                    self._kept[source] = tables[number]
                case Source.FINAL, leaf:
                    self._kept[source] = _duplicate(kernel_call.views()[leaf])
                case Source.SHAPE, leaf:
                    self._kept[source] = _blank(kernel_call.views()[leaf], kernel_call.device)

    def run(self, shadows: Mapping[int, View], values: Mapping[int, View]) -> None:
        """Updates the adjoints in `shadows`, and nothing else. `values` has what it `needs`."""
        sums = {at: _zeros_for(shadows[at]) for kind, at in self._plan.arrays if kind is Source.SUM}
        given = {Source.SHADOW: shadows, Source.VALUES: values, Source.SUM: sums}
        arrays = [
            given[kind][at] if kind in given else self._kept[kind, at]
            for kind, at in self._plan.arrays
        ]
        if arrays:
            self._call.start(self._plan.reverse, arrays)
        for leaf, total in sums.items():
            _add(shadows[leaf], total)


def needs_before(kernel_call: KernelCall, active: frozenset[int]) -> frozenset[int]:
    """`Pullback.needs`, ahead of the launch."""
    return plan_for(kernel_call, active).needs


def launch_for_pullback(kernel_call: KernelCall, active: frozenset[int]) -> Pullback:
    """Does the launch's work. `active` is as in `Flow.active`."""
    plan = plan_for(kernel_call, active)
    return Pullback(plan, kernel_call, _record(plan, kernel_call))


def _record(plan: Plan, kernel_call: KernelCall) -> list[View]:
    if plan.recording is None:
        kernel_call.launch()
        return []
    if not plan.growing:
        tables = allocate_tables(plan, kernel_call, ())
        kernel_call.start(plan.recording, tables)
        return tables
    shapes = tuple(view.shape for view in kernel_call.call.views)
    key = kernel_call.geometry, shapes, integers_of(kernel_call)
    known = plan.capacities.get(key)
    demands = transfer.allocate(kernel_call.device, (plan.growing,), _COUNTS)
    if known and plan.is_predictable:
        tables = allocate_tables(plan, kernel_call, known)
        kernel_call.start(plan.recording, [*tables, demands])
        return tables
    tables, capacities = _record_until_it_fits(plan, kernel_call, demands, known)
    remember(plan.capacities, key, capacities)
    return tables


def _record_until_it_fits(
    plan: Plan, kernel_call: KernelCall, demands: View, known: tuple[int, ...] | None
) -> tuple[list[View], tuple[int, ...]]:
    assert plan.recording
    assert plan.silent
    views = [view for leaf, view in kernel_call.views().items() if leaf in plan.changed]
    before = [(view, _duplicate(view)) for view in views if view.writable]
    versions, capacities = plan.recording, known or (1,) * plan.growing
    while True:
        tables = allocate_tables(plan, kernel_call, capacities)
        transfer.clear(demands)
        kernel_call.start(versions, [*tables, demands])
        if not (needed := transfer.to_host(demands)).any():
            return tables, capacities
        del tables
        for view, saved in before:
            _assign(view, saved)
        # If the order of atomics decides the rounds, the next launch may need more again.
        spare = 0 if plan.is_predictable else 0.25
        wanted = (rows + int(rows * spare) for rows in needed.tolist())
        versions, capacities = plan.silent, tuple(map(max, capacities, wanted))


def allocate_tables(plan: Plan, kernel_call: KernelCall, capacities: Sequence[int]) -> list[View]:
    """`capacities` are the rows for each of the loops whose tables grow."""
    geometry = kernel_call.geometry
    lengths: Sequence[int] = geometry  # type: ignore[assignment]
    if isinstance(geometry, Geometry):
        lengths = geometry.shape or [
            x * y for x, y in zip(geometry.grid, geometry.block, strict=True)
        ]
    threads = [lengths[axis] for axis in plan.axes]
    width = min(plan.group, threads[-1]) if threads else 1
    groups = (*threads[:-1], -(-threads[-1] // plan.group)) if threads else ()
    blocks = math.prod(geometry.grid) if isinstance(geometry, Geometry) else 0
    tables = []
    for table in plan.tables:
        rows = table.rows or capacities[table.number]
        try:
            if rows >= _MOST_ROWS:
                raise MemoryError
            shape = *groups, rows, table.columns, width
            if table.shape:
                shape = blocks, rows, table.columns, *table.shape
            tables.append(transfer.allocate(kernel_call.device, shape, table.dtype))
        except MemoryError:
            raise _out_of_memory(
                table, rows, blocks if table.shape else math.prod(threads)
            ) from None
    return tables


def _out_of_memory(table: Table, rows: int, owners: int) -> MemoryError:
    numbers = table.columns * math.prod(table.shape)
    gibibytes = rows * numbers * owners * table.dtype.itemsize / 2**30
    what = "kernel" if table.rows == 1 else f"loop, in each of {rows:,} rounds,"
    return MemoryError(
        f"the gradient of this {what} keeps {numbers:,} {table.dtype} for each of {owners:,} "
        f"{'blocks' if table.shape else 'threads'}, and there is no memory for "
        f"{gibibytes:,.1f} GiB\n"
        f"{table.span.excerpt()}\n"
        "Do fewer rounds in each launch, and put runs of launches in gk.checkpoint(f)."
    )


def _duplicate(view: View) -> View:
    """A copy with the same strides and alignment, of which a kernel may take the same views."""
    start, end = view.span()
    start -= start % _ALIGNMENT
    if view.device:
        memory = transfer.allocate(view.device, (end - start,), _BYTES)
    else:
        memory = view_of_numpy(np.empty(end - start, _BYTES))
    address = memory.address + view.address - start
    copy = memory._replace(
        address=address, shape=view.shape, strides=view.strides, dtype=view.dtype
    )
    _assign(copy, view)
    return copy


def _assign(target: View, source: View) -> None:
    if target.device:
        transfer.assign(target, source)
    else:
        target.as_numpy()[...] = source.as_numpy()


def _zeros_for(shadow: View) -> View:
    assert shadow.device
    dtype = np.dtype(np.complex64 if shadow.dtype.kind == "c" else np.float32)
    zeros = transfer.allocate(shadow.device, _without_repeats(shadow).shape, dtype)
    transfer.assign(zeros, view_of_numpy(np.zeros((), dtype)))
    return ordering.broadcast(zeros, shadow.shape)._replace(writable=True)


def _without_repeats(view: View) -> View:
    pairs = zip(view.shape, view.strides, strict=True)
    return view._replace(
        shape=tuple(length if stride else min(length, 1) for length, stride in pairs)
    )


def _add(shadow: View, total: View) -> None:
    shadow, total = _without_repeats(shadow), _without_repeats(total)
    if not shadow.shape:
        shadow, total = (x._replace(shape=(1,), strides=(0,)) for x in (shadow, total))
    arrays = Resident(shadow), Resident(total)
    _add_elements.forall(shadow.shape)(*arrays, ordering.may_overlap_itself(shadow))


@kernel
def _add_elements(target: Any, source: Any, is_contended: Const) -> None:
    at = grid(target.ndim)
    if is_contended:
        atomic.add(target, at, source[at])
    else:
        target[at] += source[at]


def _blank(view: View, device: Device) -> View:
    """An array of the same shape and type, whose elements are one and are never read."""
    element = transfer.allocate(device, (), view.dtype)
    return element._replace(shape=view.shape, strides=(0,) * len(view.shape))
