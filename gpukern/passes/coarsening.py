"""Gives each GPU thread of an elementwise `forall` several adjacent elements.

The elements of a `forall` are independent, so a thread may take its own in any interleaving. Each
statement is repeated for all of them before the next (unroll and jam), which leaves their loads and
stores side by side for `merge_accesses`. A thread at an edge takes its elements one at a time.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import TypeGuard

from gpukern.analysis.alignment import PLAIN_ACCESSES, WIDEST_ACCESS, Addresses, is_global
from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import nested_effects
from gpukern.analysis.uniformity import UNIFORM, VARYING, Group, Patterns, classify
from gpukern.ir import (
    FALSE,
    ONE,
    Arithmetic,
    Constant,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    regions_of,
    walk,
    walk_ops,
)
from gpukern.ir.ops import COSTLY, MATHS, PURE
from gpukern.passes.editing import edit
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import INT32, INT64, Space

_MOST_WORK = 256
"""In simple ops for one element. With more, arithmetic sets the time, and not memory."""
_COSTLY_WORK, _MATHS_WORK = 8, 20


def elements_per_thread(function: Function) -> int:
    """The fewest with which the widest stream of memory moves in whole vectors, or else one."""
    ops = list(walk_ops(function.body))
    if not all(map(_is_elementwise, ops)) or _work(function.body) > _MOST_WORK:
        return 1
    addresses = Addresses(function)
    threads = [op.value for op in ops if _is_thread(op)]
    accesses = [op for op in ops if op.name in PLAIN_ACCESSES and is_global(op)]
    steps = (sum(addresses.step(op, thread) for thread in threads) for op in accesses)
    counts = (WIDEST_ACCESS // math.gcd(x, WIDEST_ACCESS) for x in steps if 0 < x <= WIDEST_ACCESS)
    return min(counts, default=1)


def is_worthwhile(plain: Function, merged: Function, elements: int) -> bool:
    """Whether merging has at least halved the accesses of a coarsened function, its edge apart.

    An access that stays alone is slower than before, as neighbouring threads are now far apart.
    """
    whole = Region(merged.body.statements[:-1])
    return 2 * _count_accesses(merged, whole) <= elements * _count_accesses(plain, plain.body)


def sink_stores(function: Function, for_gangs: bool = False) -> Function:
    """Where both arms of a branch end in a store to one place, puts one store after the branch.

    `for_gangs` spares a processor two masked stores, and so keeps what its vector stores rest on:
    that the offset does not wrap, and a thread's stores to one array side by side.
    """
    if not any(map(_ends_in_stores, walk(function.body))):
        return function
    addresses, dependences = Addresses(function), Dependences(function)

    @functools.cache
    def is_computed_alike(first: Value, second: Value) -> bool:
        one, other = dependences.ops.get(first), dependences.ops.get(second)
        if first == second or not (one and other and _is_integer_sum(one)):
            return first == second
        is_same = (one.name, one.attribute, first.type) == (
            other.name,
            other.attribute,
            second.type,
        )
        return is_same and all(map(is_computed_alike, one.operands, other.operands))

    def replace(branch: Statement) -> list[Statement] | None:
        if not isinstance(branch, If):
            return None
        match branch.then.statements, branch.otherwise.statements:
            case [*then, Op("store") as store], [*otherwise, Op("store") as other]:
                pointer, offset, value = store.operands
                is_alike = value.type is other.operands[2].type and offset.type is INT32
                if not is_alike or addresses[store] != addresses[other]:
                    return None
            case _:
                return None
        if for_gangs:
            stores = (op for op in walk_ops(branch.then, branch.otherwise) if op.name == "store")
            is_alone = sum(op.operands[0] is pointer for op in stores) == 2
            if not (is_alone and is_computed_alike(offset, other.operands[1])):
                return None
        needed = dependences.behind([pointer, offset])
        ops = [each for each in then if not needed.isdisjoint(each.results)]
        hoisted = [op for op in ops if _is_integer_sum(op)]
        if len(hoisted) < len(ops):
            return None
        if not for_gangs:  # What kept these from wrapping may have been the branch's condition.
            hoisted = [dataclasses.replace(op, attribute=None) for op in hoisted]
        arms = (
            Region(tuple(x for x in then if x not in ops), (*branch.then.yields, value)),
            Region(tuple(otherwise), (*branch.otherwise.yields, other.operands[2])),
        )
        stored = Value(value.type)
        joined = If(branch.condition, *arms, (*branch.results, stored), branch.span)
        last = dataclasses.replace(store, operands=(pointer, offset, stored))
        return [*hoisted, *(replace(joined) or [joined]), last]

    return edit(function, replace)


def coarsen(function: Function, elements: int, width: int, extent: Value) -> Function:
    """Takes a function with no `index` op, for blocks `elements` times their real `width`.

    `extent` is that of the last axis of the `forall`.
    """
    return _Coarsener(function, elements, width, extent).run(function)


def _ends_in_stores(branch: Statement) -> bool:
    if not isinstance(branch, If):
        return False
    ends = [*branch.then.statements[-1:], *branch.otherwise.statements[-1:]]
    return [getattr(each, "name", None) for each in ends] == ["store", "store"]


def _is_thread(op: Op) -> bool:
    return op.name == "thread_index" and op.axis == 0


def _is_integer_sum(statement: Statement) -> TypeGuard[Op]:
    is_linear = isinstance(statement, Op) and statement.name in ("add", "sub", "mul", "cast")
    return is_linear and statement.results[0].scalar.is_integer


def _is_elementwise(op: Op) -> bool:
    if op.name == "allocate":
        return op.allocation.space is Space.CONSTANT
    if op.name in ("check", "index"):
        return op.attribute is not None  # or else it ends the thread, and its other elements too
    return op.name in PURE or op.name in ("load", "store")


def _work(region: Region) -> float:
    total = 0.0
    for statement in region.statements:
        match statement:
            case Op(attribute=Function(body=body)):
                total += _work(body)
            case Op(name):
                total += _MATHS_WORK if name in MATHS else _COSTLY_WORK if name in COSTLY else 1
            case Loop(rounds=None):
                return math.inf
            case Loop(rounds=int(rounds)):
                total += max(rounds, 1) * sum(map(_work, regions_of(statement)))
            case _:
                total += sum(map(_work, regions_of(statement)))
    return total


def _along_x(function: Function) -> Patterns:
    """Which values differ between the elements of a thread."""
    return classify(function, Group(0, (VARYING, UNIFORM, UNIFORM), lambda op: True))


def _count_accesses(function: Function, region: Region) -> int:
    patterns = _along_x(function)
    accesses = (op for op in walk_ops(region) if op.name in PLAIN_ACCESSES and is_global(op))
    return sum(not patterns.is_uniform(op.operands[1]) for op in accesses)


class _Coarsener(Rewriter):
    """`values` is the map of the element whose copy of a statement is being built."""

    def __init__(self, function: Function, elements: int, width: int, extent: Value) -> None:
        super().__init__()
        self.width, self.extent = width, extent
        self.maps: list[dict[Value, Value]] = [{} for _ in range(elements)]
        self.patterns = _along_x(function)
        self.dependences = Dependences(function)
        self.effects = nested_effects(function.body)
        self.threads: list[Value] = []
        """For each element, the index that its own thread would have had."""
        self.thread: Value = Value(INT32)

    def visit_function(self, function: Function) -> Sequence[Value]:
        count = Constant(INT32, len(self.maps))
        first = self.exact("mul", self.op("thread_index", type=INT32, attribute=0), count)
        self.threads = [self.exact("add", first, Constant(INT32, n)) for n in range(count.value)]
        is_pending = self.together(function.body)

        def one_element(carried: Sequence[Value]) -> list[Value]:
            self.values, self.thread = {}, self.exact("add", first, carried[0])
            self.splice(function.body)
            # The grid's depth is one. LLVM does not know that, and so leaves this loop rolled.
            depth = self.op("grid_dim", type=INT32, attribute=2)
            return [self.exact("mul", self.exact("add", carried[0], Constant(INT32, 1)), depth)]

        def one_at_a_time() -> None:
            self.loop([Constant(INT32, 0)], lambda done: self.op("lt", done[0], count), one_element)

        self.span = function.span
        arms = self.region(one_at_a_time), Region()
        self.statements.append(If(is_pending, *arms, (), function.span))
        return ()

    def exact(self, name: str, x: Value, y: Value) -> Value:
        return self.op(name, x, y, attribute=Arithmetic.NO_WRAP)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if _is_thread(op):
            return self.cast(self.thread, op.value.scalar)
        if op.name != "check":
            return self.copy(op, operands)
        site = dataclasses.replace(op.site, is_placed=True)

        def fail() -> None:
            self.effect("check", FALSE, *operands[1:], *self.place(), attribute=site)

        self.branch(operands[0], tuple, fail)
        return None

    def place(self) -> tuple[Value, Value]:
        """The block and the thread that would have had this element, with one to a thread."""
        op, count = self.op, Constant(INT64, len(self.maps))
        width, thread = Constant(INT64, self.width), self.cast(self.thread, INT64)
        rows = op("mul", op("block_index", attribute=1), op("grid_dim", attribute=0))
        block = op("add", rows, op("block_index", attribute=0))
        last_tile = op("udiv", op("sub", self.extent, ONE), width)
        tiles, wide_tiles = op("add", last_tile, ONE), op("add", op("udiv", last_tile, count), ONE)
        row, wide_tile = op("udiv", block, wide_tiles), op("urem", block, wide_tiles)
        tile = op("add", op("mul", wide_tile, count), op("udiv", thread, width))
        return op("add", op("mul", row, tiles), tile), op("urem", thread, width)

    def together(self, region: Region) -> Value:
        """Runs a region for all elements if all pass the tests of position that it opens with.

        Gives whether it has left them to be run one at a time, having had no effect.
        """
        if (found := self.opening_test(region)) is None:
            self.jam(region.statements)
            return FALSE
        condition, truth, arm = found
        self.jam(region.statements[:-1])
        return self.branch(
            self.for_elements(condition, truth, every=True),
            lambda: [self.together(arm)],
            lambda: [self.for_elements(condition, truth, every=False)],
        )[0]

    def opening_test(self, region: Region) -> tuple[Value, bool, Region] | None:
        """The condition around all the effects of a region, its outcome there, and that arm."""
        match region.statements:
            case [*before, If(condition, then, otherwise, ())]:
                reads = (self.dependences.ops.get(x) for x in self.dependences.behind([condition]))
                is_of_data = any(op and op.name == "load" for op in reads)
                has_one_arm = not (then.statements and otherwise.statements)
                if has_one_arm and not is_of_data and not any(map(self.has_effect, before)):
                    return condition, bool(then.statements), then if then.statements else otherwise
        return None

    def has_effect(self, statement: Statement) -> bool:
        return not self.effects[statement] <= {Effect.PURE, Effect.READ}

    def for_elements(self, condition: Value, truth: bool, every: bool) -> Value:
        """Whether every element has an outcome; or else, whether some element may have it."""
        maps = self.maps
        match self.dependences.ops.get(condition):
            case _ if self.patterns.is_uniform(condition):
                maps = maps[:1]
            case Op("not", (inner,)):
                return self.for_elements(inner, not truth, every)
            case Op("and" | "or" as name, parts) if truth == (name == "and"):
                return self.op("and", *(self.for_elements(x, truth, every) for x in parts))
            case Op("lt" | "le", (x, y)) if self.rises(x) and self.patterns.is_uniform(y):
                maps = maps[-1:] if truth == every else maps[:1]
            case Op("lt" | "le", (x, y)) if self.rises(y) and self.patterns.is_uniform(x):
                maps = maps[:1] if truth == every else maps[-1:]
        outcomes = (each.get(condition, condition) for each in maps)
        wanted = [outcome if truth else self.op("not", outcome) for outcome in outcomes]
        return functools.reduce(functools.partial(self.op, "and" if every else "or"), wanted)

    def rises(self, value: Value) -> bool:
        """Whether a value is greater for each element than for the one before."""
        match self.dependences.ops.get(value):
            case Op("add", (x, y), attribute=Arithmetic.NO_WRAP):
                is_uniform = self.patterns.is_uniform
                return (is_uniform(x) and self.rises(y)) or (is_uniform(y) and self.rises(x))
            case Op("widen" | "cast", (x,)) if value.type is INT64:
                return self.rises(x)
            case op:
                return op is not None and _is_thread(op)

    def jam(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            is_uniform = all(map(self.patterns.is_uniform, statement.results))
            if is_uniform and not self.has_effect(statement):
                self.repeat(statement, 0)
                shared = {result: self.get(result) for result in statement.results}
                for each in self.maps:
                    each.update(shared)
            elif isinstance(statement, If) and self.patterns.is_uniform(statement.condition):
                self.jam_arms(statement)
            else:
                for element in range(len(self.maps)):
                    self.repeat(statement, element)

    def repeat(self, statement: Statement, element: int) -> None:
        self.values, self.thread = self.maps[element], self.threads[element]
        self.rewrite(statement)

    def jam_arms(self, statement: If) -> None:
        def arm(region: Region) -> list[Value]:
            self.jam(region.statements)
            return [each.get(value, value) for each in self.maps for value in region.yields]

        self.span = statement.span
        condition = self.maps[0].get(statement.condition, statement.condition)
        arms = (functools.partial(arm, region) for region in regions_of(statement))
        results = iter(self.branch(condition, *arms))
        for each in self.maps:
            each.update({old: next(results) for old in statement.results})
