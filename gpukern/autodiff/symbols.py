"""Integers as polynomials in *symbols*, and what follows when some of those are equal.

If `i * n + j` is the same number twice, and `0 <= j < n` both times, then so are its *digits* `i`
and `j`. A number also follows from its quotient and its remainder, and a result from its inputs.
"""

from __future__ import annotations

import math
from collections import Counter as Multiset
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import NamedTuple

from gpukern.analysis import polynomial as poly
from gpukern.analysis.polynomial import Monomial, Polynomial
from gpukern.structs import dataclass

Frozen = tuple[tuple[Monomial, int], ...]
_ONE = poly.number(1)


@dataclass(frozen=True)
class Symbol:
    inputs: frozenset[int] | None = None
    """The symbols that decide it, if any do."""
    is_natural: bool = False
    is_positive: bool = False
    limit: Polynomial | None = None
    """A number that it is less than."""


class Facts(NamedTuple):
    """The polynomials that the enclosing branches show not to be negative, or to be zero."""

    natural: frozenset[Frozen] = frozenset()
    zero: frozenset[Frozen] = frozenset()


class Symbols:
    def __init__(self) -> None:
        self.known: list[Symbol] = []
        self._numbers: dict[Hashable, int] = {}
        self._divisions: dict[tuple[int, int], Polynomial] = {}
        """The dividend of each quotient and remainder."""
        self._extremes: dict[tuple[Monomial, int], Sequence[Polynomial]] = {}

    def extreme(
        self, sign: int, left: Polynomial, right: Polynomial, is_natural: bool
    ) -> Polynomial:
        """The minimum if the sign is 1, and the maximum if it is -1."""
        [term] = number = self.function_of(("extreme", sign), (left, right), is_natural)
        self._extremes[term, sign] = left, right
        return number

    def symbol(self, key: Hashable, symbol: Symbol) -> Polynomial:
        if key not in self._numbers:
            self._numbers[key] = len(self.known)
            self.known.append(symbol)
        return poly.unknown(self._numbers[key])

    def function_of(
        self,
        name: Hashable,
        operands: Sequence[Polynomial],
        is_natural: bool = False,
        limit: Polynomial | None = None,
    ) -> Polynomial:
        symbol = Symbol(frozenset(symbols_in(operands)), is_natural, limit=limit)
        return self.symbol((name, *map(frozen, operands), is_natural), symbol)

    def divide(
        self, dividend: Polynomial, divisor: Polynomial, facts: Facts
    ) -> tuple[Polynomial, Polynomial]:
        whole: Polynomial = {}
        limit = None
        if set(divisor) == {()} and (size := divisor[()]) > 0:
            whole = {term: n // size for term, n in dividend.items() if n % size == 0}
            dividend = poly.add(dividend, whole, -size)
            if (most := self.greatest(dividend)) is not None:
                if most < size:
                    return whole, dividend
                limit = poly.number(most // size + 1)
        is_upward = self.is_natural(divisor, facts)
        is_natural = is_upward and self.is_natural(dividend, facts)
        operands = dividend, divisor
        quotient = self.function_of("quotient", operands, is_natural, limit)
        remainder = self.function_of("remainder", operands, is_upward, divisor)
        if all(self.follows(symbol, ()) for symbol in symbols_in([divisor])):
            self._divisions[poly.newest(quotient), poly.newest(remainder)] = dividend
        return poly.add(whole, quotient), remainder

    def with_natural(self, facts: Facts, number: Polynomial) -> Facts:
        """What is below a minimum is below both its operands, and likewise for a maximum."""
        for term, factor in number.items():
            for operand in self._extremes.get((term, factor), ()):
                rest = poly.add(number, {term: factor}, -1)
                facts = self.with_natural(facts, poly.add(rest, operand, factor))
        return facts._replace(natural=facts.natural | {frozen(number)})

    def greatest(self, number: Polynomial) -> int | None:
        """A constant bound, for a number that is plainly not negative."""
        total = 0
        for term, factor in number.items():
            symbols = [self.known[each] for each in term]
            limits = [x.limit[()] for x in symbols if x.is_natural and x.limit and () in x.limit]
            if (
                factor < 0
                or len(limits) < len(term)
                or any(len(x.limit or ()) > 1 for x in symbols)
            ):
                return None
            total += factor * math.prod(limit - 1 for limit in limits)
        return total

    def is_natural(self, number: Polynomial, facts: Facts) -> bool:
        def is_plainly(number: Polynomial, also: Container[int] = ()) -> bool:
            symbols = symbols_in([number])
            has_signs = any(not self.known[x].is_natural and x not in also for x in symbols)
            return not has_signs and all(factor > 0 for factor in number.values())

        if is_plainly(number):
            return True
        known = [dict(each) for each in facts.natural]
        also = {
            term[0]
            for fact in known
            for term in fact
            if len(term) == 1 and is_plainly(poly.difference({term: 1}, fact))
        }
        return any(is_plainly(poly.difference(number, fact), also) for fact in [{}, *known])

    def is_bounded(self, number: Polynomial) -> bool:
        """Whether a number is a constant less something that is never greater."""
        most = self.greatest({term: -n for term, n in number.items() if term})
        return most is not None and most <= number.get((), 0)

    def follows(self, symbol: int, known: Container[int]) -> bool:
        """Inputs have lower numbers than what they decide."""
        pending, seen = [symbol], set()
        while pending:
            if (each := pending.pop()) not in known and each not in seen:
                if (inputs := self.known[each].inputs) is None:
                    return False
                seen.add(each)
                pending += inputs
        return True

    def solve(
        self, equal: list[Polynomial], known: set[int], natural: Sequence[Polynomial]
    ) -> set[int]:
        """The symbols that are equal in two accesses for which these polynomials are."""
        positive = {number for number, each in enumerate(self.known) if each.is_positive}
        divisions = dict(self._divisions)

        def unknown(number: Polynomial) -> Polynomial:
            return {t: n for t, n in number.items() if not all(self.follows(x, known) for x in t)}

        def splits(number: Polynomial, low: Polynomial, radix: Polynomial | None) -> bool:
            """Whether a number is `low` plus a multiple of a radix that `low` stays under."""
            if not radix or len(radix) > 1 or unknown(radix):
                return False
            [(symbols, size)] = radix.items()
            high = poly.difference(number, low)
            divides = all(Multiset(symbols) <= Multiset(term) for term in high)
            if not divides or not high.keys().isdisjoint(low):
                return False
            if high and not 0 < size <= math.gcd(*high.values()):
                return False
            positive.update(x for x in symbols if len(symbols) == 1)
            return True

        def advance(number: Polynomial) -> bool:
            for term, factor in number.items():
                [symbol, *more] = [x for x in term if not self.follows(x, known)]
                others = tuple(x for x in term if x != symbol)
                if more or not positive.issuperset(others):
                    continue
                info = self.known[symbol]
                radix = info.limit and poly.multiply({others: abs(factor)}, info.limit)
                if (info.is_natural and splits(number, {term: factor}, radix)) or len(number) == 1:
                    known.add(symbol)
                    return True
            for fact in natural:
                low = poly.add({}, unknown(fact), -1)
                radix = poly.add(poly.add(fact, low), _ONE)
                is_digit = low and low != number and self.is_natural(low, Facts())
                if is_digit and low not in equal and splits(number, low, radix):
                    equal.extend((low, poly.difference(number, low)))
                    return True
            return False

        while any(advance(unknown(number)) for number in list(equal)):
            equal += map(divisions.pop, [pair for pair in divisions if known.issuperset(pair)])
        return known


def frozen(number: Polynomial) -> Frozen:
    return tuple(sorted(number.items()))


def is_constant(number: Frozen) -> bool:
    return not any(term for term, _ in number)


def symbols_in(numbers: Iterable[Polynomial]) -> set[int]:
    return {symbol for number in numbers for term in number for symbol in term}
