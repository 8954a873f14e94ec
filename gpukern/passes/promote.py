"""Keeps private arrays in registers: those whose every access has a constant offset.

Both passes work on flattened IR. `unroll_indexing` first makes constants of the indices that short
loops count, as in `for k in range(3): v[k]`. It does the same for captured tables, whose entries
then become constants.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import constant_indices
from gpukern.ir import (
    Allocation,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    constant,
    regions_of,
    uses_of,
    walk,
    walk_ops,
)
from gpukern.passes.editing import Subject
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.passes.runner import run_pass
from gpukern.types import Pointer, Scalar, Space

_MOST_UNROLLED_STATEMENTS = 4000
"""In one nest of loops, before the offsets fold away."""
_MOST_FOR_A_TABLE = 1000  # which gains less than an array that leaves memory
_MOST_ELEMENTS = 256

_Slot = tuple[Value, int, Scalar]
"""A pointer, a byte offset and the type of the number there."""


def small_arrays(function: Function) -> set[Allocation]:
    """The private arrays and the tables that are still in memory, and short enough to leave it."""
    allocations = (op.allocation for op in walk_ops(function.body) if op.name == "allocate")
    return {each for each in allocations if _is_candidate(each) or _is_table(each)}


def keep_in_registers(function: Function) -> Function:
    """Goes round again while that helps, since what one array holds may index another."""
    arrays = small_arrays(function)
    while arrays:
        function = run_pass(promote, run_pass(unroll_indexing, function))
        left = small_arrays(function)
        arrays = left if left < arrays else set()
    return function


def _is_candidate(allocation: Allocation) -> bool:
    return allocation.space is Space.PRIVATE and _is_short(allocation)


def _is_table(allocation: Allocation) -> bool:
    return allocation.space is Space.CONSTANT and _is_short(allocation)


def _is_short(allocation: Allocation) -> bool:
    return allocation.nbytes <= _MOST_ELEMENTS * allocation.element.itemsize


def unroll_indexing(function: Function) -> Function:
    """Unrolls short loops, where that leaves a small array with only constant offsets."""
    offsets = defaultdict(list)
    for op in walk_ops(function.body):
        match op.name, op.operands:
            case "load" | "store", (Value(type=Pointer(space)) as pointer, offset, *_):
                if space in (Space.PRIVATE, Space.CONSTANT) and not isinstance(offset, Constant):
                    offsets[pointer].append(offset)
    if not offsets:
        return function
    dependences = Dependences(function)
    loops = (each for each in walk(function.body) if isinstance(each, Loop))
    counters = {x.counter.index: x for x in loops if x.counter and _rounds(x) is not None}
    unrolled: set[Loop] = set()
    for pointer, used in offsets.items():
        made = dependences.defined_by(pointer, "allocate")
        if not made or not _is_short(made.allocation):
            continue
        is_table = _is_table(made.allocation)
        # A table's entry is worth knowing even where others are read at run time.
        for together in [[each] for each in used] if is_table else [used]:
            behind = dependences.behind(together)
            if all(each in counters or _folds(each, dependences) for each in behind):
                needed = unrolled | {counters[each] for each in behind & counters.keys()}
                if _fits(needed, needed - unrolled, is_table):
                    unrolled = needed
    return unroll(function, unrolled)


def unroll(subject: Subject, loops: set[Loop]) -> Subject:
    """The loops must take few constant indices, and all of them."""
    return _Unroller(loops).run(subject) if loops else subject


def _fits(unrolled: set[Loop], new: set[Loop], for_table: bool) -> bool:
    if for_table:
        # Where a loop inside remains, it does the work, and copies of it would gain nothing.
        inside = (each for loop in new for each in walk(loop.body) if isinstance(each, Loop))
        if any(_rounds(each) is None for each in inside):
            return False
        if any(_size(loop, unrolled) > _MOST_FOR_A_TABLE for loop in new):
            return False
    return not new or all(_size(x, unrolled) <= _MOST_UNROLLED_STATEMENTS for x in unrolled)


def _folds(value: Value, dependences: Dependences) -> bool:
    """Whether a value is a constant once its operands are."""
    op = dependences.ops.get(value)
    if op and op.name == "allocate":
        return op.allocation.space is Space.CONSTANT
    return bool(op.operands) if op else isinstance(value, Constant)


def _rounds(loop: Loop) -> range | None:
    """The values of a loop's counter, if they are few constants and it takes them all."""
    rounds = constant_indices(loop)
    return None if rounds is None or rounds[_MOST_ELEMENTS:] else rounds


def _size(statement: Statement, unrolled: set[Loop]) -> int:
    inner = (each for region in regions_of(statement) for each in region.statements)
    count = 1 + sum(_size(each, unrolled) for each in inner)
    if isinstance(statement, Loop) and statement in unrolled:
        return count * len(_rounds(statement) or ())
    return count


