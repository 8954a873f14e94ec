"""The length that a slice has unless its array cuts it short, as 3 is for `a[k - 1:k + 2]`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable

from gpukern import ir
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.sizes import Extent, Size, SizedValue, example_of, extent_of, size_from

_DEEPEST = 5
"""How far into the expression of a bound to look."""

_Polynomial = dict[frozenset[tuple[Hashable, int]], int]
"""A coefficient for each product of factors, each of which has its exponent."""


def slice_size(
    emitter: Emitter, length: Extent, first: ir.Value | None, last: ir.Value | None, step: ir.Value
) -> Size | None:
    """That of `first:last:step` along an axis of some length, if it follows from sizes alone."""
    if not isinstance(step, ir.Constant) or not step.value:
        return None
    bounds = [None if each is None else extent_of(each) for each in (first, last)]
    start, stop = map(example_of, bounds)
    if (first is not None and start is None) or (last is not None and stop is None):
        return None if first is None or last is None else _between(emitter, first, last, step.value)
    # Python puts an omitted bound at one end, and counts a negative one from the far end.
    is_forward = step.value > 0
    from_end = (
        not is_forward if start is None else start < 0,
        is_forward if stop is None else stop < 0,
    )
    if from_end[0] == from_end[1] and not isinstance(length, int):
        ample = 2 * (abs(start or 0) + abs(stop or 0) + 1)
        count = len(range(*slice(start, stop, step.value).indices(min(ample, 2**62))))
        return size_from(count, bounds, is_checked=True)
    if (size := example_of(length)) is None:
        return None
    return size_from(len(range(*slice(start, stop, step.value).indices(size))), [length, *bounds])


def _between(emitter: Emitter, first: ir.Value, last: ir.Value, step: int) -> Size | None:
    """The length where the bounds differ by a constant. It is only a guess, which is checked."""
    difference = _sum(_expand(emitter, last, _DEEPEST), _expand(emitter, first, _DEEPEST), -1)
    distance = 0
    sizes: list[Size] = []
    for factors, coefficient in difference.items():
        known = [(factor, power) for factor, power in factors if isinstance(factor, Size)]
        if len(known) < len(factors):
            return None
        distance += coefficient * math.prod(size.value**power for size, power in known)
        sizes += (size for size, _ in known)
    return size_from(max(-(-distance // step), 0), sizes, is_checked=True)


def _expand(emitter: Emitter, value: ir.Value, depth: int) -> _Polynomial:
    if isinstance(value, ir.Constant) and not value.scalar.is_float:
        return {frozenset(): int(value.value)}
    op = emitter.definitions.get(value)
    name, operands = (op.name, op.operands) if op else ("", ())
    if depth and name in ("add", "sub", "mul"):
        left, right = (_expand(emitter, each, depth - 1) for each in operands)
        return (
            _product(left, right) if name == "mul" else _sum(left, right, 1 - 2 * (name == "sub"))
        )
    if depth and name == "cast" and operands[0].scalar.is_integer:
        return _expand(emitter, operands[0], depth - 1)
    return {frozenset({(_identity(emitter, value, _DEEPEST), 1)}): 1}


def _identity(emitter: Emitter, value: ir.Value, depth: int) -> Hashable:
    """What is equal for values that are spelled alike, such as two loads of `starts[i]`."""
    if isinstance(value, SizedValue):
        return value.size
    op = emitter.definitions.get(value)
    if not op or not depth or ir.OPS[op.name].effect is ir.Effect.WRITE:
        return value
    attribute = None if op.name == "index" else op.attribute  # which has the place in the source
    return op.name, attribute, *(_identity(emitter, each, depth - 1) for each in op.operands)


def _sum(left: _Polynomial, right: _Polynomial, sign: int) -> _Polynomial:
    terms = {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
    return {key: coefficient for key, coefficient in terms.items() if coefficient}


def _product(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    total: _Polynomial = {}
    for first, a in left.items():
        for second, b in right.items():
            factors = Counter(dict(first)) + Counter(dict(second))
            total = _sum(total, {frozenset(factors.items()): a * b}, 1)
    return total
