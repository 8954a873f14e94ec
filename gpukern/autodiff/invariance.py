"""Tests whether a turn of two vectors changes what a kernel computes, where their gap is zero.

This is polynomial identity testing. The code after the decomposition is evaluated on pseudo-random
numbers modulo a prime, with the vectors as they are and as turned. Arithmetic is done exactly, and
any other op hashes its operands. So signs, powers and constants all count, and the order of terms
does not. What leaves the region must be the same both times.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpukern.autodiff.rules import CONSTANT, is_float
from gpukern.autodiff.spectra import Turn, Uses
from gpukern.ir import Constant, If, Loop, Op, Region, Value, walk, walk_ops
from gpukern.ir.ops import PURE, WRITES
from gpukern.types import BOOL

_PRIME = 2**61 - 1
_MOST_CONDITIONS = 4
_STOPS = ("hold", "stop_gradient")
_JUMPING = CONSTANT | {"copysign", "fmod", "atan2", "apply"}


class Weight(NamedTuple):
    """An operand of a product, of which the test assumes what only its value can show."""

    product: Op
    position: int
    group: int | None
    """Those of one group must agree, as they may not across a step. With none it must be zero."""


class Verdict(NamedTuple):
    """What a turn does to the results."""

    is_seen: bool
    """Whether the kernel computes anything from the two vectors."""
    harms: Sequence[Mapping[Value, bool]]
    """The outcomes of conditions under which a result changes. An empty one always holds."""
    weights: Sequence[Weight]

    @property
    def always_harms(self) -> bool:
        return any(not each for each in self.harms)


class _Print(NamedTuple):
    """A value's fingerprints, before and after the turn."""

    before: int
    after: int
    is_of_pair: bool = False
    """Whether it is computed from the values that belong to the two vectors."""
    may_step: bool = False
    """Whether it may jump as those change."""


_Groups = dict[int | None, dict[Value, tuple[Op, int]]]
"""A region's weights, each with its first use, by their fingerprint or else as cleared."""


def judge(uses: Uses, turn: Turn) -> Verdict:
    first = _Trial(uses, turn, False, {})
    if first.changes and turn.side != 1:
        first = _Trial(uses, turn, True, {})
    if not first.changes:
        return Verdict(first.is_seen, (), list(first.weights))

    trial = functools.partial(_Trial, uses, turn, first.clears_weights)
    # A branch may negate a vector, as to make a rotation of `u`, and so matter only if it is taken.
    telling = (key for key in first.conditions if trial({key: False}).changes != first.changes)
    keys = list(itertools.islice(telling, _MOST_CONDITIONS))
    outcomes = itertools.product((False, True), repeat=len(keys))
    cases = [dict(zip(keys, each, strict=True)) for each in outcomes]
    harms, weights = [], dict(first.weights)
    for case in cases:
        if (found := trial(case)).changes:
            harms.append({first.conditions[key]: case[key] for key in keys})
        else:
            weights |= found.weights
    return Verdict(True, [{}] if len(harms) == len(cases) else harms, list(weights))


