"""The arguments that NumPy's functions of arrays share: `dtype`, `axis` and flags."""

from __future__ import annotations

from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.terms import List, Numeric, Term, Tuple, is_none, known
from gpukern.frontend.terms.conversions import as_element, as_known_int
from gpukern.frontend.terms.emitter import Emitter
from gpukern.types import Record


def as_numeric(emitter: Emitter, dtype: Term, what: str, default: Numeric) -> Numeric:
    """The element type that the `dtype` argument of a function asks for."""
    element = default if is_none(dtype) else as_element(emitter, dtype, what)
    if isinstance(element, Record):
        hint = "Keep records in a gk.local.array(shape, dtype)."
        raise CompileError(f"{what} makes arrays of numbers, not of records", hint=hint)
    return element


def as_axis(term: Term, rank: int) -> int:
    axis = as_known_int(term, "an axis")
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of bounds for array of dimension {rank}")
    return axis % rank


def as_axes(term: Term, rank: int) -> list[int]:
    """One axis, a tuple of them, or all for `None`."""
    if is_none(term):
        return list(range(rank))
    axes = [as_axis(each, rank) for each in listed_or_single(term)]
    if len(set(axes)) < len(axes):
        raise ShapeError("duplicate value in 'axis'")
    return axes


def listed_or_single(term: Term) -> tuple[Term, ...]:
    return term.items if isinstance(term, Tuple | List) else (term,)


def as_flag(term: Term, name: str) -> bool:
    if (value := known(term)) is None:
        hint = "Use True, False, a global, or a parameter annotated with gk.Const."
        raise CompileError(f"'{name}' must be a bool that is known at compile time", hint=hint)
    return bool(value)
