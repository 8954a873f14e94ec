"""The rules for `gk.static`, `itertools.product` and `np.ndindex`."""

from __future__ import annotations

import itertools

import numpy as np

from gpukern.errors import CompileError
from gpukern.frontend.rules.sequences import iterated, listed, require_unrollable
from gpukern.frontend.terms import (
    ArrayView,
    Generator,
    Lazy,
    List,
    Literal,
    Number,
    Range,
    Static,
    Table,
    Term,
    Tuple,
    describe,
    known,
    python,
)
from gpukern.frontend.terms.conversions import as_int64, as_known_int
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.outside import Outside
from gpukern.language import static

_ZERO, _ONE = Literal(0), Literal(1)


def _static(emitter: Emitter, iterable: Term, /) -> Term:
    """A constant passes through, as it does in Python, so `if gk.static(flag):` compiles too."""
    if isinstance(iterable, Static | Tuple | List) or known(iterable) is not None:
        return iterable
    if isinstance(iterable, Number):
        problem = f"gk.static() needs an iterable or a constant, not {describe(iterable)}"
        raise CompileError(problem, hint="Drop the gk.static, or count with gk.static(range(n)).")
    return Lazy((_with_constant_rows(iterated(emitter, iterable)),), static)


def _with_constant_rows(iterable: Term) -> Term:
    """Splits each captured array into captured rows, whose elements are then constants too."""
    if type(iterable) is Lazy:
        return Lazy(tuple(map(_with_constant_rows, iterable.items)), iterable.label)
    if isinstance(iterable, Table) and iterable.contents.ndim > 1 and iterable.view is ArrayView:
        require_unrollable(len(iterable.contents))
        name = iterable.allocation.name
        return List(tuple(Outside().lift(row, name) for row in iterable.contents))
    return iterable


def _product(emitter: Emitter, /, *iterables: Term, repeat: Term = _ONE) -> Term:
    times = as_known_int(repeat, "the `repeat` of product()")
    if times < 0:
        raise CompileError("repeat argument cannot be negative")
    require_unrollable(times)
    factors = tuple(_read_ahead(emitter, iterated(emitter, each)) for each in iterables)
    return Lazy(factors * times, itertools.product)


def _read_ahead(emitter: Emitter, iterable: Term) -> Term:
    """Python's `product` reads all its items first, so a later store must not change them."""
    if _is_unchanging(iterable):
        return iterable
    return List(listed(emitter, iterable, "product()"))


def _is_unchanging(iterable: Term) -> bool:
    match iterable:
        case Generator():
            return False
        case Lazy(items):
            return all(map(_is_unchanging, items))
        case ArrayView(shape=shape):
            return len(shape) != 1  # Rows are views.
    return isinstance(iterable, Range | Table | Tuple | List | Number)


def _ndindex(emitter: Emitter, /, *shape: Term) -> Term:
    if len(shape) == 1 and isinstance(shape[0], Tuple):
        shape = shape[0].items
    extents = [as_int64(emitter, each, "np.ndindex()") for each in shape]
    for extent in extents:
        emitter.require_non_negative(extent, "negative dimensions are not allowed")
    return Lazy(tuple(Range((_ZERO, python(each), _ONE)) for each in extents), np.ndindex)


ITERATORS: dict[object, Rule] = {static: _static, itertools.product: _product, np.ndindex: _ndindex}