class _Folder(Rewriter):
    """Reads captured arrays at constant offsets, as what they hold may be an index."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: dict[Value, bytes] = {}

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "allocate" and op.allocation.data is not None:
            if isinstance(op.value.type, Pointer):
                self.tables[op.value] = op.allocation.data
        elif op.name == "load" and op.operands[0] in self.tables:
            data, offset, type = self.tables[op.operands[0]], operands[1], op.value.scalar
            start = offset.value * op.unit if isinstance(offset, Constant) else -1
            if 0 <= start <= len(data) - type.itemsize:
                entry = np.frombuffer(data, type.dtype, 1, start)[0]
                if entry == entry:  # a Python float would lose the payload of a NaN
                    return constant(type, entry)
        return self.copy(op, operands)


class _Unroller(_Folder):
    def __init__(self, unrolled: set[Loop]) -> None:
        super().__init__()
        self.unrolled = unrolled

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        if loop not in self.unrolled:
            return super().visit_loop(loop)
        assert loop.counter
        state = self.get_all(loop.initial)
        for index in constant_indices(loop) or ():
            self.values[loop.counter.index] = Constant(loop.counter.index.scalar, index)
            state = self.splice(loop.body, loop.carried, state)
        return state


def promote(function: Function) -> Function:
    """An element that was never written reads as zero."""
    return _Promoter(_promotable(function)).run(function)


def _slot(op: Op) -> _Slot:
    pointer, offset = op.operands[:2]
    assert isinstance(offset, Constant)
    return pointer, offset.value * op.unit, (op.operands[2:] or op.results)[0].scalar


def _promotable(function: Function) -> set[Value]:
    """The private pointers that only load and store numbers of one type, at constant offsets."""
    pointers: set[Value] = set()
    unfit: set[Value] = set()
    types: dict[Value, Scalar] = {}
    for statement in walk(function.body):
        match statement:
            case Op("allocate", results=(Value(type=Pointer()) as pointer,)):
                if _is_candidate(statement.allocation):
                    pointers.add(pointer)
            case Op("load" | "store", (Value(type=Pointer()) as pointer, Constant(), *_)):
                _, offset, type = _slot(statement)
                if types.setdefault(pointer, type) is not type or offset % type.itemsize:
                    unfit.add(pointer)
            case _:
                unfit.update(uses_of(statement))
                if isinstance(statement, Loop):  # A test cannot hand on what it stores.
                    ops = list(walk_ops(statement.test))
                    stored = {op.operands[0] for op in ops if op.name == "store"}
                    unfit |= stored - {op.value for op in ops if op.name == "allocate"}
    return pointers - unfit


class _Promoter(_Folder):
    def __init__(self, pointers: set[Value]) -> None:
        super().__init__()
        self.pointers = pointers
        self.allocated: set[Value] = set()
        self.contents: dict[_Slot, Value] = {}

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "allocate" and op.value in self.pointers:
            self.allocated.add(op.value)
        elif not operands or op.operands[0] not in self.pointers:
            return super().visit_op(op, operands)
        elif op.name == "load":
            return self.held([_slot(op)])[0]
        else:
            self.contents[_slot(op)] = operands[2]
        return None

    def held(self, slots: Sequence[_Slot]) -> list[Value]:
        return [self.contents.get(slot) or constant(slot[2], 0) for slot in slots]

    def hold(self, slots: Sequence[_Slot], values: Sequence[Value]) -> Sequence[Value]:
        """Puts the first of the values in the slots, and gives the rest."""
        self.contents.update(zip(slots, values, strict=False))
        return values[len(slots) :]

    def changed_in(self, *regions: Region) -> list[_Slot]:
        stores = (op for op in walk_ops(*regions) if op.name == "store")
        return list(dict.fromkeys(_slot(op) for op in stores if op.operands[0] in self.allocated))

    def visit_if(self, statement: If) -> Sequence[Value]:
        slots = self.changed_in(statement.then, statement.otherwise)
        before = self.held(slots)

        def arm(region: Region) -> Sequence[Value]:
            self.hold(slots, before)
            yields = self.splice(region)
            return [*self.held(slots), *yields]

        condition, then, otherwise = statement.condition, statement.then, statement.otherwise
        results = self.branch(self.get(condition), lambda: arm(then), lambda: arm(otherwise))
        return self.hold(slots, results)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        slots = self.changed_in(loop.body)

        def body(_: object) -> Sequence[Value]:
            yields = self.splice(loop.body)
            return [*self.held(slots), *yields]

        results = self.loop(
            [*self.held(slots), *self.get_all(loop.initial)],
            lambda carried: self.splice(loop.test, loop.carried, self.hold(slots, carried))[0],
            body,
            self.copy_counter(loop),
            loop.rounds,
        )
        return self.hold(slots, results)
