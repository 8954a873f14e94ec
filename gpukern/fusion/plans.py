"""Turns a graph into launches, remembers them, and runs them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from types import FunctionType
from typing import Any, cast

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.memory import Array
from gpukern.fusion.body import FusedBody, fused
from gpukern.fusion.graph import Kind, Node, in_order, structure
from gpukern.fusion.grouping import Group, Location, group_graph
from gpukern.fusion.layout import Access, LoopLayout, lay_out
from gpukern.fusion.nest import LoopNest, build_nest
from gpukern.ir import WARP_SIZE
from gpukern.jit import devices
from gpukern.jit.geometry import launch_within_limit
from gpukern.jit.kernel import Kernel
from gpukern.jit.ordering import Extent, identity_of
from gpukern.runtime import recording
from gpukern.runtime.device import Device, host_bytes
from gpukern.runtime.memory import PooledMemory
from gpukern.signature import Options
from gpukern.structs import dataclass

_WARPS = 4
"""In a block whose rows get a warp each."""
_PLANS, _KERNELS = 256, 1024
_THREADS, _HOST_THREADS = 256, 1024
_POOLED_BYTES = 1 << 20
"""From this size up, faulting in fresh pages costs as much as a kernel takes to fill them."""


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    layout: LoopLayout
    scalars: tuple[int, ...]
    """Their slots."""
    allocations: tuple[Location, ...]
    """The arrays that it is the first to need."""
    releases: tuple[int, ...]
    """The slots that it is the last to need."""


@dataclass(frozen=True)
class Plan:
    """The launches for graphs of one structure. It holds none of their arrays."""

    steps: tuple[Step, ...]
    results: tuple[int, ...]


class Planner:
    """The plans and kernels of one function. Threads may race to make a plan, which is harmless."""

    def __init__(
        self, options: Options | None = None, cache: bool = True, captured: tuple[object, ...] = ()
    ) -> None:
        """`options` are for kernels that need not round as NumPy does.

        `captured` has the device arrays that a user's function reads from outside.
        """
        self._options, self._cache, self._captured = options, cache, captured
        self._plans: dict[object, Plan] = {}
        self._kernels: dict[LoopNest, Kernel] = {}

    def run(self, roots: Sequence[Node], device: Device, keep_there: bool) -> list[Array]:
        """Makes the stores among the roots, and gives a new array for each of the others."""
        numbers = in_order(roots)
        overlaps = find_overlaps(numbers, roots)
        key = structure(numbers), tuple([numbers[root] for root in roots]), overlaps, device
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _PLANS:
                self._plans = {}
            plan = self._plans[key] = self._plan(numbers, roots, overlaps, device)

        values = {number: node.value for node, number in numbers.items()}
        if recording.active():
            values = _recordable(values, roots, device, keep_there)
        with device:
            for step in plan.steps:
                for new in step.allocations:
                    there = device if keep_there or new.slot not in plan.results else None
                    values[new.slot] = _allocate(there, new)
                _launch(step, values, self._captured, device)
                for slot in step.releases:
                    del values[slot]
        return [values[slot] for slot in plan.results]

    def _plan(
        self, numbers: dict[Node, int], roots: Sequence[Node], overlaps: Any, device: Device
    ) -> Plan:
        groups, results, _ = group_graph(numbers, roots, overlaps)
        last_reader = {place.slot: group for group in groups for place in group.reads.values()}
        steps = []
        for group in groups:
            layout = lay_out(group)
            nest, scalars = build_nest(group, layout)
            kernel = self._kernel(nest, _can_fail(group))
            allocations = tuple(output.place for output in group.outputs if output.place.is_new)
            releases = tuple(slot for slot, reader in last_reader.items() if reader is group)
            steps.append(Step(kernel, layout, scalars, allocations, releases))
        return Plan(tuple(steps), tuple(place.slot for place in results))

    def _kernel(self, nest: LoopNest, checks: bool) -> Kernel:
        if found := self._kernels.get(nest):
            return found
        if len(self._kernels) >= _KERNELS:
            self._kernels = {}
        # A fused multiply-add would round one expression differently in two places: `y == y.max()`
        # could then be false everywhere, and `sqrt(a * a - b * b)` NaN where `a == b`.
        options = self._options or Options(checks, fastmath="strict")
        body = FusedBody(nest, self._captured)
        kernel = Kernel(cast(FunctionType, fused), devices.AUTO, options, self._cache, body)
        return self._kernels.setdefault(nest, kernel)


def _recordable(
    values: dict[int, Any], roots: Sequence[Node], device: Device, keep_there: bool
) -> dict[int, Any]:
    """Replaces the host arrays that a recorded graph reads with constants. It may write none."""
    if not keep_there or any(type(root.value) is np.ndarray for root in roots):
        recording.announce_host_result()
    return {
        slot: DeviceArray(recording.constant(memory.view_of(value), device))
        if type(value) is np.ndarray
        else value
        for slot, value in values.items()
    }


def find_overlaps(
    numbers: dict[Node, int], roots: Sequence[Node]
) -> tuple[tuple[int, int, bool], ...]:
    """Each store and load that may share memory, and whether they are the very same view."""
    stores = [_memory_of(root, numbers) for root in roots if root.kind is Kind.STORE]
    loads = [_memory_of(node, numbers) for node in numbers if stores and node.kind is Kind.LOAD]
    return tuple(
        (store, load, written == read)
        for (store, written, one), (load, read, other) in itertools.product(stores, loads)
        if one.meets(other)
    )


def _memory_of(node: Node, numbers: dict[Node, int]) -> tuple[int, object, Extent]:
    view = memory.view_of(node.value)
    return numbers[node], identity_of(view), Extent.of(view)


def _can_fail(group: Group) -> bool:
    """Indices are always in range, so only a user's function or an integer power needs checks."""
    return any(node.kind is Kind.MAP and node.detail.can_fail for node, _ in group.computed)


