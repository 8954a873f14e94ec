"""Reuses equal values, turns small `if`s into selects, and unrolls loops that constants control."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager

import numpy as np

from gpukern.analysis.writes import Writes
from gpukern.ir import (
    FALSE,
    TRUE,
    Attribute,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    constant,
    walk_ops,
)
from gpukern.ir.ops import COLLECTIVES, COSTLY, EXACT, POSITION, PURE
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import BOOL, INT64

_MAX_SPECULATED = 5
_MAX_SPECULATED_LOGIC = 24
_MAX_UNROLLED_ROUNDS = 12
_MAX_UNROLLED_STATEMENTS = 400

_CHEAP = {*EXACT, *POSITION, "allocate"} - COSTLY
_REUSABLE = PURE | {"index"}


def simplify(function: Function, disjoint: bool = False) -> Function:
    """In a `disjoint` launch, no written argument overlaps another."""
    return _Simplifier(disjoint).run(function)


class _Simplifier(Rewriter):
    def __init__(self, disjoint: bool) -> None:
        super().__init__()
        self.available: dict[Hashable, Value] = {}
        self.writes = Writes(disjoint)
        self.contents: MutableMapping[Hashable, tuple[Value, int]] = {}
        """What each place was last seen to hold, and when. It lasts as long as its region."""
        self.visited = 0
        self.radicands: dict[Value, Value] = {}
        self.packed: dict[Value, tuple[Value, ...]] = {}
        """The numbers of which `pack` has made a word."""
        self.unpacked: dict[Value, tuple[Value, Attribute]] = {}
        """The word from which `unpack` has taken a number, and its position there."""

    def define(
        self, name: str, operands: tuple[Value, ...], result: Value, attribute: Attribute
    ) -> Value:
        if name in ("lt", "le") and (squared := self.compare_squares(name, *operands)):
            return squared
        if name == "sqrt":
            self.radicands[result] = operands[0]
        if name in ("pack", "unpack") and (same := self.repack(name, operands, result, attribute)):
            return same
        if name in _REUSABLE:
            # An index that has passed once passes again, whichever line asks.
            key = name, operands, result.type, attribute is None if name == "index" else attribute
            if (earlier := self.available.setdefault(key, result)) is not result:
                return earlier
        self.writes.note_definition(name, operands, result, attribute)
        return super().define(name, operands, result, attribute)

    def repack(
        self, name: str, operands: tuple[Value, ...], result: Value, position: Attribute
    ) -> Value | None:
        """What a `pack` or an `unpack` gives, if it only undoes the other."""
        if name == "pack":
            self.packed[result] = operands
            word, _ = self.unpacked.get(operands[0], (None, None))
            is_whole = all(self.unpacked.get(x) == (word, n) for n, x in enumerate(operands))
            return word if is_whole else None
        self.unpacked[result] = operands[0], position
        items = self.packed.get(operands[0])
        assert isinstance(position, int)
        return items[position] if items and items[0].type is result.type else None

    def compare_squares(self, name: str, left: Value, right: Value) -> Value | None:
        """Tests `sqrt(x)` against a constant by `x` itself, so that a branch need not wait."""
        is_upper_limit = left in self.radicands
        root, limit = (left, right) if is_upper_limit else (right, left)
        if root not in self.radicands or not isinstance(limit, Constant):
            return None
        if not 2.0**-60 < limit.value < 2.0**60:
            return None
        x, type = self.radicands[root], limit.scalar
        square = constant(type, _least_radicand(limit, is_reached=is_upper_limit == (name == "lt")))
        if not is_upper_limit:
            return self.op("le", square, x)
        return self.op("and", self.op("le", constant(type, 0), x), self.op("lt", x, square))

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        """Reuses loads. A row such as `x[i]` is often spelled many times, and each may gather."""
        if op.name in ("load", "store") and op.attribute is None:  # not flattened yet
            return self.copy(op, operands)
        self.writes.note(op, operands)
        if op.name not in ("load", "store"):
            return self.copy(op, operands)
        type = (operands[2:] or op.results)[0].scalar
        place = self.writes.place(operands, op.unit, type.itemsize)
        known, since = self.contents.get((place, type), (None, 0))
        if op.name == "store":
            self.copy(op, operands)
            known = operands[2]
        elif known is None or self.writes.may_have_changed(place, since):
            known = self.op("load", *operands, type=type, attribute=op.attribute)
            known.name = op.value.name
        self.contents[place, type] = known, self.writes.now
        return known if op.results else None

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        depth, outer = len(self.available), self.contents
        self.contents = ChainMap({}, outer)
        with super().nested() as statements:
            yield statements
        self.contents = outer
        self.forget(depth)

    def forget(self, depth: int) -> None:
        while len(self.available) > depth:
            self.available.popitem()

    def rewrite(self, statement: Statement) -> None:
        self.visited += 1
        super().rewrite(statement)

    def visit_if(self, statement: If) -> Sequence[Value]:
        condition = self.get(statement.condition)
        if isinstance(condition, Constant):
            return super().visit_if(statement)
        then = self.region(lambda: self.splice(statement.then))
        otherwise = self.region(lambda: self.splice(statement.otherwise))
        inside = then.statements + otherwise.statements
        is_logic = all(result.type is BOOL for result in statement.results)
        is_cheap = len(inside) <= (_MAX_SPECULATED_LOGIC if is_logic else _MAX_SPECULATED)
        if is_cheap and all(isinstance(each, Op) and each.name in _CHEAP for each in inside):
            pairs = zip(self.splice(then), self.splice(otherwise), strict=True)
            return [self.select(condition, *pair) for pair in pairs]
        pairs = zip(then.yields, otherwise.yields, strict=True)
        results = [a if a == b else Value(a.type, a.name) for a, b in pairs]
        own = [n for n, result in enumerate(results) if result is not then.yields[n]]
        arms = [
            Region(arm.statements, tuple(arm.yields[n] for n in own)) for arm in (then, otherwise)
        ]
        given = tuple(results[n] for n in own)
        new = If(condition, arms[0], arms[1], given, statement.span, statement.is_likely)
        self.statements.append(new)
        return results

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        """Bools are joined by `and` and `or` where possible, as range analysis reads those."""
        if if_true.type is BOOL and if_true != if_false:
            if if_false in (FALSE, condition):
                return self.op("and", condition, if_true)
            if if_true in (TRUE, condition):
                return self.op("or", condition, if_false)
            if if_true == FALSE:
                return self.op("and", self.op("not", condition), if_false)
            if if_false == TRUE:
                return self.op("or", self.op("not", condition), if_true)
        return self.op("select", condition, if_true, if_false)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        initial = self.get_all(loop.initial)
        # LLVM unrolls counted loops well, but cannot once barriers have split them or shuffles have
        # lost their constants; and range analysis needs the values that a `while` steps through.
        if not loop.counter or any(op.name in COLLECTIVES for op in walk_ops(loop.body)):
            mark, depth, outer = len(self.statements), len(self.available), self.contents
            self.contents = attempt = ChainMap({}, outer)
            results, self.contents = self.unroll(loop, initial), outer
            if results is not None:
                outer.update(attempt.maps[0])
                return results
            del self.statements[mark:]
            self.forget(depth)
        moving = _moving(loop, initial)
        for op in walk_ops(loop.test, loop.body):  # which an earlier round may have run
            self.writes.note(op, op.operands, is_repeated=True)

        def state(values: Sequence[Value]) -> list[Value]:
            changed = dict(zip(moving, values, strict=True))
            return [changed.get(n, value) for n, value in enumerate(initial)]

        def body(carried: Sequence[Value]) -> list[Value]:
            following = self.splice(loop.body)
            return [following[n] for n in moving]

        self.span = loop.span
        return state(
            self.loop(
                [initial[n] for n in moving],
                lambda carried: self.splice(loop.test, loop.carried, state(carried))[0],
                body,
                self.copy_counter(loop),
            )
        )

    def unroll(self, loop: Loop, state: Sequence[Value]) -> Sequence[Value] | None:
        """Builds every round in turn, or gives up, leaving statements for the caller to discard."""
        indices: Sequence[int] = range(_MAX_UNROLLED_ROUNDS + 1)
        if counter := loop.counter:
            bounds = self.get_all((counter.start, counter.stop, counter.step))
            numbers = [bound.value for bound in bounds if isinstance(bound, Constant)]
            if len(numbers) < len(bounds) or not numbers[2]:
                return None
            indices = list(itertools.islice(range(*numbers), _MAX_UNROLLED_ROUNDS + 1))
            if len(indices) > _MAX_UNROLLED_ROUNDS:
                return None
        budget = self.visited + _MAX_UNROLLED_STATEMENTS
        for index in indices:
            [going] = self.splice(loop.test, loop.carried, state)
            if going == FALSE:
                return state
            if going != TRUE or self.visited > budget:
                return None
            if counter:
                self.values[counter.index] = Constant(INT64, index)
            state = self.splice(loop.body)
        return state if counter else None


def _least_radicand(limit: Constant, is_reached: bool) -> float:
    """The least float whose rounded root passes the limit or, with `is_reached`, equals it."""
    root = limit.scalar.dtype.type(limit.value)
    x = root * root * (1 - 4 * np.finfo(root.dtype).eps)
    while np.sqrt(x) < root or (np.sqrt(x) == root and not is_reached):
        x = np.nextafter(x, x + x)
    return float(x)


def _moving(loop: Loop, initial: Sequence[Value]) -> list[int]:
    """The carried values that can change. Two equal ones that swap places do not."""
    position = {value: n for n, value in enumerate(loop.carried)}
    fixed = set(range(len(initial)))
    while moved := {
        n
        for n, following in enumerate(loop.body.yields)
        if n in fixed
        and following != loop.initial[n]
        and not (position.get(following) in fixed and initial[position[following]] == initial[n])
    }:
        fixed -= moved
    return [n for n in range(len(initial)) if n not in fixed]
