"""How the kernel of one group is launched."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from gpukern.arrays import DeviceArray
from gpukern.arrays.memory import Array
from gpukern.fusion.graph import Kind
from gpukern.fusion.grouping import Group
from gpukern.fusion.layout import Access, LoopLayout
from gpukern.ir import WARP_SIZE
from gpukern.jit.geometry import launch_within_limit
from gpukern.jit.kernel import Kernel
from gpukern.jit.repeats import RepeatedLaunch
from gpukern.runtime.device import Device

_WARPS = 4
"""In a block whose rows get a warp each."""
_THREADS, _HOST_THREADS = 256, 1024
_BRIEF_ELEMENTS = 1 << 15
"""More than these fit better in the caches of two cores."""
_BRIEF = 1 << 18
"""Elements times accesses and operations. Up to here, a second core costs more than it saves."""
_HEAVY = 8
_LIGHT = frozenset(
    "add subtract multiply negative absolute minimum maximum where astype broadcast product "  # noqa: SIM905
    "square less less_equal greater greater_equal equal not_equal".split()
)
"""What counts as one operation. Any other counts as `_HEAVY` of them."""


class Step:
    """One launch of a plan. Its *slots* are places in the list of a run's arrays and scalars."""

    operands: Callable[[Sequence[Any]], Sequence[Any]]
    """Picks from that list the scalars, and then the layout's arrays."""
    allocations: Sequence[tuple[int, Callable[[], Array]]]
    """The slots that it is the first to need, each with what makes its array."""
    releases: Sequence[int]
    """The slots that it is the last to need."""

    def __init__(
        self, kernel: Kernel, group: Group, layout: LoopLayout, scalars: int, device: Device
    ) -> None:
        self._kernel, self._layout, self._device = kernel, layout, device
        self._arguments = functools.partial(_arguments, layout, scalars)
        self._is_brief = _is_brief(group)
        self.launch = self._in_blocks(_threads(layout, device))

    def start_in_smaller_blocks(self, operands: Sequence[Any]) -> None:
        """For when a driver has refused the block."""

        def attempt(threads: int) -> None:
            launch = self._in_blocks(threads)
            launch.start(*operands)
            self.launch = launch

        launch_within_limit(attempt, _threads(self._layout, self._device))

    def _in_blocks(self, threads: int) -> RepeatedLaunch:
        """Gives each row a thread, or a warp."""
        layout, device = self._layout, self._device
        outer, is_elementwise = layout.extents[: layout.outer], layout.outer == len(layout.extents)
        rest = device, self._arguments, self._is_brief
        # On the host, a `forall` would choose its block by the size, and compile again for each.
        is_shaped = len(outer) > 1 or (outer and is_elementwise and device.is_gpu)
        if is_shaped and not layout.has_warps:
            return RepeatedLaunch(self._kernel._forall, outer, *rest)
        rows = max(threads // WARP_SIZE, 1) if layout.has_warps else threads
        block = (WARP_SIZE, rows) if layout.has_warps else rows
        return RepeatedLaunch(self._kernel._grid, (-(-math.prod(outer) // rows), block), *rest)


def items_at(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """As `itemgetter`, which would give a lone item bare."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1 or None))


def _is_brief(group: Group) -> bool:
    """Nothing is known of the time that a user's function takes."""
    cost = len(group.reads) + len(group.outputs)
    for node, _ in group.computed:
        if node.kind is Kind.MAP and node.detail.can_fail:
            return False
        is_light = node.kind is not Kind.MAP or node.detail.name in _LIGHT
        cost += 1 if is_light and node.dtype.kind != "c" else _HEAVY
    elements = math.prod((*group.outer, *group.inner))
    return elements <= _BRIEF_ELEMENTS and cost * elements <= _BRIEF


def _threads(layout: LoopLayout, device: Device) -> int:
    if layout.has_warps:
        return _WARPS * WARP_SIZE
    is_light = device.target == "cpu" and layout.outer == len(layout.extents)
    threads = min(_HOST_THREADS if is_light else _THREADS, device.max_threads_per_block)
    return 1 << threads.bit_length() - 1


def _arranged(array: Array, access: Access) -> Array:
    if array.shape == access.shape and array.strides == access.strides:
        return array
    if type(array) is not DeviceArray:
        return array.transpose(access.order).reshape(access.shape, copy=False)
    return DeviceArray(array._view._replace(shape=access.shape, strides=access.strides))


def _arguments(layout: LoopLayout, scalars: int, *operands: Any) -> tuple[Any, ...]:
    """The three tuples that every fused kernel takes."""
    arrays = map(_arranged, operands[scalars:], layout.accesses.values())
    return layout.sizes, operands[:scalars], tuple(arrays)
