"""Integer range analysis: which checks cannot fail, and which values fit 32 bits.

Every integer is described as a polynomial that it equals exactly, so never one that may have
wrapped. Branch conditions, loop bounds and passed checks are facts for the prover.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

from gpukern.analysis.launch import Launch
from gpukern.analysis.polynomial import (
    Polynomial,
    add,
    difference,
    is_manageable,
    multiply,
    newest,
    number,
    unknown,
)
from gpukern.analysis.prover import Case, Interval, Prover
from gpukern.ir import (
    Arithmetic,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Parameter,
    Region,
    Value,
    walk_ops,
)
from gpukern.signature import SMALL, Word
from gpukern.structs import dataclass
from gpukern.types import BOOL, INT32, INT64, UINT64

_LEAST, _GREATEST = INT32.limits
_ROOMY = _GREATEST - (1 << 20)
_MAX_BLOCK = 1 << 16  # threads along an axis, on any device


class Fit(enum.IntEnum):
    """How a value fits an int32."""

    NOT = 0
    JUST = 1
    WITH_ROOM = 2
    """So well that inactive SIMD lanes beside it do not wrap either."""


def fit_of(low: int, high: int) -> Fit:
    if max(-low, high) <= _ROOMY:
        return Fit.WITH_ROOM
    return Fit(low >= _LEAST and high <= _GREATEST)


def fit_in(fits: Mapping[Value, Fit], value: Value) -> Fit:
    if isinstance(value, Constant) and value.scalar.is_integer:
        return fit_of(value.value, value.value)
    return fits.get(value, Fit.NOT)


class Counting(NamedTuple):
    """What is known of a loop's counter."""

    direction: int
    """The sign of the step; zero if that is unknown, or if stepping past the end might wrap."""
    is_narrow: bool
    rounds: int


@dataclass
class Ranges:
    fits: dict[Value, Fit] = field(default_factory=dict)
    decided: dict[Value, bool | None] = field(default_factory=dict)
    """The comparisons that have only one outcome."""
    natural: dict[Op, bool] = field(default_factory=dict)
    """The `index` ops whose index, and the divisions whose operands, are never negative."""
    near: dict[Op, bool] = field(default_factory=dict)
    """The `mod` ops whose result is at most one divisor away from the dividend."""
    safe: dict[Op, bool] = field(default_factory=dict)
    """The `check` and `index` ops that cannot fail."""
    counting: dict[Loop, Counting] = field(default_factory=dict)
    assumptions: list[Polynomial] = field(default_factory=list)


def analyse_ranges(function: Function, launch: Launch) -> Ranges:
    divided = {op.operands for op in walk_ops(function.body) if op.name == "floordiv"}
    analysis = _Analysis(launch, divided)
    analysis.region(function.body)
    analysis.ranges.assumptions = analysis.prover.assumptions
    return analysis.ranges


class _Guess(enum.IntEnum):
    """What may be true of a carried value in every round. It is kept if a round preserves it."""

    NATURAL = enum.auto()
    RISES = enum.auto()
    FALLS = enum.auto()
    BELOW_GREATEST = enum.auto()
    ABOVE_LEAST = enum.auto()
    COUNTS = enum.auto()
    """It grows by at most one a round."""


_Guesses = set[tuple[int, _Guess]]
"""Each with the position of its carried value."""

_INVARIANTS: dict[_Guess, Callable[[Polynomial, Polynomial], Polynomial]] = {
    _Guess.NATURAL: lambda value, first: value,
    _Guess.RISES: difference,
    _Guess.FALLS: lambda value, first: difference(first, value),
    _Guess.BELOW_GREATEST: lambda value, first: difference(number(_GREATEST), value),
    _Guess.ABOVE_LEAST: lambda value, first: difference(value, number(_LEAST)),
}