class _Trial:
    """One evaluation. `assumed` has the outcomes of some conditions, by their fingerprints."""

    def __init__(
        self, uses: Uses, turn: Turn, clears_weights: bool, assumed: Mapping[int, bool]
    ) -> None:
        self.clears_weights = clears_weights
        self.is_seen = False
        self.changes: list[int] = []
        self.weights: dict[Weight, None] = {}
        self.conditions: dict[int, Value] = {}
        """Those that the whole region sees, and that do not depend on the pair's values."""
        self._uses, self._assumed = uses, assumed
        self._prints: dict[Value, _Print] = {}
        self._rounds: tuple[int, ...] = ()
        ops = list(walk_ops(uses.activity.function.body))
        self._written = {uses.activity.memory(op.operands[0]) for op in ops if op.name in WRITES}
        self._nested = {x for each in walk(uses.region) for x in each.results}
        self._nested -= {x for each in uses.region.statements for x in each.results}
        self._start(turn)
        self._leave(self._follow(uses.region))

    def _start(self, turn: Turn) -> None:
        (i, j, side), (left, values, right) = turn, self._uses.spectrum
        value = _hash("value") if side == 1 else 0
        self._prints.update(
            (values[k], _Print(value, value, True)) for k in (i, j) if k < len(values)
        )
        slope = _hash("slope")
        cos, sin = (x * pow(1 + slope**2, -1, _PRIME) for x in (1 - slope**2, 2 * slope))
        for vectors, rate in (left, 1), (right, side):
            if rate and max(i, j) < len(vectors):
                for x, y in zip(vectors[i], vectors[j], strict=True):
                    self.is_seen |= not self._uses.of_vectors.isdisjoint((x, y))
                    a, b = self._get(x).before, self._get(y).before
                    self._prints[x] = _Print(a, (cos * a - rate * sin * b) % _PRIME)
                    self._prints[y] = _Print(b, (cos * b + rate * sin * a) % _PRIME)

    def _get(self, value: Value) -> _Print:
        if isinstance(value, Constant):
            return _Print(number := _residue(value.value), number)
        if value not in self._prints:
            self._prints[value] = _unknown(value)
        return self._prints[value]

    def _get_all(self, values: Iterable[Value]) -> list[_Print]:
        return [self._get(each) for each in values]

    def _define(self, values: Iterable[Value], prints: Iterable[_Print]) -> None:
        """What has no derivative by the vectors, such as a sign, stays as it was."""
        for value, each in zip(values, prints, strict=True):
            is_followed = value in self._uses.of_vectors
            self._prints[value] = each if is_followed else each._replace(after=each.before)

    def _leave(self, prints: Iterable[_Print]) -> None:
        self.changes += ((x.after - x.before) % _PRIME for x in prints if x.after != x.before)

    def _follow(self, region: Region) -> list[_Print]:
        groups: _Groups = defaultdict(dict)
        for statement in region.statements:
            if isinstance(statement, Op):
                self._visit(statement, groups)
            elif isinstance(statement, If):
                self._define(statement.results, self._branch(statement))
            elif isinstance(statement, Loop):
                self._define(statement.results, self._repeat(statement))
        for key, members in groups.items():
            if key is None or len(members) > 1:
                group = None if key is None else _hash([*map(id, members)])
                self.weights.update((Weight(*each, group), None) for each in members.values())
        return self._get_all(region.yields)

    def _condition(self, value: Value) -> _Print:
        found = self._get(value)
        if found.before in self._assumed:
            return _Print(outcome := int(self._assumed[found.before]), outcome)
        if not (found.is_of_pair or value in self._nested or isinstance(value, Constant)):
            self.conditions.setdefault(found.before, value)
        return found

    def _branch(self, statement: If) -> list[_Print]:
        condition = self._condition(statement.condition)
        if condition.before in (0, 1):
            return self._follow(statement.then if condition.before else statement.otherwise)
        arms = self._follow(statement.then), self._follow(statement.otherwise)
        triples = zip(statement.results, *arms, strict=True)
        return [self._chosen(result, condition, *pair) for result, *pair in triples]

    def _chosen(self, result: Value, condition: _Print, first: _Print, second: _Print) -> _Print:
        """Near values may decide differently, so no vector's term may be chosen by them."""
        turns = (first.after - first.before - second.after + second.before) % _PRIME
        if turns and condition.is_of_pair:
            condition = _unknown(result, self._rounds)
        return _choice(condition, first, second)

    def _repeat(self, loop: Loop) -> list[_Print]:
        """Any round may be the last. There are enough for a value to pass through each variable."""
        results = state = self._get_all(loop.initial)
        self._nested.update(loop.carried)
        bounds = self._get_all(loop.operands[:3] if loop.counter else ())
        outer = self._rounds
        for number in range(sum(x in self._uses.of_vectors for x in loop.carried) + 2):
            self._rounds = (*outer, number)
            index = _applied(("round", number), bounds)
            self._define(loop.carried, state)
            if loop.counter:
                self._prints[loop.counter.index] = index
            goes_on = _applied("test", [index, *self._follow(loop.test)])
            state = self._follow(loop.body)
            results = [_choice(goes_on, *pair) for pair in zip(state, results, strict=True)]
        self._rounds = outer
        return results

    def _visit(self, op: Op, groups: _Groups) -> None:
        operands = self._get_all(op.operands)
        if not self._is_function(op):
            self._leave(() if op.name in _STOPS else operands)
            self._define(op.results, [_unknown(each, self._rounds) for each in op.results])
            return
        if op.name == "select" or (op.name == "cast" and op.operands[0].type is BOOL):
            operands[0] = self._condition(op.operands[0])
        if op.name == "select":
            self._define(op.results, [self._chosen(op.value, *operands)])
            return
        if op.name in ("mul", "scale", "div") and op.value in self._uses.of_vectors:
            self._weigh(op, operands, groups)
        before = _arithmetic(op, [each.before for each in operands])
        after = _arithmetic(op, [each.after for each in operands])
        if before is not None and after is not None:
            self._define(op.results, [_derived(before, after, operands)])
            return
        key = op.name, hash(None if op.name == "index" else op.attribute)
        for at, result in enumerate(op.results):
            is_step = op.name in _JUMPING or not is_float(result)
            self._define([result], [_applied((key, at, str(result.type)), operands, is_step)])

    def _weigh(self, op: Op, operands: list[_Print], groups: _Groups) -> None:
        for at, (weight, other) in enumerate((operands, operands[::-1])):
            if (
                not weight.is_of_pair
                or weight.before != weight.after
                or other.before == other.after
            ):
                continue
            if self.clears_weights and op.name != "div":
                groups[None].setdefault(op.operands[at], (op, at))
                operands[at] = _Print(0, 0)
            elif weight.may_step:
                groups[weight.before].setdefault(op.operands[at], (op, at))

    def _is_function(self, op: Op) -> bool:
        """Whether its results follow from its operands, as do their derivatives."""
        if op.has_tile or op.name in _STOPS:
            return False
        if op.name == "load":
            return self._uses.activity.memory(op.operands[0]) not in self._written
        return op.name in PURE or op.name in ("index", "apply")


