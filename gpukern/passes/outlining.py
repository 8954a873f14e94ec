"""Decides which uses of library functions stay calls.

LLVM's time grows faster than the length of a function, and a library function is long. So a kernel
gets only so much repeated library code inline; further uses are `invoke` ops, which share one copy.
"""

from __future__ import annotations

import functools

from gpukern.errors import NOWHERE
from gpukern.ir import Call, Function, walk, walk_ops
from gpukern.ir.nodes import with_callees
from gpukern.ir.ops import POSITION, PURE
from gpukern.types import Scalar

_REPEATED_STATEMENTS = 2000  # about twenty sines
_SHORT = 16  # statements, which cost no more than a call that spills every vector register

# A library function that only takes numbers, and never stores, loads from its constant tables.
_HARMLESS = (PURE | {"load", "index"}) - POSITION.keys()


class InliningBudget:
    """What one pass may still inline into one function."""

    def __init__(self) -> None:
        self._seen: set[Function] = set()
        self._sizes: dict[Function, int] = {}
        self._spent = 0

    def should_inline(self, callee: Function) -> bool:
        """Asked once for each use, in order. The first use of a function is free."""
        if callee.span is not NOWHERE or callee not in self._seen:
            self._seen.add(callee)
            return True
        if not _can_be_invoked(callee) or (size := inlined_size(callee, self._sizes)) <= _SHORT:
            return True
        self._spent += size
        return self._spent <= _REPEATED_STATEMENTS


def inlined_size(function: Function, sizes: dict[Function, int]) -> int:
    """The statements of a function once its calls are inlined. `sizes` keeps those found so far."""
    if function not in sizes:
        sizes[function] = sum(
            inlined_size(statement.callee, sizes) if isinstance(statement, Call) else 1
            for statement in walk(function.body)
        )
    return sizes[function]


@functools.lru_cache(maxsize=256)
def _can_be_invoked(callee: Function) -> bool:
    """Whether it computes one number from others, and does nothing else."""
    ops = walk_ops(*(each.body for each in with_callees(callee)))
    values = *callee.parameters, *callee.body.yields
    return (
        len(callee.body.yields) == 1
        and all(isinstance(value.type, Scalar) for value in values)
        and all(op.name in _HARMLESS for op in ops)
    )
