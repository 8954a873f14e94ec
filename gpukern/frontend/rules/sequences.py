"""Tuples, ranges and iterators: their items, by position or one after another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError, UnknownSizeError
from gpukern.frontend import limits
from gpukern.frontend.rules.arithmetic import binary
from gpukern.frontend.rules.arrays import checked_index, get_item, item_at, range_length
from gpukern.frontend.rules.comparisons import compare, relate
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Generator,
    Lazy,
    List,
    Literal,
    Number,
    Range,
    Real,
    RecordView,
    Slice,
    Table,
    Term,
    Tuple,
    describe,
    is_none,
    protocols,
    python,
)
from gpukern.frontend.terms.conversions import (
    allocate,
    as_int64,
    as_integer,
    as_known_int,
    as_view,
    cast_real,
    constant_of,
    extent,
    require_plain,
    truth,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.merging import blank, common_template, conform, fill, select_opened
from gpukern.frontend.terms.sizes import Axis, extent_of
from gpukern.frontend.terms.small_arrays import read_array, settled
from gpukern.language import static
from gpukern.types import BOOL, INT64, Record, Space

_LONGEST_CHAIN = 8  # of selects; a longer tuple of constants becomes a table


class Items(NamedTuple):
    """Anything that `for` takes: its length, and how to get the item at a position in range."""

    length: ir.Value
    at: Callable[[ir.Value], Term]
    is_unrolled: bool = False
    """Whether the items may differ in type, so that a position must be a constant."""
    most: int | None = None
    """For an unrolled `zip` whose length is not a constant, a bound on that length."""

    @property
    def bound(self) -> int | None:
        """The greatest length that there can be, if that is known."""
        return int(self.length.value) if isinstance(self.length, ir.Constant) else self.most


def iterated(emitter: Emitter, term: Term) -> Term:
    """What looping over a term goes through: the result of its own `__iter__`, or else itself."""
    iterator = protocols.invoke(emitter, term, "__iter__")
    if iterator is None:
        return settled(emitter, term)
    if not isinstance(iterator, Lazy):
        problem = f"__iter__ of {describe(term)} returned {describe(iterator)}, not an iterator"
        raise CompileError(problem, hint="Return iter(...) of it.")
    return iterator


def as_sequence(emitter: Emitter, term: Term) -> Term:
    """A term as NumPy reads an index or a value to store: a tuple's items are those it iterates."""
    if not isinstance(term, Tuple):
        return term
    if protocols.defines(emitter, term, "__array__"):
        problem = f"kernels cannot run the __array__ of {describe(term)}"
        raise CompileError(problem, hint="Write tuple(x) for its items.")
    return Tuple(tuple(as_sequence(emitter, each) for each in listed(emitter, term, "a tuple")))


def as_stored(emitter: Emitter, term: Term) -> Term:
    """A value to store in an array of numbers, where a list means what a tuple does."""
    term = as_sequence(emitter, term)
    if isinstance(term, Tuple | List):
        return Tuple(tuple(as_stored(emitter, each) for each in term.items))
    return term


def items_of(emitter: Emitter, term: Term) -> Items:
    """The items of a term that `iterated` gave. Everything inside a `Lazy` is such a term."""
    match term:
        case Tuple(items) | List(items):
            return Items(ir.constant(INT64, len(items)), lambda at: items[_position(at)], True)
        case Range():
            start, stop, step = bounds_of(emitter, term)
            return Items(
                range_length(emitter, start, stop, step),
                lambda at: range_number(
                    emitter, term, emitter.op("add", start, emitter.op("mul", at, step))
                ),
            )
        case Table(contents=np.ndarray(shape=(length,))):
            view = as_view(emitter, term)
            return Items(ir.constant(INT64, length), functools.partial(_entry, emitter, term, view))
        case ArrayView(shape=(_, *_)) | Table(contents=np.ndarray(shape=(_, *_))):
            array = as_view(emitter, term)
            return Items(extent(emitter, array, 0), functools.partial(_row, emitter, array))
        case ArrayExpression(axes=(_,)):
            vector = read_array(emitter, term, "a loop")
            return Items(vector.axes[0].value, lambda at: vector.at((at,)))
        case RecordView(type=ir_type) if isinstance(ir_type.element, Record):
            count = ir.constant(INT64, len(ir_type.element.fields))
            return Items(count, lambda at: get_item(emitter, term, python(at), ""), True)
        case Generator():
            raise misplaced_generator()
        case Lazy():
            return _lazy_items(emitter, term)
    hint = "Kernels loop over ranges, arrays and tuples, and enumerate, zip or reverse them."
    if isinstance(term, Number):
        hint = "To count, write range(n)."
    elif protocols.is_object(term):
        hint = "It is not a tuple. Name its fields, or define __iter__ in its class."
    raise CompileError(f"{describe(term)} has no items to loop over or unpack", hint=hint)


