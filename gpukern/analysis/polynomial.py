"""Polynomials with integer coefficients over numbered unknowns."""

from __future__ import annotations

Monomial = tuple[int, ...]
"""Unknowns to multiply, in ascending order. The empty one is the constant term."""

Polynomial = dict[Monomial, int]
"""Never changed once made, and never with a coefficient of zero."""


def number(value: int) -> Polynomial:
    return {(): value} if value else {}


def unknown(symbol: int) -> Polynomial:
    return {(symbol,): 1}


def add(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """`a + factor * b`."""
    total = dict(a)
    for monomial, coefficient in b.items():
        if value := total.get(monomial, 0) + factor * coefficient:
            total[monomial] = value
        else:
            total.pop(monomial, None)
    return total


def difference(a: Polynomial, b: Polynomial, gap: int = 0) -> Polynomial:
    """`a - b - gap`, which is at least zero where `a >= b + gap`."""
    return add(add(a, b, -1), number(gap), -1) if gap else add(a, b, -1)


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for left, x in a.items():
        for right, y in b.items():
            monomial = tuple(sorted(left + right)) if left and right else left or right
            product[monomial] = product.get(monomial, 0) + x * y
    return {monomial: value for monomial, value in product.items() if value}


def newest(a: Polynomial) -> int:
    """The highest unknown, or -1 for a constant."""
    return max((monomial[-1] for monomial in a if monomial), default=-1)


def isolate(a: Polynomial, symbol: int) -> tuple[Polynomial, Polynomial] | None:
    """`(slope, rest)` with `a = slope * symbol + rest`, if `a` is linear in its newest unknown."""
    slope, rest = {}, {}
    for monomial, coefficient in a.items():
        if not monomial or monomial[-1] != symbol:
            rest[monomial] = coefficient
        elif len(monomial) > 1 and monomial[-2] == symbol:
            return None
        else:
            slope[monomial[:-1]] = coefficient
    return slope, rest


def is_manageable(a: Polynomial) -> bool:
    return len(a) <= 24 and all(len(monomial) <= 4 for monomial in a)
