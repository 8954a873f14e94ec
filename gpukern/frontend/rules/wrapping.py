"""Finds narrow integer arithmetic that plainly cannot wrap, and so deserves no warning."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence

from gpukern import ir

_Bounds = tuple[int, int]
_MONOTONIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_RECENT = 64
"""The statements that are looked at: enough for a few lines."""


def may_wrap(statements: Sequence[object], name: str, a: ir.Value, b: ir.Value) -> bool:
    """Whether an op could leave its type, going by the statements that lead up to it."""
    known: dict[ir.Value, _Bounds] = {}
    for op in statements[-_RECENT:]:
        if isinstance(op, ir.Op) and op.results:
            is_on_integers = all(each.is_integer for each in (*op.operands, *op.results))
            if is_on_integers and (found := _bounds(op.name, op.operands, op.results[0], known)):
                known[op.results[0]] = found
    return _bounds(name, (a, b), a, known) is None


def _bounds(
    name: str, operands: Sequence[ir.Value], like: ir.Value, known: Mapping[ir.Value, _Bounds]
) -> _Bounds | None:
    """Those of an op's exact result, if they are known and fit the type of `like`."""
    given = [
        (x.value, x.value) if isinstance(x, ir.Constant) else known.get(x, x.scalar.limits)
        for x in operands
    ]
    natural = [high for low, high in given if low >= 0]
    if name in ("shl", "shr") and not 0 <= given[1][0] <= given[1][1] < like.scalar.bits:
        return None
    if name == "cast":
        ends = list(given[0])
    elif name == "and" and natural:
        ends = [0, min(natural)]
    elif name in ("or", "xor") and len(natural) == 2:
        ends = [0, 2 ** max(natural).bit_length() - 1]
    elif name in _MONOTONIC:
        ends = list(itertools.starmap(_MONOTONIC[name], itertools.product(*given)))
    else:
        return None
    least, greatest = like.scalar.limits
    return (min(ends), max(ends)) if least <= min(ends) and max(ends) <= greatest else None
