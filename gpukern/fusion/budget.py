"""Decides what of a call on NumPy's arrays is left to NumPy, when no target has been named.

Recording an operation costs about a microsecond, which only a large array repays. Everything here
is counted and nothing is timed, so a call always goes the same way.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterable
from types import CodeType
from typing import Any

import numpy as np

from gpukern.fusion.plans import Plan
from gpukern.jit.ordering import Shape

SMALL = 1 << 13
"""NumPy is left an operation on fewer elements than this."""
_LEAST_WORK = 1 << 16
"""Elements times operations, below which NumPy is done before a fused call has begun."""
_IN_A_CALL = 8
"""The operations that a call in the function's code is taken for."""

# Credit is counted in microseconds, roughly: those that NumPy would take, less those of Python.
_FIRST_CREDIT = 150
_WORK_A_CREDIT = 2048
_RUN, _LAUNCH, _OPERATION = 20, 5, 2
_PLANNING, _FREE_PLANS = 300, 16
SMALL_OPERATION, LONG_WAY, UNFUSED_CALL = 4, 20, 30
SMALL_CALL = 10
_ALL_SPENT = 500
"""Of what one run earns beyond this, half is kept from the small operations that follow."""


class Budget:
    """Kernels earn credit by their sizes, and all that is recorded spends some.

    A call that runs out, as a loop over rows does, is NumPy's from there on.
    """

    __slots__ = ("_extents", "_first", "_is_exact", "credit", "has_left_small", "largest", "small")

    def __init__(self, small: int, largest: int) -> None:
        self.small, self.largest = small, largest
        """The size below which an operation is small, and that of the largest argument."""
        self.credit = self._first = _FIRST_CREDIT + largest // _WORK_A_CREDIT
        self.has_left_small = False
        self._extents: set[Shape] = set()
        self._is_exact = True

    def favours_numpy(self) -> bool:
        """Whether NumPy would have made the whole call sooner, and given the same bits."""
        has_lost = self.credit < self._first or (self.largest < self.small and not self._extents)
        return has_lost and self._is_exact

    def note_copy(self, size: int) -> None:
        """It takes as long as an operation, and cancels what fusing that one earns."""
        self.credit -= 2 * size // _WORK_A_CREDIT

    def note_run(self, plan: Plan) -> None:
        """A loop whose slices keep shrinking, as in an elimination, needs a plan for each round."""
        earned = plan.work // _WORK_A_CREDIT
        self.credit += min(earned, (earned + _ALL_SPENT) // 2) - plan.operations * _OPERATION
        self.credit -= _RUN + len(plan.steps) * _LAUNCH
        self._is_exact &= plan.is_exact
        paid = max(len(self._extents), _FREE_PLANS)
        self._extents |= plan.extents
        self.credit -= _PLANNING * max(len(self._extents) - paid, 0)

    def reasons(self) -> list[str]:
        """What has been left to NumPy, and why."""
        reasons = []
        if self.has_left_small:
            reasons.append(f"operations on under {self.small:,} elements, as too small")
        if self.credit < 0:
            reasons.append(
                "the rest of the call, once small or unfused operations, or ever new shapes, had "
                "cost more than kernels had saved"
            )
        if self._extents and self.favours_numpy():
            reasons.append("all of a later call with such arguments, as these kernels save nothing")
        return reasons


def smallest_to_record(function: object) -> int:
    """The size of array from which a function is worth recording: more, if it does little."""
    code = getattr(function, "__code__", None)
    return _smallest(code) if type(code) is CodeType else SMALL


@functools.lru_cache(maxsize=1024)
def _smallest(code: CodeType) -> int:
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    if any("BACKWARD" in name or name == "MAKE_FUNCTION" for name in names):
        return SMALL
    operations = sum(name.startswith(("BINARY", "COMPARE", "UNARY")) for name in names)
    operations += _IN_A_CALL * sum(name.startswith("CALL") for name in names)
    return max(SMALL, _LEAST_WORK // max(operations, 1))


def kind_of(values: Iterable[Any]) -> tuple[object, ...]:
    """What of some arguments is likely to decide the sizes of a call's operations."""
    kinds: list[object] = []
    for value in values:
        kind = type(value)
        if kind is np.ndarray or value.__class__ is np.ndarray:  # A stand-in answers so too.
            kinds += value.shape, value.dtype
        elif kind is int:  # A small one may choose a branch, and a large one is a size or a count.
            kinds.append(value if -16 < value < 16 else 16 + value.bit_length())
        elif kind is bool or kind is str:
            kinds.append(value)
        else:
            kinds.append(kind_of(value) if issubclass(kind, tuple) else kind)
    return tuple(kinds)
