"""Checks that a loop which stores to a view gives what NumPy does, which reads everything first."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gpukern import ir
from gpukern.frontend.rules.elementwise import flat_index, loop_over
from gpukern.frontend.terms import Index, Memory, Source
from gpukern.frontend.terms.conversions import extent
from gpukern.frontend.terms.emitter import Emitter
from gpukern.types import INT64, Space

_OVERLAP = (
    "this store overwrites elements that it has yet to read, and the views are too long to be "
    "copied first; go through another array, or write a loop in the order that you need"
)


class _Layout(NamedTuple):
    """Where the elements of a view are, in bytes from the first one of the store's target."""

    start: ir.Value
    extents: Sequence[ir.Value]
    strides: Sequence[ir.Value]
    itemsize: ir.Value


def may_overlap(left: Memory, right: Memory) -> bool:
    """Whether two views may share memory, as far as their types and roots tell."""

    def is_one_piece(root: object) -> bool:
        return isinstance(root, ir.Allocation) and root.shape is not None

    if Space.TEMPORARY in (left.type.space, right.type.space):
        return True
    if left.type.space is not right.type.space:
        return False
    if not any(all(map(is_one_piece, each.roots)) for each in (left, right)):
        return True
    return bool(set(left.roots) & set(right.roots))


def may_clash(target: Memory, source: Source) -> bool:
    """Whether the order of a store's elements may matter to what it reads."""
    is_in_place = source.view.value is target.value and source.is_elementwise
    return may_overlap(target, source.view) and not is_in_place


def check_overlap(emitter: Emitter, target: Memory, source: Source) -> None:
    """Raises at run time if storing in C order would change an element before it is read."""
    view, op = source.view, emitter.op
    if not may_clash(target, source):
        return

    def check() -> None:
        written = _layout(emitter, target, ir.ZERO)
        read = _layout(emitter, view, op("distance", target.value, view.value))
        may_clash = _ranges_meet(emitter, written, read)
        if source.is_elementwise:
            read = _stretched(emitter, read, written.extents)
            may_clash = op("and", may_clash, op("not", _coincide(emitter, written, read)))
        (clashes,) = emitter.branch(
            may_clash,
            lambda: _reads_written(emitter, written, read, source.is_elementwise),
            lambda: [ir.FALSE],
        )
        emitter.require(op("not", clashes), ValueError, _OVERLAP)

    emitter.branch(op("may_share", target.value, view.value), check)


def _layout(emitter: Emitter, array: Memory, start: ir.Value) -> _Layout:
    axes = range(len(array.shape))
    extents = [extent(emitter, array, axis) for axis in axes]
    strides = [emitter.op("stride", array.value, attribute=axis) for axis in axes]
    return _Layout(start, extents, strides, ir.Constant(INT64, array.type.element.itemsize))


def _stretched(emitter: Emitter, layout: _Layout, extents: Sequence[ir.Value]) -> _Layout:
    own = [
        emitter.op("select", emitter.against("eq", length, 1), ir.ZERO, stride)
        for length, stride in zip(layout.extents, layout.strides, strict=True)
    ]
    strides = [*[ir.ZERO] * len(extents), *own]
    return layout._replace(extents=extents, strides=strides[-len(extents) :])


def _all(emitter: Emitter, *conditions: ir.Value) -> ir.Value:
    return functools.reduce(functools.partial(emitter.op, "and"), conditions)


def _ranges_meet(emitter: Emitter, left: _Layout, right: _Layout) -> ir.Value:
    op = emitter.op
    bounds, tests = [], []
    for start, extents, strides, itemsize in (left, right):
        low, high = start, op("add", start, itemsize)
        for length, stride in zip(extents, strides, strict=True):
            reach = op("mul", op("sub", length, ir.ONE), stride)
            low = op("add", low, op("minimum", reach, ir.ZERO))
            high = op("add", high, op("maximum", reach, ir.ZERO))
            tests.append(op("lt", ir.ZERO, length))
        bounds.append((low, high))
    (a, b), (c, d) = bounds
    return _all(emitter, op("lt", a, d), op("lt", c, b), *tests)


def _coincide(emitter: Emitter, left: _Layout, right: _Layout) -> ir.Value:
    fields = ((each.start, each.itemsize, *each.strides) for each in (left, right))
    return _all(emitter, *(emitter.op("eq", *pair) for pair in zip(*fields, strict=True)))


def _reads_written(
    emitter: Emitter, written: _Layout, read: _Layout, is_in_step: bool
) -> Sequence[ir.Value]:
    """Whether an element that is read lies in one that is written: earlier, if `is_in_step`.

    The target is taken as lines along its last long axis. For each element and each line, a
    division finds the first place on the line that can reach the element.
    """
    op = emitter.op
    long_axes = [n for n, each in enumerate(written.extents) if not isinstance(each, ir.Constant)]
    along = long_axes[-1] if long_axes else len(written.extents) - 1
    lines = [ir.ONE if n == along else each for n, each in enumerate(written.extents)]
    step = op("abs", written.strides[along])
    is_reversed = op("lt", written.strides[along], ir.ZERO)
    before = op("select", is_reversed, read.itemsize, written.itemsize)
    after = op("select", is_reversed, written.itemsize, read.itemsize)

    def address(layout: _Layout, index: Index) -> ir.Value:
        steps = (op("mul", *pair) for pair in zip(index, layout.strides, strict=True))
        return functools.reduce(functools.partial(op, "add"), steps, layout.start)

    def is_reached(index: Index, line: Index) -> ir.Value:
        gap = op("sub", address(read, index), address(written, line))
        gap = op("select", is_reversed, op("neg", gap), gap)
        low, high = op("sub", gap, before), op("add", gap, after)
        first = op("maximum", op("add", op("floordiv", low, step), ir.ONE), ir.ZERO)
        first = op("select", op("eq", step, ir.ZERO), ir.ZERO, first)
        place = op("mul", first, step)
        tests = [op("lt", low, place), op("lt", place, high)]
        tests.append(op("lt", first, written.extents[along]))
        if is_in_step:
            writer = (*line[:along], first, *line[along + 1 :])
            order = (flat_index(emitter, at, written.extents) for at in (writer, index))
            tests.append(op("lt", *order))
        return _all(emitter, *tests)

    def each_element(index: Index, found: Sequence[ir.Value]) -> Sequence[ir.Value]:
        def each_line(line: Index, found: Sequence[ir.Value]) -> Sequence[ir.Value]:
            return [op("or", found[0], is_reached(index, line))]

        return loop_over(emitter, lines, each_line, found)

    return loop_over(emitter, read.extents, each_element, [ir.FALSE])