def _row(emitter: Emitter, array: ArrayView, at: ir.Value) -> Term:
    require_plain(array)
    return item_at(emitter, array, at)


def _entry(emitter: Emitter, table: Table, view: ArrayView, at: ir.Value) -> Term:
    """An element of a captured vector, which is a constant at a constant position."""
    if isinstance(at, ir.Constant):
        return get_item(emitter, table, Literal(at.value), table.allocation.name)
    return item_at(emitter, view, at)


def misplaced_generator() -> CompileError:
    return CompileError(
        "a generator can only be unpacked, or given to tuple, sum, min, max, any or all",
        hint="Write a list comprehension, in square brackets.",
    )


def _position(at: ir.Value) -> int:
    assert isinstance(at, ir.Constant)
    return int(at.value)


def range_number(emitter: Emitter, term: Range, number: ir.Value) -> Term:
    """One of the numbers of a range."""
    return Real(emitter.cast(number, term.label)) if term.label else python(number)


def bounds_of(emitter: Emitter, term: Range) -> list[ir.Value]:
    return [as_int64(emitter, each, "range()") for each in term.items]


def _lazy_items(emitter: Emitter, term: Lazy) -> Items:
    if term.label is zip:
        return _zipped(emitter, [items_of(emitter, each) for each in term.items])
    if is_product(term):
        return _combined(emitter, [items_of(emitter, each) for each in term.items])
    inner = items_of(emitter, term.items[0])
    if term.label is static:
        count = constant_length(emitter, inner, "gk.static()")
        return Items(ir.constant(INT64, count), inner.at, True)
    if term.label is iter:
        return inner
    if term.label is reversed:
        last = emitter.op("sub", inner.length, ir.ONE)
        return inner._replace(at=lambda at: inner.at(emitter.op("sub", last, at)))
    start = term.items[1]
    return inner._replace(
        at=lambda at: Tuple((binary("+", emitter, python(at), start), inner.at(at)))
    )


def _zipped(emitter: Emitter, sources: list[Items]) -> Items:
    lengths = [source.length for source in sources] or [ir.ZERO]
    length = functools.reduce(functools.partial(emitter.op, "minimum"), lengths)
    most = min((each.bound or 0 for each in sources if each.is_unrolled), default=None)
    return Items(
        length, lambda at: Tuple(tuple(each.at(at) for each in sources)), most is not None, most
    )


def is_product(term: Term) -> bool:
    """Whether a term goes through every combination of its items' items."""
    return isinstance(term, Lazy) and term.label in (itertools.product, np.ndindex)


def _combined(emitter: Emitter, factors: list[Items]) -> Items:
    """The items of a product in one row. A position is taken apart as the digits of a number."""
    op, largest = emitter.op, ir.constant(INT64, INT64.limits[1])
    radices = [op("maximum", each.length, ir.ONE) for each in factors]
    length: ir.Value = ir.ONE
    for factor, radix in zip(factors, radices, strict=True):
        fits = op("le", length, op("floordiv", largest, radix))
        length = op("select", fits, op("mul", length, factor.length), largest)

    def at(position: ir.Value) -> Term:
        items = []
        for factor, radix in zip(reversed(factors), reversed(radices), strict=True):
            items.append(factor.at(op("mod", position, radix)))
            position = op("floordiv", position, radix)
        return Tuple(tuple(reversed(items)))

    items = Items(length, at, any(each.is_unrolled for each in factors))
    if items.is_unrolled:
        count = constant_length(emitter, items, "inside another iterator, a product with a tuple")
        return items._replace(length=ir.constant(INT64, count))
    return items


