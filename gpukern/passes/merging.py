"""Merges a thread's accesses to adjacent global memory into aligned ones of up to 16 bytes.

A merged load stands where the first of its parts stood, and a merged store where the last did.
Neither passes a check, a barrier or an access that may touch the same bytes.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import field

from gpukern.analysis.alignment import (
    PLAIN_ACCESSES,
    WIDEST_ACCESS,
    Address,
    Addresses,
    Alignment,
    is_global,
)
from gpukern.analysis.effects import nested_effects
from gpukern.analysis.induction import constant_indices
from gpukern.ir import (
    TRUE,
    Builder,
    Constant,
    Effect,
    Function,
    Loop,
    Op,
    Parameter,
    Region,
    Statement,
    Value,
    regions_of,
    walk,
)
from gpukern.passes.editing import edit, with_regions
from gpukern.passes.rewriter import Rewriter
from gpukern.structs import dataclass
from gpukern.types import Scalar

_NARROWEST = 4  # bytes; a smaller vector is not a whole register
_MOST_UNROLLED_STATEMENTS = 800
_MOST_CROSSED = 256  # accesses that a group waits for, so that the time stays linear


def unroll_adjacent(function: Function) -> Function:
    """Unrolls short loops whose rounds touch adjacent elements, as `a[i, k]` does over `k`."""
    if not any(isinstance(each, Loop) and _indices(each) for each in walk(function.body)):
        return function
    addresses = Addresses(function, unchecked=True)

    def replace(loop: Statement) -> list[Statement] | None:
        if not isinstance(loop, Loop) or not loop.counter or not (indices := _indices(loop)):
            return None
        index, body = loop.counter.index, loop.body
        direct = (each for each in body.statements if isinstance(each, Op) and _is_mergeable(each))
        is_adjacent = any(abs(addresses.step(op, index)) == _element(op).itemsize for op in direct)
        if not is_adjacent or len(indices) * len([*walk(body)]) > _MOST_UNROLLED_STATEMENTS:
            return None
        copier, state = Rewriter(), loop.initial
        for each in indices:
            state = copier.splice(
                body, (index, *loop.carried), (Constant(index.scalar, each), *state)
            )
        pairs = zip(state, loop.results, strict=True)
        return [*copier.statements, *(_copy(value, result, loop) for value, result in pairs)]

    return edit(function, replace)


def _indices(loop: Loop) -> range | None:
    """Those of a loop that always runs the same few rounds."""
    indices = constant_indices(loop)
    return indices if indices and indices[1:] and not indices[WIDEST_ACCESS:] else None


def _copy(value: Value, result: Value, origin: Statement) -> Op:
    """Defines `result` as `value`, of any type. The next rewriting folds it away."""
    return Op("select", (TRUE, value, value), (result,), None, origin.span)


def merge_accesses(function: Function, alignment: Alignment, disjoint: bool) -> Function:
    """In a `disjoint` launch, no written argument overlaps another."""
    for name in ("load", "store"):  # one after the other, as each moves past the other's place
        function = _Merger(function, name, alignment, disjoint).run()
    return function


def _element(op: Op) -> Scalar:
    return (op.results or op.operands)[-1].scalar


def _is_mergeable(op: Op) -> bool:
    return op.name in ("load", "store") and is_global(op) and isinstance(op.operands[0], Parameter)


@dataclass
class _Group:
    """Accesses of one type at constant distances, any of which may take the place of another."""

    members: list[tuple[Op, Address]] = field(default_factory=list)
    crossed: list[tuple[Address, int]] = field(default_factory=list)
    """The stores since the first load of the group, each with its size."""
    age: int = 0
    """The number of global accesses since the first."""


class _Merger:
    def __init__(self, function: Function, name: str, alignment: Alignment, disjoint: bool) -> None:
        self.function, self.name = function, name
        self.addresses, self.alignment, self.disjoint = Addresses(function), alignment, disjoint
        self.effects = nested_effects(function.body)
        self.replacements: dict[Statement, list[Statement]] = {}

    def run(self) -> Function:
        body = self.function.body
        for region in (body, *(x for statement in walk(body) for x in regions_of(statement))):
            for group in self.groups(region):
                if len(group.members) > 1:
                    self.merge(group.members)
        if not self.replacements:
            return self.function
        return dataclasses.replace(self.function, body=self.replaced(body))

    def groups(self, region: Region) -> Iterator[_Group]:
        groups: dict[object, _Group] = {}
        for statement in region.statements:
            if isinstance(statement, Op) and statement.name in PLAIN_ACCESSES:
                if is_global(statement):
                    yield from self.add(groups, statement)
            elif groups and not self.may_pass(statement):
                yield from groups.values()
                groups = {}
        yield from groups.values()

    def may_pass(self, statement: Statement) -> bool:
        """A loop that may never end could be what keeps a later access in range."""
        if not self.effects[statement] <= {Effect.PURE, Effect.READ}:
            return False
        inside = list(walk(*regions_of(statement)))
        if any(isinstance(each, Loop) and not each.counter for each in (statement, *inside)):
            return False
        reads = (each for each in inside if isinstance(each, Op) and each.name in PLAIN_ACCESSES)
        return self.name == "load" or not any(map(is_global, reads))

    def add(self, groups: dict[object, _Group], op: Op) -> Iterator[_Group]:
        """Gives the groups that an access ends."""
        address = self.addresses[op]
        size = _element(op).itemsize * max(len(op.results), 1)
        meets = functools.partial(self.may_meet, address, size)
        own = address.pointer, address.base, op.unit, _element(op), op.operands[1].type
        for key, group in list(groups.items()):
            group.age += 1
            if self.name == "store":
                ends = any(meets(at, _element(each).itemsize) for each, at in group.members)
            elif op.name == "store":
                group.crossed.append((address, size))
                ends = False
            else:
                ends = key == own and any(meets(*each) for each in group.crossed)
            if ends or group.age > _MOST_CROSSED:
                yield groups.pop(key)
        if op.name == self.name and _is_mergeable(op):
            groups.setdefault(own, _Group()).members.append((op, address))

    def may_meet(self, first: Address, size: int, second: Address, other_size: int) -> bool:
        if first.pointer is not second.pointer:
            pointers = first.pointer, second.pointer
            return not self.disjoint or not all(isinstance(x, Parameter) for x in pointers)
        gap = second.shift - first.shift
        return first.base != second.base or -other_size < gap < size or abs(gap) >= 2**31

    def merge(self, members: Sequence[tuple[Op, Address]]) -> None:
        """Takes the widest aligned vector that starts at each element in turn."""
        first, origin = members[0]
        size = _element(first).itemsize
        places: dict[int, list[Op]] = defaultdict(list)
        for op, address in members:
            places[address.shift].append(op)
        order = {op: position for position, (op, _) in enumerate(members)}
        for start in sorted(places):
            width = WIDEST_ACCESS
            while width >= max(2 * size, _NARROWEST):
                shifts = range(start, start + width, size)
                if all(shift in places for shift in shifts) and self.alignment.holds(
                    origin._replace(shift=start), width, self.addresses
                ):
                    self.replace([places.pop(shift) for shift in shifts], start, order)
                    break
                width //= 2

    def replace(self, elements: Sequence[Sequence[Op]], start: int, order: dict[Op, int]) -> None:
        """`elements` has the accesses to each, which for loads may be several."""
        ops = sorted((op for each in elements for op in each), key=order.__getitem__)
        self.replacements.update({op: [] for op in ops})
        anchor = ops[0] if self.name == "load" else ops[-1]
        pointer, offset = anchor.operands[:2]
        builder = Builder(anchor.span)
        distance = (start - self.addresses[anchor].shift) // anchor.unit
        place = pointer, builder.op("add", offset, Constant(offset.scalar, distance))
        if self.name == "load":
            results = tuple(each[0].value for each in elements)
            builder.statements.append(Op("load_vector", place, results, anchor.unit, anchor.span))
            for first, *others in elements:
                builder.statements += (_copy(first.value, op.value, op) for op in others)
        else:
            values = (each[0].operands[2] for each in elements)
            builder.effect("store_vector", *place, *values, attribute=anchor.unit)
        self.replacements[anchor] = builder.statements

    def replaced(self, region: Region) -> Region:
        statements: list[Statement] = []
        for old in region.statements:
            new = with_regions(old, *map(self.replaced, regions_of(old)))
            statements += self.replacements.get(old, [new])
        return Region(tuple(statements), region.yields)
