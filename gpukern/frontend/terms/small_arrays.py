"""How a rule takes an array and makes one.

A rule describes its result as an `ArrayExpression`, by the number at each index. The elements of a
small one are computed at once; those of a long one wait for a reduction or a store to loop over
them. Only a small one can be given memory. It then becomes a view of a *temporary*, which
`passes/temporaries.py` and `passes/promote.py` keep in registers.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError, ShapeError, UnknownSizeError
from gpukern.frontend import limits
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Compound,
    Index,
    List,
    Literal,
    Memory,
    Number,
    Numeric,
    Range,
    Source,
    Table,
    Term,
    Tuple,
    describe,
    parts,
    protocols,
)
from gpukern.frontend.terms.conversions import (
    allocate,
    as_known_int,
    as_view,
    cast,
    constant_of,
    extent,
    load,
    store,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.mistakes import hint_for_operand
from gpukern.frontend.terms.outside import table_entry
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.sizes import LOOP_HINT, Axis, Extent, Size, constant_axis, example_of
from gpukern.ir.ops import EFFECTS
from gpukern.types import INT64, Array, Record, Space

Items = np.ndarray[Any, np.dtype[Any]]
"""The elements of a small array as terms, in its shape."""

_KEPT = "an array that is indexed, changed, passed or chosen"
_KEPT_HINT = (
    "A longer one has no memory. It can be stored to a view, as in out[i] = 2 * a[i], or reduced, "
    "as in np.sum(a[i] * b[i]). Otherwise write the loop: for k in range(a.shape[1]): a[i, k] ..."
)
_SCRATCH_HINT = "For scratch space, use gk.local.array(shape, dtype)."


def is_array(term: Term) -> bool:
    return isinstance(term, ArrayView | Table | ArrayExpression)


def is_small(shape: Sequence[Extent]) -> bool:
    lengths = [length for length in shape if isinstance(length, int)]
    return len(lengths) == len(shape) and math.prod(lengths) <= limits.SMALL_ELEMENTS


def can_be_small(shape: Sequence[Extent]) -> bool:
    """Whether an array is small once the extents that can be constants are."""
    return is_small([x.value if isinstance(x, Size) and x.is_short else x for x in shape])


def require_small(shape: Sequence[int], hint: str = LOOP_HINT) -> None:
    if not is_small(shape):
        raise CompileError(
            f"an array of shape {format_shape(shape)} has more than the "
            f"{limits.SMALL_ELEMENTS} elements that a kernel can make or hold as a whole",
            hint=f"{hint} {_SCRATCH_HINT}",
        )


def format_shape(shape: Sequence[Extent]) -> str:
    """As NumPy's messages have it: (3,) or (2,3)."""
    lengths = ["?" if length is None else str(length) for length in map(example_of, shape)]
    return f"({','.join(lengths)}{',' * (len(lengths) == 1)})"


def shape_of(axes: Iterable[Axis]) -> tuple[Any, ...]:
    return tuple(axis.length for axis in axes)


@functools.lru_cache(maxsize=256)
def indices_of(shape: tuple[int, ...]) -> tuple[Index, ...]:
    """Every index of a small array, in C order."""
    return tuple(itertools.product(*([ir.Constant(INT64, at) for at in range(n)] for n in shape)))


def as_items(numbers: Iterable[Term], shape: tuple[int, ...]) -> Items:
    return np.fromiter(numbers, object).reshape(shape)


def promoted(emitter: Emitter, *types: Numeric) -> Numeric:
    kinds = [Kind(each) for each in types] or [Kind(emitter.promotion.default_float)]
    kinds.sort(key=lambda kind: -kind.category)  # int8 and uint8 each fit a float16; int16 not
    return functools.reduce(emitter.promotion.promote, kinds).type


def common_element(emitter: Emitter, numbers: Iterable[Number]) -> Numeric:
    """The type of an array of these numbers. Python's count as NumPy's defaults, not as weak."""
    return promoted(emitter, *dict.fromkeys(emitter.promotion.kind(each).type for each in numbers))


# Making arrays


def expression(
    emitter: Emitter,
    axes: Sequence[Axis],
    element: Numeric,
    at: Callable[[Index], Number],
    sources: Iterable[Source] = (),
    has_loop: bool = False,
) -> ArrayExpression:
    """An array whose elements `at` computes: at once, if it is small."""
    if is_small(shape := shape_of(axes)):
        return computed(emitter, as_items(map(at, indices_of(shape)), shape), element)
    start = emitter.statements, len(emitter.statements)
    return ArrayExpression(tuple(axes), element, at, tuple(sources), start, has_loop)