def _arithmetic(op: Op, operands: Sequence[int]) -> int | None:
    match op.name, operands:
        case "add", (x, y):
            return x + y
        case "sub", (x, y):
            return x - y
        case "neg", (x,):
            return -x
        case "mul" | "scale", (x, y):
            return x * y
        case "fma", (x, y, z):
            return x * y + z
        case "div", (x, y) if y and op.value.scalar.is_float:
            return x * pow(y, -1, _PRIME)
        case "cast", (x,) if op.value.scalar.is_float or op.operands[0].type is BOOL:
            return x
    return None


def _choice(condition: _Print, first: _Print, second: _Print) -> _Print:
    pairs = zip(first[:2], second[:2], strict=True)
    before, after = ((y + condition.before * (x - y)) % _PRIME for x, y in pairs)
    return _derived(before, after, (condition, first, second), condition.is_of_pair)


def _unknown(value: Value, rounds: Sequence[int] = ()) -> _Print:
    return _Print(number := _hash(id(value), rounds), number)


def _applied(function: object, operands: Sequence[_Print], is_step: bool = False) -> _Print:
    before, after = (_hash(function, [each[at] for each in operands]) for at in (0, 1))
    return _derived(before, after, operands, is_step)


def _derived(before: int, after: int, operands: Sequence[_Print], is_step: bool = False) -> _Print:
    is_of_pair = any(each.is_of_pair for each in operands)
    may_step = (is_step and is_of_pair) or any(each.may_step for each in operands)
    return _Print(before % _PRIME, after % _PRIME, is_of_pair, may_step)


def _residue(number: float) -> int:
    if not math.isfinite(number):
        return _hash(number)
    numerator, denominator = number.as_integer_ratio()
    return numerator * pow(denominator, -1, _PRIME) % _PRIME


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) % _PRIME
