"""Gives each temporary private memory, and copies its elements where paths meet.

`analysis/aliases.py` says where a copy alone would not do. Afterwards few private arrays are chosen
at run time, so `promote` can put most of them in registers.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpukern.analysis.aliases import Aliases, is_temporary, space_of
from gpukern.analysis.dependence import Dependences
from gpukern.ir import (
    FALSE,
    TRUE,
    ZERO,
    Allocation,
    Constant,
    Function,
    If,
    Loop,
    Message,
    Op,
    Region,
    Site,
    Statement,
    Value,
    constant,
    walk_ops,
)
from gpukern.ir.builder import blank_view
from gpukern.passes.editing import edit
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import INT64, Array, Complex, Field, Scalar, Space

_READ_ONLY = "assignment destination is read-only: it is an array captured from outside the kernel"


def has_temporaries(function: Function) -> bool:
    ops = walk_ops(function.body)
    return any(op.name in ("allocate", "borrow") and is_temporary(op.value) for op in ops)


def place_temporaries(function: Function, reads_ahead: bool = True) -> Function:
    """The function must have no calls.

    `reads_ahead` lets a merge copy a view before the kernel reads it. The sanitizer would report
    that as a race, or as a read of memory that has not been written.
    """
    function = edit(function, _select_as_branch)
    return _Placer(function, reads_ahead).run(function)


def _select_as_branch(op: Statement) -> list[Statement] | None:
    if not isinstance(op, Op) or op.name != "select" or not is_temporary(op.value):
        return None
    condition, yes, no = op.operands
    return [If(condition, Region((), (yes,)), Region((), (no,)), op.results, op.span)]


class _Placed(NamedTuple):
    """What stands for a temporary: its own elements, and the arrays that it may really be."""

    own: Value | None
    references: dict[Space, tuple[Value, Value]]
    """Each with the flag that says whether it is the one."""
    slot: Value = ZERO
    """Which it is in, if it refers to a pinned array that has several."""


def _type_in(space: Space, array: Value) -> Array:
    assert isinstance(array.type, Array)
    return dataclasses.replace(array.type, space=space)


def _element_of(array: Value) -> Scalar:
    assert isinstance(array.type, Array)
    assert isinstance(array.type.element, Scalar)
    return array.type.element


class _Placer(Rewriter):
    def __init__(self, function: Function, reads_ahead: bool) -> None:
        super().__init__()
        self.aliases = Aliases(function, reads_ahead)
        self.function = function
        self.dependences: Dependences | None = None
        self.arrays: dict[Value, _Placed] = {}
        self.allocations: dict[Value, Allocation] = {}

    def placed(self, array: Value) -> _Placed:
        return self.arrays[self.aliases.resolve(array)]

    def allocate(self, array: Value, shape: tuple[int, ...] | None, name: str) -> Value:
        type = _type_in(Space.PRIVATE, array)
        allocation = Allocation(Space.PRIVATE, type.element, shape, name)
        allocation = self.allocations.setdefault(array, allocation)
        return self.define("allocate", (), Value(type, name), allocation)

    def slots(self, origin: Value) -> Value:
        """Room for a pinned array, and for each earlier one that a loop may still hold."""
        old, element = self.aliases.ops[origin].allocation, _type_in(Space.PRIVATE, origin).element
        assert old.shape is not None
        shape = (len(self.aliases.keepers[origin]) + 1, *old.shape)
        allocation = Allocation(Space.PRIVATE, element, shape, old.name)
        allocation = self.allocations.setdefault(origin, allocation)
        type = Array(element, len(shape), Space.PRIVATE)
        return self.define("allocate", (), Value(type, old.name), allocation)

    def free_slot(self, origin: Value) -> _Placed:
        taken = [self.arrays[keeper].slot for keeper in self.aliases.keepers[origin]]
        slot: Value = Constant(INT64, len(taken))
        for number in range(len(taken)):
            candidate = Constant(INT64, number)
            tests = (self.op("ne", each, candidate) for each in taken)
            is_free = functools.reduce(functools.partial(self.op, "and"), tests)
            slot = self.op("select", is_free, candidate, slot)
        type = _type_in(Space.PRIVATE, origin)
        array = self.op("subarray", self.slots(origin), slot, type=type, attribute=0)
        return self.reference(array)._replace(slot=slot)

    # Ops

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "allocate" and op.value in self.aliases.keepers:
            self.arrays[op.value] = self.free_slot(op.value)
        elif op.name == "allocate" and is_temporary(op.value):
            array = self.allocate(op.value, op.allocation.shape, op.allocation.name)
            is_pinned = op.value in self.aliases.pinned
            self.arrays[op.value] = self.reference(array) if is_pinned else _Placed(array, {})
        elif op.name == "borrow":
            self.arrays[op.value] = self.reference(operands[0])
        elif not any(map(is_temporary, operands[:2])):
            return self.copy(op, operands)
        elif op.name == "store":
            self.store(op, self.placed(operands[0]), operands[1:])
        elif is_temporary(op.value):
            self.arrays[op.value] = self.view(op, self.placed(operands[0]), operands[1:])
        else:
            return self.read(op, operands)
        return None

    def reference(self, array: Value) -> _Placed:
        return _Placed(None, {space_of(array): (TRUE, array)})

    def view(self, op: Op, array: _Placed, rest: Sequence[Value]) -> _Placed:
        def of(real: Value) -> Value:
            type = _type_in(space_of(real), op.value)
            return self.op(op.name, real, *rest, type=type, attribute=op.attribute)

        references = {space: (flag, of(real)) for space, (flag, real) in array.references.items()}
        return _Placed(array.own and of(array.own), references, array.slot)

    def store(self, op: Op, array: _Placed, rest: Sequence[Value]) -> None:
        if array.own:
            self.copy(op, (array.own, *rest))
        for space, (flag, real) in array.references.items():
            if space is Space.CONSTANT:
                site = Site(ValueError, Message((_READ_ONLY,)), op.span)
                self.effect("check", self.op("not", flag), attribute=site)
            else:
                self.branch(flag, lambda: self.effect("store", real, *rest))  # noqa: B023

    def read(self, op: Op, operands: Sequence[Value]) -> Value:
        """An op that gives a number, on whichever arrays its temporaries really are."""
        position = next((n for n, each in enumerate(operands) if is_temporary(each)), None)
        if position is None:
            return self.op(op.name, *operands, type=op.value.type, attribute=op.attribute)

        def on(real: Value) -> list[Value]:
            return [self.read(op, (*operands[:position], real, *operands[position + 1 :]))]

        return self.choose(self.placed(operands[position]), op in self.aliases.indirect, on)[0]

    def choose(
        self, array: _Placed, is_outdated: bool, use: Callable[[Value], Sequence[Value]]
    ) -> Sequence[Value]:
        if array.own and not is_outdated:
            return use(array.own)
        options = [*array.references.values(), *([(TRUE, array.own)] if array.own else [])]

        def chain(at: int) -> Sequence[Value]:
            flag, real = options[at]
            if at + 1 == len(options):
                return use(real)
            return self.branch(flag, lambda: use(real), lambda: chain(at + 1))

        return chain(0)

    # Merges

    def visit_if(self, statement: If) -> Sequence[Value]:
        merges = statement.results
        owns = self.reserve(merges)

        def arm(region: Region) -> Sequence[Value]:
            self.splice(region)
            return self.hand_over(merges, owns, region.yields)

        results = self.branch(
            self.get(statement.condition),
            lambda: arm(statement.then),
            lambda: arm(statement.otherwise),
        )
        return self.take(merges, owns, results)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        merges = loop.carried
        owns = self.reserve(merges)

        def test(carried: Sequence[Value]) -> Value:
            return self.splice(loop.test, merges, self.take(merges, owns, carried))[0]

        def body(_: object) -> Sequence[Value]:
            self.splice(loop.body)
            return self.hand_over(merges, owns, loop.body.yields)

        initial = self.hand_over(merges, owns, loop.initial)
        results = self.loop(initial, test, body, self.copy_counter(loop), loop.rounds)
        return self.take(merges, owns, results)

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        """A temporary keeps its name, by which `placed` finds it."""
        self.values.update(x for x in zip(old, new, strict=True) if not is_temporary(x[0]))

    def reserve(self, merges: Sequence[Value]) -> dict[Value, Value]:
        """Memory for each merge that has elements of its own."""
        return {
            merge: self.allocate(merge, self.shape(merge), merge.name)
            for merge in merges
            if merge in self.aliases.inputs and self.aliases.has_copy(merge)
        }

    def shape(self, merge: Value) -> tuple[int, ...]:
        return tuple(length or 0 for length in self.aliases.shapes[merge])

    def has_slot(self, merge: Value) -> bool:
        return any(origin in self.aliases.keepers for origin in self.aliases.origins[merge])

    def hand_over(
        self, merges: Sequence[Value], owns: dict[Value, Value], inputs: Sequence[Value]
    ) -> list[Value]:
        """Copies each input to its merge. Gives what is left for control flow to carry."""
        carried: list[Value] = []
        copies = []
        for merge, given in zip(merges, inputs, strict=True):
            if not is_temporary(merge):
                carried.append(self.get(given))
            elif merge in self.aliases.inputs:
                source = self.placed(given)
                for space, origin in self.aliases.references(merge).items():
                    carried += source.references.get(space) or (FALSE, self.blank(merge, origin))
                if self.has_slot(merge):
                    carried.append(source.slot)
                if merge in owns and source.own is not owns[merge]:
                    copies.append((merge, self.elements(given, owns[merge], self.shape(merge))))
        for merge, elements in copies:
            places = self.places(owns[merge], self.shape(merge))
            for place, element in zip(places, elements, strict=True):
                self.effect("store", *place, element)
        return carried

    def take(
        self, merges: Sequence[Value], owns: dict[Value, Value], carried: Sequence[Value]
    ) -> list[Value]:
        """Undoes `hand_over`, and gives a value for each merge."""
        rest = iter(carried)
        values = []
        for merge in merges:
            if merge in self.aliases.inputs:
                spaces = self.aliases.references(merge)
                references = {space: (next(rest), next(rest)) for space in spaces}
                slot = next(rest) if self.has_slot(merge) else ZERO
                self.arrays[merge] = _Placed(owns.get(merge), references, slot)
            values.append(merge if is_temporary(merge) else next(rest))
        return values

    def elements(self, array: Value, own: Value, shape: tuple[int, ...]) -> Sequence[Value]:
        """What to put in `own`: zeros, if its loads will go to the array itself."""

        def loaded(real: Value) -> list[Value]:
            return [self.op("load", *at) for at in self.places(real, shape)]

        if self.aliases.can_copy(self.aliases.base(array)):
            return self.choose(self.placed(array), False, loaded)
        return [constant(_element_of(part), 0) for part, *_ in self.places(own, shape)]

    def places(self, array: Value, shape: tuple[int, ...]) -> Iterator[tuple[Value, ...]]:
        """The operands that locate each real number in an array."""
        type, parts = _type_in(space_of(array), array), [array]
        if isinstance(type.element, Complex):
            part = type.element.part
            halves = Field("real", part, 0), Field("imag", part, part.itemsize)
            type = dataclasses.replace(type, element=part)
            parts = [self.op("field", array, type=type, attribute=half) for half in halves]
        axes = ([Constant(INT64, at) for at in range(length)] for length in shape)
        return itertools.product(parts, *axes)

    def blank(self, merge: Value, origin: Value) -> Value:
        """A reference that is never used. It is to memory that the merge may really be."""
        op = self.aliases.ops[origin]
        if origin in self.aliases.keepers:
            root = self.slots(origin)
        elif op.name == "allocate":
            root = self.allocate(origin, op.allocation.shape, op.allocation.name)
        else:
            self.dependences = self.dependences or Dependences(self.function)
            root = op.operands[0]
            while inputs := self.dependences.inputs.get(root):
                root = next(each for each in inputs if isinstance(each.type, Array))
            if made := self.dependences.defined_by(root, "allocate"):
                root = self.op("allocate", type=root.type, attribute=made.allocation)
        return blank_view(self, root, _type_in(space_of(root), merge))