def computed(emitter: Emitter, items: Any, element: Numeric) -> ArrayExpression:
    """A small array of numbers, given as `Items` or as nested lists, converted to `element`."""
    items, kind = np.asarray(items, object), Kind(element)
    require_small(items.shape)
    emitter.expressions += items.size
    pairs = zip(indices_of(items.shape), items.flat, strict=True)
    numbers = {index: cast(emitter, number, kind) for index, number in pairs}
    statements = emitter.statements

    @functools.cache
    def in_memory() -> ArrayView:
        """For a loop to index. It is filled before that loop, where the numbers were computed."""
        inner, emitter.statements = emitter.statements, statements
        array = new_temporary(emitter, element, items.shape, numbers.values())
        emitter.statements = inner
        return array

    def at(index: Index) -> Any:
        return numbers.get(index) or load(emitter, in_memory(), index)

    return ArrayExpression(tuple(map(constant_axis, items.shape)), element, at)


def number_or_array(array: ArrayExpression) -> Term:
    """NumPy's functions give a scalar where their result has no axes."""
    return array if array.axes else array.at(())


def new_temporary(
    emitter: Emitter, element: Numeric, shape: tuple[int, ...], numbers: Iterable[Number]
) -> ArrayView:
    array = allocate(emitter, ir.Allocation(Space.TEMPORARY, element, shape, emitter.target))
    for index, number in zip(indices_of(shape), numbers, strict=False):
        store(emitter, array, index, number)
    return replace(array, roots=())


def new_array(emitter: Emitter, items: Any, element: Numeric) -> ArrayView:
    """As `computed`, but with memory of its own, so that it has views and can be changed."""
    items = np.asarray(items, object)
    require_small(items.shape)
    return new_temporary(emitter, element, items.shape, items.flat)


def settled(emitter: Emitter, term: Term) -> Term:
    """A term that may be kept: one in which each `ArrayExpression` has become an array."""
    if isinstance(term, ArrayExpression):
        return new_array(emitter, *elements(emitter, term, _KEPT))
    if isinstance(term, Compound) and any(isinstance(x, ArrayExpression) for x in parts(term)):
        return replace(term, items=tuple(settled(emitter, item) for item in term.items))
    return term


# Taking arrays


def elements(emitter: Emitter, term: Term, what: str) -> tuple[Items, Numeric]:
    """The numbers of anything that `what` needs as a small array, and their type."""
    array = read_array(emitter, term, what, is_needed=True)
    shape = shape_of(array.axes)
    return as_items(map(array.at, indices_of(shape)), shape), array.element


def read_array(emitter: Emitter, term: Term, what: str, is_needed: bool = False) -> ArrayExpression:
    """A number, an array or nested sequences of them, as the operand of `what`.

    Its extents are constants where that is possible. If `is_needed`, it must be small.
    """
    needed_by = what if is_needed else ""
    if isinstance(term, Number | Tuple | List | Range):
        items = nested_items(emitter, term, what)
        return computed(emitter, items, common_element(emitter, items.flat))
    if isinstance(term, ArrayExpression):
        if term.start is None:
            return term
        _require_unchanged(emitter, term.sources, *term.start)
        axes = constant_axes(emitter, term.axes, needed_by)
        return expression(emitter, axes, term.element, term.at, term.sources, term.has_loop)
    if not isinstance(term, ArrayView | Table):
        problem = f"{what} needs an array, not {describe(term)}"
        raise CompileError(problem, hint=hint_for_operand(term))
    view = as_view(emitter, term)
    element = view.type.element
    if isinstance(element, Record):
        hint = "Take one field, as in a['name']."
        raise CompileError(f"{what} needs an array of numbers, not of records", hint=hint)
    if type(view) is not ArrayView:
        hint = "Convert it with np.asarray(m) outside the kernel."
        raise CompileError(f"{what} does not take an np.matrix, whose operators differ", hint=hint)

    def at(index: Index) -> Any:
        numbers = [each.value for each in index if isinstance(each, ir.Constant)]
        if isinstance(term, Table) and len(numbers) == len(index):
            return table_entry(term, tuple(numbers))
        return load(emitter, view, index)

    axes = constant_axes(emitter, axes_of(emitter, view), needed_by)
    return expression(emitter, axes, element, at, [Source(view, True)])


