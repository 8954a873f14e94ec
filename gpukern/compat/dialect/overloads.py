"""How Numba types numbers: none is weak, and an operation picks the nearest of its overloads."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Sequence

from gpukern.frontend.terms import Literal, Number
from gpukern.frontend.terms.promotion import Kind, Promotion
from gpukern.types import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    SIGNED,
    UINT64,
    UNSIGNED,
    Complex,
    Scalar,
)

Numeric = Scalar | Complex
Overloads = tuple[tuple[Numeric, ...], ...]
"""For each overload, the types of its parameters. Of two that are as near, the first is taken."""


class NumbaPromotion(Promotion):
    """A Python number is an int64, a float64 or a complex128 like any other."""

    def kind(self, number: Number) -> Kind:
        type = super().kind(number).type
        if type is INT64 and isinstance(number, Literal) and number.value > INT64.limits[1]:
            return Kind(UINT64)
        return Kind(type)


class Conversion(enum.IntEnum):
    EXACT = 0
    WIDER = 1
    SAFE = 2
    UNSAFE = 3
    IMPOSSIBLE = 4


def conversion(source: Numeric, target: Numeric) -> Conversion:
    if source == target:
        return Conversion.EXACT
    if isinstance(target, Complex):
        if isinstance(source, Complex):
            return conversion(source.part, target.part)
        return max(Conversion.SAFE, conversion(source, target.part))
    if isinstance(source, Complex):
        return Conversion.IMPOSSIBLE
    if source.kind == target.kind:
        return Conversion.WIDER if source.bits < target.bits else Conversion.UNSAFE
    if source is BOOL:
        return Conversion.SAFE
    # Numba counts every integer as safe in a float64, and an unsigned one as its wider signed kin.
    bits = source.bits * (2 if source.kind == "u" else 1)
    if source.is_integer and target.is_float:
        is_safe = target is FLOAT64 or 2 * bits <= target.bits
    else:
        is_safe = source.kind == "u" and target.kind == "i" and bits <= target.bits
    return Conversion.SAFE if is_safe else Conversion.UNSAFE


def distance(given: Sequence[Numeric], wanted: Sequence[Numeric]) -> list[Conversion]:
    """The conversions, worst first, so that one bad one outweighs any number of better ones."""
    return sorted(map(conversion, given, wanted), reverse=True)


@functools.cache
def nearest(
    overloads: Overloads, given: tuple[Numeric, ...], worst: Conversion = Conversion.UNSAFE
) -> tuple[Numeric, ...] | None:
    fitting = [each for each in overloads if len(each) == len(given)]
    best = min(fitting, key=functools.partial(distance, given), default=None)
    return best if best and distance(given, best)[0] <= worst else None


def alike(count: int, *types: Numeric) -> Overloads:
    """For each type, an overload with `count` parameters of it."""
    return tuple((type,) * count for type in types)


WORDS = INT64, UINT64
FLOATS = FLOAT32, FLOAT64
COMPLEXES = COMPLEX64, COMPLEX128
INTEGERS = *SIGNED.values(), *UNSIGNED.values()

ON_WORDS: Overloads = tuple(itertools.product(WORDS, WORDS))
ON_REALS = ON_WORDS + alike(2, *FLOATS)
ARITHMETIC = ON_REALS + alike(2, *COMPLEXES, FLOAT16)
WHOLE_POWERS: Overloads = tuple(itertools.product(FLOATS, (INT32, *WORDS)))
POWER = ON_WORDS + WHOLE_POWERS + alike(2, *FLOATS, *COMPLEXES)
LOGIC = alike(2, BOOL) + ON_WORDS
SHIFT: Overloads = tuple(itertools.product(INTEGERS, WORDS[::-1]))
COMPARISON = alike(2, BOOL, *INTEGERS, *FLOATS, *COMPLEXES, FLOAT16)
