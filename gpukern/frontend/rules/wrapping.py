"""Finds narrow integer arithmetic that plainly cannot wrap, and so deserves no warning."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence

from gpukern import ir
from gpukern.frontend.terms.emitter import Emitter

_Bounds = tuple[int, int]
_MONOTONIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_MOVES = frozenset({"cast", "tile_broadcast", "tile_reshape", "tile_splat", "tile_transpose"})
_RECENT = 64
"""The statements that are looked at: enough for a few lines."""


def may_wrap(emitter: Emitter, name: str, a: ir.Value, b: ir.Value) -> bool:
    """Whether an op could leave its type, going by the statements that lead up to it."""
    return _bounds(name, (a, b), a, recent_bounds(emitter)) is None


def recent_bounds(emitter: Emitter) -> dict[ir.Value, _Bounds]:
    """Those of the integers, and the tiles of integers, that were computed last."""
    known = dict(emitter.bounds)
    for op in emitter.statements[-_RECENT:]:
        if isinstance(op, ir.Op) and op.results:
            is_on_integers = all(map(_holds_integers, (*op.operands, *op.results)))
            if is_on_integers and (found := _bounds(op.name, op.operands, op.results[0], known)):
                known[op.results[0]] = found
    return known


def _holds_integers(value: ir.Value) -> bool:
    return value.is_integer or (value.is_tile and value.scalar.is_integer)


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
    if name in _MOVES:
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