def axes_of(emitter: Emitter, array: Memory) -> list[Axis]:
    return [Axis(length, extent(emitter, array, axis)) for axis, length in enumerate(array.shape)]


def with_constant_shape(emitter: Emitter, view: ArrayView, needed_by: str = "") -> ArrayView:
    """The same view, with the extents that `constant_axes` gives it."""
    return replace(view, shape=shape_of(constant_axes(emitter, axes_of(emitter, view), needed_by)))


def constant_axes(emitter: Emitter, axes: Sequence[Axis], needed_by: str = "") -> list[Axis]:
    """Makes constants of the extents that can be. If something needs them, all must be."""
    if not needed_by:
        return [_preferably_constant(emitter, axis) for axis in axes]
    subject = needed_by if needed_by.startswith("an ") else f"an array in {needed_by}"
    what, lengths = f"the shape of {subject}", []
    hint = _KEPT_HINT if needed_by == _KEPT else LOOP_HINT
    for axis in axes:
        if (length := constant_of(emitter, axis, what, hint)) is None:
            hint = f"A slice such as a[k:k + 3] has a constant length. {hint}"
            raise UnknownSizeError(f"{what} must be known at compile time", hint=hint)
        lengths.append(length)
    require_small(lengths, hint)
    return list(map(constant_axis, lengths))


def _preferably_constant(emitter: Emitter, axis: Axis) -> Axis:
    size = axis.length
    if not isinstance(size, Size) or (size.launch and not size.launch.is_eager):
        return axis
    if size.value > limits.SMALL_ELEMENTS and not size.words:
        return axis
    length = None if size.fix() is None else constant_of(emitter, axis, "")
    return axis if length is None else constant_axis(length)


def nested_items(emitter: Emitter, term: Term, what: str) -> Items:
    """The numbers of nested tuples, lists, ranges and arrays, each with the type that it has."""
    if isinstance(term, Number):
        return as_items([term], ())
    if isinstance(term, Range):
        numbers = range(*(as_known_int(each, f"a range in {what}") for each in term.items))
        require_small([len(numbers[: 2**62])])
        return as_items(map(Literal, numbers), (len(numbers),))
    if not isinstance(term, Tuple | List):
        return elements(emitter, term, what)[0]
    if any(protocols.defines(emitter, term, name) for name in _SEQUENCE_METHODS):
        problem = f"{what} cannot take {describe(term)}, whose class says what its items are"
        raise CompileError(problem, hint="Write tuple(x) for its items.")
    rows = [nested_items(emitter, item, what) for item in term.items]
    if len({row.shape for row in rows}) > 1:
        shapes = " ".join(format_shape(row.shape) for row in rows)
        raise ShapeError(
            "setting an array element with a sequence. The requested array has an inhomogeneous "
            f"shape: its items have the shapes {shapes}"
        )
    shape = (len(rows), *(rows[0].shape if rows else ()))
    require_small(shape)
    return as_items((item for row in rows for item in row.flat), shape)


_SEQUENCE_METHODS = "__array__", "__iter__", "__len__", "__getitem__"


def _require_unchanged(
    emitter: Emitter, sources: Sequence[Source], statements: list[ir.Statement], start: int
) -> None:
    """NumPy would have computed the array by now, so nothing may have written what it reads."""
    if statements is not emitter.statements or may_change(statements[start:], sources):
        raise CompileError(
            "this expression is too long to be a small array, so it is computed last, but a call "
            "in the same statement may change the arrays that it reads",
            hint="Make the call in a statement of its own.",
        )


def may_change(statements: Sequence[ir.Statement], sources: Sequence[Source]) -> bool:
    """Whether some code may write to the sources, or let another thread do so."""
    spaces = {source.view.type.space for source in sources}
    made: set[ir.Value] = set()
    for statement in ir.walk(ir.Region(tuple(statements))):
        match statement:
            case ir.Call(callee) if may_change(callee.body.statements, sources):
                return True
            case ir.Op("allocate") if statement.allocation.space is Space.TEMPORARY:
                made.add(statement.value)
            case ir.Op("field" | "subarray", (array, *_)) if array in made:
                made.add(statement.value)
            case ir.Op("store", (ir.Value(type=Array(space=space)) as array, *_)):
                may_meet = space in spaces or Space.TEMPORARY in (space, *spaces)
                if may_meet and array not in made:
                    return True
            case ir.Op("syncwarp"):
                return True
            case ir.Op(name) if EFFECTS[name] in (ir.Effect.WRITE, ir.Effect.BLOCK):
                return True
    return False
