"""Orders and merges the loops of a group to suit the strides of its arrays."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpukern.fusion.graph import Index, Kind, loop_axes
from gpukern.fusion.grouping import Group, Location
from gpukern.ir import WARP_SIZE
from gpukern.jit.ordering import Shape
from gpukern.structs import dataclass


class Access(NamedTuple):
    """An array as a kernel takes it: transposed to `order`, then reshaped to one axis a loop."""

    slot: int
    order: Shape
    shape: Shape
    strides: Shape
    loops: Shape


@dataclass(frozen=True)
class LoopLayout:
    """The loops that are left, outer and then inner, each kind with its densest last."""

    extents: Shape
    outer: int
    """How many are outer."""
    has_warps: bool
    """Whether a row gets a warp, whose lanes share the last loop. If not it gets a thread."""
    accesses: dict[tuple[int, Index], Access]
    """By slot and index."""
    chunked: int | None
    """The inner loop that a partial reduction cuts into chunks: the longest."""

    @property
    def sizes(self) -> Shape:
        """What the kernel is passed: the extents, and then the length of any chunk."""
        if self.chunked is None:
            return self.extents
        return *self.extents, -(-self.extents[self.chunked] // self.extents[0])


def lay_out(group: Group) -> LoopLayout:
    extents, rows = (*group.outer, *group.inner), len(group.outer)
    arrays = [(output.place, output.index) for output in group.outputs]
    arrays += [(p, at) for (node, at), p in group.reads.items() if node.kind is not Kind.SCALAR]
    order = _densest_last(group, arrays)
    steps = [_steps(place, index) for place, index in arrays]
    runs: list[list[int]] = []
    for axis in sorted(order, key=lambda axis: axis >= rows):
        before = runs[-1][-1] if runs else None
        if (
            before is not None
            and (before >= rows) == (axis >= rows)
            and not (group.is_partial and before == 0)
            and all(_continues(each, before, axis, extents[axis]) for each in steps)
        ):
            runs[-1].append(axis)
        else:
            runs.append([axis])

    merged = [math.prod(extents[axis] for axis in run) for run in runs]
    accesses = {}
    for (place, index), step in zip(arrays, steps, strict=True):
        loops = [loop for loop, run in enumerate(runs) if run[0] in step]
        loops.sort(key=lambda loop: order.index(runs[loop][0]))
        walked = [index.index(axis) for loop in loops for axis in runs[loop]]
        accesses[place.slot, index] = Access(
            place.slot,
            (*(at for at, axis in enumerate(index) if axis is None), *walked),
            tuple(merged[loop] for loop in loops),
            tuple(step[runs[loop][-1]] for loop in loops),
            tuple(loops),
        )
    has_warps = bool(group.inner) and order[-1] >= rows and merged[-1] >= WARP_SIZE
    outer = sum(run[0] < rows for run in runs)
    chunked = max(range(outer, len(runs)), key=merged.__getitem__) if group.is_partial else None
    return LoopLayout(tuple(merged), outer, has_warps, accesses, chunked)


def _densest_last(group: Group, arrays: list[tuple[Location, Index]]) -> list[int]:
    """The order of the first array that varies along every loop, if there is one."""
    chunks = [0] if group.is_partial else []
    axes = range(len(chunks), len(group.outer) + len(group.inner))
    for place, index in arrays:
        if loop_axes(index) == set(axes):
            steps = _steps(place, index)
            if all(steps.values()):
                return chunks + sorted(axes, key=lambda axis: -abs(steps[axis]))
    for _, index in group.computed:
        if loop_axes(index) == set(axes):
            return chunks + [axis for axis in index if axis is not None]
    return [*chunks, *axes]


def _steps(place: Location, index: Index) -> dict[int, int]:
    pairs = zip(index, place.strides, strict=True)
    return {axis: stride for axis, stride in pairs if axis is not None}


def _continues(steps: dict[int, int], before: int, axis: int, extent: int) -> bool:
    if before in steps and axis in steps:
        return steps[before] == steps[axis] * extent
    return before not in steps and axis not in steps