def constant_length(emitter: Emitter, items: Items, what: str) -> int:
    """The number of items for `what` to unroll. Raises unless it is a constant within the limit."""
    hint = "Write a plain `for` loop over it, or annotate its length with gk.Const."
    axis = Axis(extent_of(items.length), items.length)
    if (count := constant_of(emitter, axis, f"the length in {what}", hint)) is None:
        raise UnknownSizeError(f"{what} needs a length that is known at compile time", hint=hint)
    require_unrollable(count)
    return count


def require_unrollable(count: int) -> None:
    if count > limits.UNROLLED_ITEMS:
        raise CompileError(
            f"{count} items are more than the limit of {limits.UNROLLED_ITEMS} for unrolling",
            hint="Keep the values in a NumPy array. A plain loop over an array or a range is not "
            "unrolled.",
        )


def listed(emitter: Emitter, term: Term, what: str) -> tuple[Term, ...]:
    """The items of something whose length is known at compile time."""
    term = iterated(emitter, term)
    if isinstance(term, Tuple | List):
        return term.items
    if isinstance(term, Generator):
        return tuple(term.label.items())
    items = items_of(emitter, term)
    count = constant_length(emitter, items, f"{what} of {describe(term)}")
    return tuple(items.at(ir.constant(INT64, at)) for at in range(count))


def unpack(emitter: Emitter, term: Term, count: int) -> tuple[Term, ...]:
    """The items of `term`, of which there must be `count`."""
    if isinstance(term, Number):
        hint = "gk.grid(n) gives a tuple of n indices, except that gk.grid(1) is a single int."
        raise CompileError(f"cannot unpack {describe(term)} into {count} values", hint=hint)
    term = (
        List(listed(emitter, term, "")) if isinstance(term, Generator) else iterated(emitter, term)
    )
    items = items_of(emitter, term)
    if isinstance(items.length, ir.Constant) and items.length.value != count:
        problem = f"cannot unpack {items.length.value} values into {count}"
        raise CompileError(problem, hint="A shape has one item for each dimension of its array.")
    if items.bound is not None and items.bound < count:
        raise CompileError(f"cannot unpack at most {items.bound} values into {count}")
    matches = emitter.against("eq", items.length, count)
    emitter.require(matches, ValueError, "cannot unpack ", items.length, f" values into {count}")
    return tuple(items.at(ir.constant(INT64, at)) for at in range(count))


def tuple_item(emitter: Emitter, term: Tuple | List, key: Term, name: str) -> Term:
    items = term.items
    if isinstance(key, Slice):
        bounds = (None if is_none(b) else as_known_int(b, "a slice of a tuple") for b in key.items)
        start, stop, step = bounds
        if step == 0:
            raise CompileError("slice step cannot be zero")
        return type(term)(items[start:stop:step])
    number = as_integer(emitter, key, "an index")
    if emitter.promotion.kind(number).type is BOOL:
        number = python(cast_real(emitter, number, INT64))
    if not items or (isinstance(number, Literal) and not -len(items) <= number.value < len(items)):
        hint = "A shape has one item for each dimension of its array." if "shape" in name else ""
        index = f" {number.value}" if isinstance(number, Literal) else ""
        problem = f"index{index} is out of range for '{name}', which is {describe(term)}"
        raise CompileError(problem, hint=hint)
    position = checked_index(emitter, number, ir.constant(INT64, len(items)), f"tuple '{name}'")
    if isinstance(position, ir.Constant):
        return items[int(position.value)]
    opened = tuple(map(emitter.heap.opened, items))
    return emitter.heap.closed(_choose(emitter, opened, position, name))