class _Analysis:
    def __init__(self, launch: Launch, divided: Container[tuple[Value, ...]]) -> None:
        """`divided` has the operands of every floor division."""
        self.launch, self.divided = launch, divided
        self.prover = Prover(launch.example if launch.speculate else {})
        for word, stride in launch.strides.items():
            self.prover.intervals[word] = stride, stride
            self.prover.assume(difference(unknown(word), number(stride)))
            self.prover.assume(difference(number(stride), unknown(word)))
        self.ranges = Ranges()
        self.forms: dict[Value, Polynomial] = {}
        self.conditions: dict[Value, Op | tuple[If, int]] = {}
        self.positions: dict[tuple[str, int], Polynomial] = {}
        self.quotients: dict[object, Polynomial] = {}
        self.dividends: dict[int, tuple[Polynomial, Polynomial]] = {}
        """For the unknown of each quotient by a constant, its dividend and divisor."""
        self.guesses: dict[Loop, _Guesses] = {}

    # Values

    def form(self, value: Value) -> Polynomial:
        if isinstance(value, Constant):
            return number(value.value)
        if value not in self.forms:
            if isinstance(value, Parameter) and value.word is not None and value.type is not UINT64:
                self.record(value, self.word(value.word, value.scalar.limits))
            else:
                self.record(value, self.prover.fresh(value.scalar.limits))
        return self.forms[value]

    def word(self, word: int, limits: Interval) -> Polynomial:
        prover, launch, symbol = self.prover, self.launch, unknown(word)
        if word in prover.intervals:
            return symbol
        if word in launch.sizes:
            limits = launch.sizes[word], min(limits[1], SMALL) if launch.small else limits[1]
        prover.intervals[word] = limits
        if limits[1] > SMALL and abs(launch.example.get(word, SMALL + 1)) <= SMALL:
            prover.assume(difference(number(SMALL), symbol))
            if limits[0] < 0:
                prover.assume(add(symbol, number(SMALL)))
        return symbol

    def record(self, value: Value, form: Polynomial) -> None:
        self.forms[value] = form
        self.ranges.fits[value] = fit_of(*self.prover.bounds(form))

    def within(self, form: Polynomial, low: int, high: int) -> bool:
        return self.prover.prove(difference(number(high), form), difference(form, number(low)))

    def settle(self, value: Value, form: Polynomial | None) -> None:
        """Describes a value as `form`, if it cannot have wrapped; else as a new unknown."""
        least, greatest = limits = value.scalar.limits
        if form is None or not is_manageable(form):
            self.record(value, self.prover.fresh(limits))
            return
        low, high = self.prover.bounds(form)
        is_narrow = self.within(form, max(least, _LEAST), min(greatest, _GREATEST))
        if is_narrow or (least <= low and high <= greatest):
            self.forms[value] = form
            self.ranges.fits[value] = max(Fit(is_narrow), fit_of(low, high))
        else:
            self.record(value, self.prover.fresh(limits))

    def choice(self, value: Value, cases: Sequence[Case]) -> Polynomial:
        lows, highs = zip(*(self.prover.bounds(form) for form, _ in cases), strict=True)
        least, greatest = value.scalar.limits
        return self.prover.fresh((max(min(lows), least), min(max(highs), greatest)), cases)

    # Conditions

    def learn(self, condition: Value, truth: bool, depth: int = 0) -> None:
        if depth > 16:
            return
        match self.conditions.get(condition):
            case Op("not", (inner,)):
                self.learn(inner, not truth, depth + 1)
            case Op("and" | "or" as name, parts) if truth == (name == "and"):
                for part in parts:
                    self.learn(part, truth, depth + 1)
            case Op("lt" | "le" as name, (x, y)):
                self.prover.learn(fact := self.ordering(name, x, y, truth))
                self.learn_of_dividend(fact)
            case Op("eq" | "ne" as name, (x, y)):
                gap = difference(self.form(x), self.form(y))
                for side in (gap, add({}, gap, -1)):
                    if truth == (name == "eq"):
                        self.prover.learn(side)
                    elif self.prover.prove(side, speculate=False):
                        self.prover.learn(add(side, number(-1)))
            case (If(inner, then, otherwise), int(position)):
                for taken, arm, other in ((True, then, otherwise), (False, otherwise, then)):
                    if other.yields[position] == Constant(BOOL, not truth):
                        self.learn(inner, taken, depth + 1)
                        self.learn(arm.yields[position], truth, depth + 1)

    def learn_of_dividend(self, fact: Polynomial) -> None:
        """From `i < n // 4`, that `4 * i + 4 <= n`, which goals that lack the quotient can use."""
        symbol = newest(fact)
        if symbol in self.dividends and fact.get((symbol,)) == 1:
            dividend, divisor = self.dividends[symbol]
            rest = difference(fact, unknown(symbol))
            self.prover.learn(add(multiply(rest, divisor), dividend))

    def ordering(self, name: str, x: Value, y: Value, truth: bool) -> Polynomial:
        """What is at least zero exactly when the comparison has this outcome."""
        if truth:
            return difference(self.form(y), self.form(x), int(name == "lt"))
        return difference(self.form(x), self.form(y), int(name == "le"))

    def facts(self, condition: Value, truth: bool) -> list[Polynomial]:
        with self.prover.scope() as facts:
            self.learn(condition, truth)
        return facts

    def holds(self, condition: Value, truth: bool = True, depth: int = 0) -> bool:
        if depth > 4:
            return False
        match self.conditions.get(condition):
            case Op("not", (inner,)):
                return self.holds(inner, not truth, depth + 1)
            case Op("and" | "or" as name, parts):
                each = (self.holds(part, truth, depth + 1) for part in parts)
                return all(each) if truth == (name == "and") else any(each)
            case Op("lt" | "le" as name, (x, y)):
                return self.prover.prove(self.ordering(name, x, y, truth))
            case Op("eq" | "ne" as name, (x, y)) if truth == (name == "ne"):
                pairs = ((x, y), (y, x))
                return any(self.prover.prove(self.ordering("lt", a, b, True)) for a, b in pairs)
        return False

    # Statements

    def region(self, region: Region) -> None:
        for statement in region.statements:
            match statement:
                case Op():
                    self.op(statement)
                case If():
                    self.branch(statement)
                case Loop():
                    self.loop(statement)

    def op(self, op: Op) -> None:
        result = op.value if len(op.results) == 1 else None
        if op.name == "check":
            self.ranges.safe[op] = self.holds(op.operands[0])
            self.learn(op.operands[0], True)
        elif result is None or op.attribute is Arithmetic.NO_WRAP:
            return
        elif op.name in ("lt", "le", "eq", "ne") and op.operands[0].is_integer:
            self.conditions[result] = op
            low, high = self.prover.bounds(
                self.ordering(op.name, op.operands[0], op.operands[1], True)
            )
            is_decided = op.name in ("lt", "le") and (low >= 0 or high < 0)
            self.ranges.decided[result] = low >= 0 if is_decided else None
        elif result.type is BOOL and op.name in ("and", "or", "not"):
            self.conditions[result] = op
        elif result.is_integer:
            self.settle(result, self.integer(op))

    def integer(self, op: Op) -> Polynomial | None:
        match op.name, op.operands:
            case "thread_index" | "block_index" | "block_dim" | "grid_dim", _:
                return self.position(op.name, op.axis)
            case "global_id", (size,):
                first = multiply(self.position("block_index", op.axis), self.form(size))
                return add(first, self.position("thread_index", op.axis))
            case "select", (condition, x, y):
                arms = ((x, True), (y, False))
                cases = [(self.form(arm), self.facts(condition, truth)) for arm, truth in arms]
                return self.choice(op.value, cases)
            case "cast", (x,) if x.type is BOOL:
                return self.prover.fresh((0, 1))
            case "barrier_count", _:
                return self.prover.fresh((0, _MAX_BLOCK))
            case _, operands if operands and all(each.is_integer for each in operands):
                return self.arithmetic(op, self.form(operands[0]), self.form(operands[-1]))
        return None

    def position(self, name: str, axis: int) -> Polynomial:
        launch = self.launch
        threads = launch.block[axis] if launch.block else 1
        if name == "block_dim":
            if launch.block:
                return number(threads)
            return self.word(Word.BLOCK + axis, (1, _MAX_BLOCK))
        if name == "grid_dim":
            most = SMALL // threads if launch.small else INT64.limits[1] // threads
            return self.word(Word.GRID + axis, (1, most))
        if (name, axis) not in self.positions:
            count = self.position("block_dim" if name == "thread_index" else "grid_dim", axis)
            index = self.prover.fresh((0, self.prover.bounds(count)[1] - 1))
            self.prover.define(difference(count, index, 1))
            self.positions[name, axis] = index
        return self.positions[name, axis]

    def arithmetic(self, op: Op, x: Polynomial, y: Polynomial) -> Polynomial | None:
        prover, last = self.prover, op.operands[-1]
        is_count = isinstance(last, Constant) and 0 <= last.value < last.scalar.bits
        match op.name:
            case "cast":
                return x
            case "add" | "sub":
                return add(x, y, 1 if op.name == "add" else -1)
            case "neg":
                return add({}, x, -1)
            case "mul":
                return multiply(x, y)
            case "shl" if is_count:
                return multiply(x, number(1 << y.get((), 0)))
            case "shr" if is_count:
                return self.quotient(x, number(1 << y.get((), 0)))
            case "floordiv" | "mod":
                return self.division(op, x, y)
            case "index":
                return self.index(op, x, y)
            case "minimum" | "maximum":
                sign = 1 if op.name == "maximum" else -1
                ends = zip(prover.bounds(x), prover.bounds(y), strict=True)
                low, high = (max(pair) if sign > 0 else min(pair) for pair in ends)
                gap = add({}, difference(x, y), sign)
                result = prover.fresh((low, high), [(x, [gap]), (y, [add({}, gap, -1)])])
                prover.define(*(add({}, difference(result, each), sign) for each in (x, y)))
                return result
            case "abs":
                negated = add({}, x, -1)
                most = max(map(abs, prover.bounds(x)))
                return prover.fresh((0, most), [(x, [x]), (negated, [negated])])
            case "popc" | "clz":
                return prover.fresh((0, last.scalar.bits))
            case "and" | "shr":
                sides = (x, y) if op.name == "and" else (x,)
                if masks := [side for side in sides if prover.bounds(side)[0] >= 0]:
                    result = prover.fresh((0, min(prover.bounds(mask)[1] for mask in masks)))
                    prover.define(*(difference(mask, result) for mask in masks))
                    return result
            case "or" | "xor":
                lows, highs = zip(prover.bounds(x), prover.bounds(y), strict=True)
                if min(lows) >= 0:
                    narrow, wide = ((1 << high.bit_length()) - 1 for high in sorted(highs))
                    # The facts at hand may show more than the intervals do.
                    gaps = (difference(number(narrow), side) for side in (x, y))
                    is_narrow = narrow < wide and prover.prove(*gaps, speculate=False)
                    return prover.fresh((0, narrow if is_narrow else wide))
        return None

    def quotient(self, x: Polynomial, divisor: Polynomial) -> Polynomial:
        """`x // divisor`, for a positive divisor. It is one unknown wherever it is asked for."""
        prover, key = self.prover, (frozenset(x.items()), frozenset(divisor.items()))
        if key not in self.quotients:
            divisors = [max(end, 1) for end in prover.bounds(divisor)]
            ends = [end // each for end in prover.bounds(x) for each in divisors]
            result = self.quotients[key] = prover.fresh((min(ends), max(ends)))
            remainder = difference(x, multiply(result, divisor))
            prover.define(remainder, difference(divisor, remainder, 1))
            if newest(divisor) < 0:
                self.dividends[newest(result)] = x, divisor
        return self.quotients[key]

    def division(self, op: Op, x: Polynomial, y: Polynomial) -> Polynomial | None:
        prover = self.prover
        is_positive = prover.prove(add(y, number(-1)))
        self.ranges.natural[op] = is_positive and prover.prove(x)
        self.ranges.near[op] = False
        if not is_positive:
            return None
        result = self.quotient(x, y)
        if op.name == "mod":
            is_constant = isinstance(op.operands[1], Constant)
            is_mask = is_constant and y[()].bit_count() == 1
            # Where the quotient is wanted too, only a small launch keeps it at zero or one.
            is_periodic = not is_constant and op.operands not in self.divided
            self.ranges.near[op] = not is_mask and prover.prove(
                add(x, y), difference(add(y, y), x, 1), speculate=is_periodic
            )
            remainder = difference(x, multiply(result, y))
            result = prover.fresh((0, max(prover.bounds(y)[1] - 1, 0)))
            prover.define(difference(y, result, 1))
            prover.define(difference(result, remainder), difference(remainder, result))
        return result

    def index(self, op: Op, index: Polynomial, extent: Polynomial) -> Polynomial:
        prover, below = self.prover, difference(extent, index, 1)
        is_natural = self.ranges.natural[op] = prover.prove(index)
        goals = [below] if is_natural else [below, add(index, extent)]
        is_safe = self.ranges.safe[op] = op.attribute is None or prover.prove(*goals)
        if not is_safe:
            for goal in goals:
                prover.learn(goal)
        if is_natural:
            return index
        result = prover.fresh((0, max(prover.bounds(extent)[1] - 1, 0)))
        prover.define(difference(extent, result, 1))
        return result

    def branch(self, statement: If) -> None:
        arms = []
        for truth, arm in ((True, statement.then), (False, statement.otherwise)):
            with self.prover.scope() as facts:
                if arm.statements or arm.yields:
                    self.learn(statement.condition, truth)
                self.region(arm)
            arms.append((arm, facts[:8]))
        for position, result in enumerate(statement.results):
            if result.type is BOOL:
                self.conditions[result] = statement, position
            elif result.is_integer:
                cases = [(self.form(arm.yields[position]), facts) for arm, facts in arms]
                self.settle(result, self.choice(result, cases))

    def loop(self, loop: Loop) -> None:
        firsts = {n: self.form(value) for n, value in enumerate(loop.initial) if value.is_integer}
        # An enclosing loop may bring the analysis here again; a refuted guess is not retried.
        every = {(n, kind) for n in firsts for kind in _Guess}
        guesses = {
            (n, kind)
            for n, kind in sorted(self.guesses.get(loop, every))
            if kind == _Guess.COUNTS or self.prover.prove(_INVARIANTS[kind](firsts[n], firsts[n]))
        }
        while (kept := self.round(loop, firsts, guesses)) != guesses:
            guesses = kept
        self.guesses[loop] = guesses
        self.carry(loop.results, firsts, guesses)

    def carry(
        self, values: Sequence[Value], firsts: Mapping[int, Polynomial], guesses: _Guesses
    ) -> None:
        for n, first in firsts.items():
            low, high = values[n].scalar.limits
            first_low, first_high = self.prover.bounds(first)
            lows = {_Guess.NATURAL: 0, _Guess.RISES: first_low, _Guess.ABOVE_LEAST: _LEAST}
            highs = {_Guess.FALLS: first_high, _Guess.BELOW_GREATEST: _GREATEST}
            low = max([low, *(end for kind, end in lows.items() if (n, kind) in guesses)])
            high = min([high, *(end for kind, end in highs.items() if (n, kind) in guesses)])
            form = self.prover.fresh((low, high))
            for kind in (_Guess.RISES, _Guess.FALLS):
                if (n, kind) in guesses:
                    self.prover.define(_INVARIANTS[kind](form, first))
            self.record(values[n], form)

    def round(self, loop: Loop, firsts: Mapping[int, Polynomial], guesses: _Guesses) -> _Guesses:
        """Analyses the loop's regions under the guesses, and gives those that a round preserves."""
        with self.prover.scope():
            elapsed = self.count(loop)
            if elapsed is None:
                guesses = {guess for guess in guesses if guess[1] != _Guess.COUNTS}
            self.carry(loop.carried, firsts, guesses)
            self.region(loop.test)
            self.learn(loop.test.yields[0], True)
            for n, first in firsts.items():
                if elapsed is not None and (n, _Guess.COUNTS) in guesses:
                    self.prover.learn(difference(add(first, elapsed), self.form(loop.carried[n])))
            self.region(loop.body)
            return set(self.preserved(loop, firsts, guesses))

    def preserved(
        self, loop: Loop, firsts: Mapping[int, Polynomial], guesses: _Guesses
    ) -> Iterator[tuple[int, _Guess]]:
        for n, kind in sorted(guesses):
            following = self.form(loop.body.yields[n])
            if kind == _Guess.COUNTS:
                goal = difference(self.form(loop.carried[n]), following, -1)
            else:
                goal = _INVARIANTS[kind](following, firsts[n])
            if self.prover.prove(goal, speculate=kind not in (_Guess.FALLS, _Guess.COUNTS)):
                yield n, kind

    def count(self, loop: Loop) -> Polynomial | None:
        """Describes the counter's index, and gives a bound on the rounds before this one."""
        if (counter := loop.counter) is None:
            return None
        prover = self.prover
        start, stop, step = (
            self.form(each) for each in (counter.start, counter.stop, counter.step)
        )
        signs = (sign for sign in (1, -1) if prover.prove(add(number(-1), step, sign)))
        if not (sign := next(signs, 0)):
            self.record(counter.index, prover.fresh(INT64.limits))
            self.ranges.counting[loop] = Counting(0, False, 1 << 64)
            return None
        beyond = add(add(stop, step), number(-sign))
        is_narrow = all(
            self.within(each, _LEAST, _GREATEST) for each in (start, stop, step, beyond)
        )
        low, high = prover.bounds(beyond)
        cannot_wrap = is_narrow or (high <= INT64.limits[1] if sign > 0 else low >= INT64.limits[0])
        distance = prover.bounds(add({}, difference(stop, start), sign))[1]
        rounds = -(-max(distance, 0) // max(prover.bounds(add({}, step, sign))[0], 1))
        self.ranges.counting[loop] = Counting(sign * cannot_wrap, is_narrow, rounds)

        low, high = prover.bounds(start)[0], prover.bounds(stop)[1] - 1
        if sign < 0:
            low, high = prover.bounds(stop)[0] + 1, prover.bounds(start)[1]
        if isinstance(counter.start, Constant) and isinstance(counter.step, Constant):
            last = counter.start.value + max(rounds - 1, 0) * counter.step.value
            low, high = sorted((counter.start.value, last))
        index = prover.fresh((low, max(low, high)))
        elapsed = add({}, difference(index, start), sign)
        prover.define(elapsed, add(number(-1), difference(stop, index), sign))
        self.record(counter.index, index)
        return elapsed