def _allocate(device: Device | None, new: Location) -> Array:
    """Without a device it is a NumPy array, whose memory comes from the pool if it is large."""
    nbytes = math.prod(new.shape) * new.dtype.itemsize
    if device is not None or nbytes < _POOLED_BYTES or not (host := devices.devices_of("cpu")):
        return memory.allocate(device, new.shape, new.dtype, new.order)
    pooled = PooledMemory(host[0], nbytes, exact=True)
    buffer = host_bytes(pooled.buffer.address, nbytes, pooled)
    return np.ndarray(new.shape, new.dtype, buffer, 0, new.strides)


def _launch(step: Step, values: dict[int, Any], captured: Sequence[object], device: Device) -> None:
    """Gives each row a thread, or a warp."""
    layout, outer = step.layout, step.layout.extents[: step.layout.outer]
    scalars = tuple([values[slot] for slot in step.scalars])
    arrays = [_arranged(values[access.slot], access) for access in layout.accesses.values()]
    arguments = layout.sizes, scalars, (*arrays, *captured)

    def in_blocks(threads: int) -> None:
        rows = max(threads // WARP_SIZE, 1) if layout.has_warps else threads
        block = (WARP_SIZE, rows) if layout.has_warps else rows
        step.kernel[-(-math.prod(outer) // rows), block](*arguments)

    is_elementwise = layout.outer == len(layout.extents)
    if layout.has_warps:
        launch_within_limit(in_blocks, _WARPS * WARP_SIZE)
    elif len(outer) > 1 or (outer and is_elementwise and device.is_gpu):
        step.kernel.forall(outer)(*arguments)
    else:  # On the host, a `forall` would choose its block by the size, and compile again for each.
        is_light = device.target == "cpu" and is_elementwise
        threads = _HOST_THREADS if is_light else _THREADS
        launch_within_limit(in_blocks, min(threads, device.max_threads_per_block))


def _arranged(array: Array, access: Access) -> Array:
    if array.shape == access.shape and array.strides == access.strides:
        return array
    if type(array) is np.ndarray:
        return array.transpose(access.order).reshape(access.shape, copy=False)
    return DeviceArray(array._view._replace(shape=access.shape, strides=access.strides))