def _choose(emitter: Emitter, items: tuple[Term, ...], position: ir.Value, name: str) -> Term:
    what = f"an item of '{name}' that is chosen at run time"
    template = common_template(emitter, items, what)
    if len(items) > _LONGEST_CHAIN:
        with emitter.nested() as conversions:
            rows = [conform(emitter, item, template) for item in items]
        if not conversions and all(isinstance(leaf, ir.Constant) for row in rows for leaf in row):
            columns = zip(*rows, strict=True)
            return fill(template, [_look_up(emitter, each, position, name) for each in columns])
    require_unrollable(len(items))
    # Each item is converted straight to the common type, and only if it is the one chosen.
    with emitter.nested() as conversions:
        first = conform(emitter, items[0], template)
    is_plain = not conversions
    chosen = fill(template, first if is_plain else blank(emitter, template))
    for at in range(1 if is_plain else 0, len(items)):
        chosen = select_opened(
            emitter, emitter.against("eq", position, at), items[at], chosen, what
        )
    return chosen


def _look_up(
    emitter: Emitter, constants: tuple[ir.Value, ...], position: ir.Value, name: str
) -> ir.Value:
    type = constants[0].scalar
    values = [each.value for each in constants if isinstance(each, ir.Constant)]
    data = np.array(values, type.dtype).tobytes()
    table = allocate(emitter, ir.Allocation(Space.CONSTANT, type, (len(values),), name, data))
    return emitter.op("load", table.value, position)


def range_item(emitter: Emitter, term: Range, key: Term, name: str) -> Term:
    items = items_of(emitter, term)
    return items.at(checked_index(emitter, key, items.length, f"range '{name}'"))


def contains(emitter: Emitter, container: Term, item: Term) -> ir.Value:
    if own := protocols.invoke(emitter, container, "__contains__", item):
        return truth(emitter, own)
    if isinstance(container, Tuple):
        container = Tuple(container.items)  # A tuple's `in` does not use `__iter__`.
    if isinstance(container, Generator):
        raise misplaced_generator()
    if isinstance(container, Range):
        return _in_range(emitter, container, as_integer(emitter, item, "'in range(...)'"))
    found: ir.Value = ir.FALSE
    for each in listed(emitter, container, "'in'"):
        found = emitter.op("or", found, truth(emitter, relate("==", emitter, each, item)))
    return found


def _in_range(emitter: Emitter, term: Range, number: Number) -> ir.Value:
    op = emitter.op
    start, stop, step = bounds_of(emitter, term)

    def test(symbol: str, bound: ir.Value) -> ir.Value:
        return truth(emitter, compare(symbol, emitter, number, Real(bound)))

    (between,) = emitter.branch(
        emitter.against("lt", step, 0),
        lambda: [op("and", test("<=", start), test(">", stop))],
        lambda: [op("and", test(">=", start), test("<", stop))],
    )
    if step == ir.ONE:
        return between
    value = cast_real(emitter, number, INT64)
    return op("and", between, op("eq", op("mod", value, step), op("mod", start, step)))


def combine_lists(symbol: str, left: Term, right: Term, in_place: bool) -> List | None:
    """`+` and `*` as Python defines them for lists."""
    operands = left, right
    if not all(isinstance(each, List | Literal) for each in operands):
        return None
    as_tuples = (Tuple(each.items) if isinstance(each, List) else each for each in operands)
    result = combine_tuples(symbol, *as_tuples)
    if result and in_place and isinstance(left, List):
        hint = f"Make a new one: w = w {symbol} ..."
        raise CompileError(f"'{symbol}=' would change a list, which kernels cannot do", hint=hint)
    return List(result.items) if result else None


def combine_tuples(symbol: str, left: Term, right: Term) -> Tuple | None:
    """`+` and `*` as Python defines them for tuples."""
    if symbol == "+" and isinstance(left, Tuple) and isinstance(right, Tuple):
        require_unrollable(len(left.items) + len(right.items))
        return Tuple(left.items + right.items)
    match symbol, left, right:
        case ("*", Tuple(items), Literal(int(times))) | ("*", Literal(int(times)), Tuple(items)):
            require_unrollable(len(items) * times)
            return Tuple(items * times)
    return None
