"""Proves that polynomials are not negative, assuming what it must about the launch.

Unknowns are eliminated newest first, each against a fact that bounds it. What remains speaks only
of the launch's frame. If that holds for the launch being compiled for, it becomes an *assumption*,
which the launcher tests before each later launch in place of a test in every thread.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gpukern.analysis import polynomial
from gpukern.analysis.polynomial import Polynomial, add, multiply, newest, number
from gpukern.signature import Word

Interval = tuple[int, int]
Case = tuple[Polynomial, Sequence[Polynomial]]
"""One of the values that an unknown may equal, and the facts that hold when it does."""

_FIRST_LOCAL = 1 << 32  # unknowns below this are words of the frame
_STEPS = 96
_FACTS_TRIED = 6

_Needs = tuple[Polynomial, ...]


class Prover:
    def __init__(self, example: Mapping[int, int]) -> None:
        """`example` holds the frame words about which assumptions may be made."""
        self.example = example
        self.intervals: dict[int, Interval] = {}
        self._assumed: dict[frozenset[tuple[polynomial.Monomial, int]], int] = {}
        self._definitions: dict[int, list[Polynomial]] = {}
        self._cases: dict[int, Sequence[Case]] = {}
        self._facts: dict[int, list[Polynomial]] = {}
        self._learnt: list[Polynomial] = []
        self._next = _FIRST_LOCAL
        self._steps = 0

    @property
    def assumptions(self) -> list[Polynomial]:
        return [add(dict(terms), number(least)) for terms, least in self._assumed.items()]

    def fresh(self, interval: Interval, cases: Sequence[Case] = ()) -> Polynomial:
        self._next += 1
        self.intervals[self._next] = interval
        if cases:
            self._cases[self._next] = cases
        return polynomial.unknown(self._next)

    def define(self, *facts: Polynomial) -> None:
        """Records facts that hold wherever their newest unknown exists."""
        for fact in facts:
            self._definitions.setdefault(newest(fact), []).append(fact)

    def learn(self, fact: Polynomial) -> None:
        """Records that `fact >= 0` until the enclosing scope ends."""
        self._learnt.append(fact)
        self._facts.setdefault(newest(fact), []).append(fact)

    @contextmanager
    def scope(self) -> Iterator[list[Polynomial]]:
        """On exit, forgets what was learnt inside and leaves it in the list that it gave."""
        depth = len(self._learnt)
        forgotten: list[Polynomial] = []
        yield forgotten
        forgotten += self._learnt[depth:]
        del self._learnt[depth:]
        for fact in forgotten:
            self._facts[newest(fact)].pop()

    def bounds(self, a: Polynomial) -> Interval:
        least = greatest = 0
        for monomial, coefficient in a.items():
            low = high = coefficient
            for symbol in monomial:
                x, y = self.intervals[symbol]
                products = low * x, low * y, high * x, high * y
                low, high = min(products), max(products)
            least += low
            greatest += high
        return least, greatest

    def prove(self, *goals: Polynomial, speculate: bool = True) -> bool:
        """Whether every goal is at least zero, given the assumptions that this may add."""
        needs: _Needs = ()
        for goal in goals:
            self._steps = _STEPS
            more = self._search(goal, ())
            if more is None or (more and not speculate):
                return False
            needs += more
        for need in needs:
            self.assume(need)
        return True

    def assume(self, fact: Polynomial) -> None:
        terms, constant = _split(fact)
        self._assumed[terms] = min(constant, self._assumed.get(terms, constant))
        if len(terms) == 1:
            [(monomial, slope)] = terms
            if len(monomial) == 1:
                low, high = self.intervals[monomial[0]]
                if slope > 0:
                    low = max(low, -(constant // slope))
                else:
                    high = min(high, constant // -slope)
                self.intervals[monomial[0]] = low, high

    def _search(self, goal: Polynomial, extra: Sequence[Polynomial]) -> _Needs | None:
        """The assumptions under which the goal holds, the mildest found; `None` if none were."""
        least, greatest = self.bounds(goal)
        if least >= 0:
            return ()
        self._steps -= 1
        if greatest < 0 or self._steps < 0 or not polynomial.is_manageable(goal):
            return None
        best = None
        for needs in self._attempts(goal, extra):
            if not needs:
                return ()
            if best is None or _burden(needs) < _burden(best):
                best = needs
        return best

    def _attempts(self, goal: Polynomial, extra: Sequence[Polynomial]) -> Iterator[_Needs]:
        symbol = newest(goal)
        if symbol < _FIRST_LOCAL:
            terms, constant = _split(goal)
            if self._assumed.get(terms, math.inf) <= constant:
                yield ()
            if self._holds_for_example(goal):
                yield (goal,)
        parts = polynomial.isolate(goal, symbol)
        if parts is None:
            return
        slope, rest = parts
        sign, premise = 1, self._search(slope, extra)
        if premise is None:
            sign, premise = -1, self._search(add({}, slope, -1), extra)
        if premise is not None:
            for weaker in self._eliminations(goal, symbol, slope, sign, extra):
                if (needs := self._search(weaker, extra)) is not None:
                    yield premise + needs
        if cases := self._cases.get(symbol):
            together: _Needs = ()
            for value, facts in cases:
                needs = self._search(add(multiply(slope, value), rest), (*extra, *facts))
                if needs is None:
                    return
                together += needs
            yield together

    def _eliminations(
        self,
        goal: Polynomial,
        symbol: int,
        slope: Polynomial,
        sign: int,
        extra: Sequence[Polynomial],
    ) -> Iterator[Polynomial]:
        """Goals without `symbol` that each imply `goal`, whose slope in it has the given sign."""
        facts = [fact for fact in extra if newest(fact) == symbol]
        facts += self._facts.get(symbol, [])[: -_FACTS_TRIED - 1 : -1]
        facts += self._definitions.get(symbol, ())
        if symbol >= _FIRST_LOCAL:
            low, high = self.intervals[symbol]
            facts.append(add({(symbol,): sign}, number(-low if sign > 0 else high)))
        for fact in facts:
            if parts := polynomial.isolate(fact, symbol):
                scale = add({}, parts[0], sign)
                if self.bounds(scale)[0] > 0:
                    # For integers, scale * goal > -scale is as good as goal >= 0.
                    scaled = add(multiply(add(goal, number(1)), scale), number(-1))
                    yield add(scaled, multiply(slope, fact), -sign)

    def _holds_for_example(self, goal: Polynomial) -> bool:
        example = self.example
        if not all(symbol in example for monomial in goal for symbol in monomial):
            return False
        terms = [
            factor * math.prod(map(example.__getitem__, each)) for each, factor in goal.items()
        ]
        # The launcher adds the terms up in 64 bits.
        return sum(terms) >= 0 and sum(map(abs, [*terms, *goal.values()])) < 1 << 62


def _split(fact: Polynomial) -> tuple[frozenset[tuple[polynomial.Monomial, int]], int]:
    return frozenset(term for term in fact.items() if term[0]), fact.get((), 0)


def _burden(needs: _Needs) -> tuple[bool, int]:
    """Launches vary their grid more freely than their arguments' relative sizes."""
    words = (symbol for need in needs for monomial in need for symbol in monomial)
    return any(word < Word.SHARED_BYTES for word in words), len(needs)
