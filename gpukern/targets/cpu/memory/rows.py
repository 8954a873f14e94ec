"""Finds *rows*: a thread's accesses to adjacent elements, as to `x[i]` of an `(n, 3)` array.

Where lanes are apart, one access to each lane's row costs about as much as one to each element.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpukern.ir import Constant, Effect, Kernel, Op, Region, Statement, Value, regions_of, walk
from gpukern.ir.ops import EFFECTS
from gpukern.lowering.memory import element_of, space_of
from gpukern.types import Space

_LONGEST = 16


class Row(NamedTuple):
    accesses: Sequence[Op]
    """Loads, or stores, in the order of their addresses."""
    anchor: Op
    """Where all of them are done: at the first load, or at the last store."""


def find_rows(kernel: Kernel, apart: Container[Op], ops: Mapping[Value, Op]) -> dict[Op, Row]:
    """The row of each access that is in one. Only the accesses in `apart` are considered."""
    rows: dict[Op, Row] = {}
    regions = (region for each in walk(kernel.body) for region in regions_of(each))
    for region in (kernel.body, *regions):
        for accesses in _movable(region, kernel):
            for row in _rows_among(accesses, ops):
                if row.anchor in apart:
                    rows.update(dict.fromkeys(row.accesses, row))
    return rows


def _movable(region: Region, kernel: Kernel) -> Iterator[list[Op]]:
    """Lists of loads, or of stores, through one pointer, that could as well be done together."""
    pending: dict[Value, list[Op]] = {}

    def conflicts(access: Op, other: Op) -> bool:
        pointer, another = access.operands[0], other.operands[0]
        if pointer is another:
            return access.name != other.name
        if pointer.type != another.type or access.name == other.name == "load":
            return False
        return not (kernel.disjoint and {pointer, another} <= set(kernel.parameters))

    for statement in region.statements:
        if isinstance(statement, Op) and statement.name in ("load", "store"):
            ended = [key for key, group in pending.items() if conflicts(statement, group[0])]
            yield from map(pending.pop, ended)
            if space_of(statement) is not Space.PRIVATE:
                pending.setdefault(statement.operands[0], []).append(statement)
        elif not _is_inert(statement):
            yield from pending.values()
            pending = {}
    yield from pending.values()


def _is_inert(statement: Statement) -> bool:
    if not isinstance(statement, Op):
        return False
    return EFFECTS[statement.name] in (Effect.PURE, Effect.PARTIAL) or statement.name == "prefetch"


def _rows_among(accesses: Sequence[Op], ops: Mapping[Value, Op]) -> Iterator[Row]:
    groups: dict[object, list[tuple[int, int]]] = defaultdict(list)
    for position, op in enumerate(accesses):
        (base, shift), element = split_offset(op.operands[1], ops), element_of(op)
        index, misfit = divmod(shift * op.unit, element.itemsize)
        groups[base, op.unit, element, misfit].append((index, position))
    for group in groups.values():
        for _, run in itertools.groupby(enumerate(sorted(group)), lambda x: x[1][0] - x[0]):
            positions = [position for _, (_, position) in run]
            for start in range(0, len(positions) - 1, _LONGEST):
                taken = positions[start : start + _LONGEST]
                row = [accesses[position] for position in taken]
                if row[0].name == "load":
                    yield Row(row, accesses[min(taken)])
                elif max(taken) - min(taken) < len(taken):  # any other may be to the same element
                    yield Row(row, accesses[max(taken)])


def split_offset(offset: Value, ops: Mapping[Value, Op]) -> tuple[Value, int]:
    """An offset as a value plus a constant."""
    shift = 0
    while (op := ops.get(offset)) and op.name == "add":
        base, distance = sorted(op.operands, key=lambda each: isinstance(each, Constant))
        if not isinstance(distance, Constant):
            break
        offset, shift = base, shift + distance.value
    return offset, shift
