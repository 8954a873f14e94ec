"""How wide a tile's accesses to an array can be, found from the views that lead to it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from gpukern.analysis.alignment import WIDEST_ACCESS, Term
from gpukern.analysis.dependence import Dependences
from gpukern.ir import Constant, Function, Loop, Op, Parameter, Value, walk
from gpukern.signature import ArrayArgument, Leaf, ScalarArgument
from gpukern.tiles.gpu.swizzles import WORD_BYTES
from gpukern.tiles.lowering import Context
from gpukern.types import INT64, Complex

_MOST_TERMS = 16
_DEEPEST = 32

_Terms = tuple[Term, ...]
"""An integer is a multiple of every power of two that divides all of these."""

_ANY: _Terms = ((1, ()),)


class Window(NamedTuple):
    axis: int | None
    """The one along which elements are known to be adjacent in global memory."""
    width: int = 1
    """How many of them one access may move. Such a vector is aligned."""
    is_ragged: bool = False
    """Whether a vector may straddle the end of that axis. None straddles the start."""
    has_one_row: bool = False
    """Whether the other axis has only its first index. Its stride need not be aligned, then."""


class _View(NamedTuple):
    """The address and the strides are in bytes."""

    address: _Terms
    extents: tuple[_Terms, ...]
    strides: tuple[_Terms | None, ...]
    """`None` stands for one element. An axis that adds nothing to an address has no terms."""
    unused_axes: tuple[int, ...]
    """The words of the extents that it takes to be under 2, as in a batch of one."""


class Windows:
    """What a width assumes of the launch becomes the version's guards."""

    def __init__(self, function: Function, dependences: Dependences, context: Context) -> None:
        self.dependences, self.alignment = dependences, context.alignment
        self.arguments, self.example = context.arguments(function), context.launch.example
        self.known: dict[Value, _Terms] = dict(_integer_arguments(function, context))
        self.loops = {
            value: loop
            for loop in walk(function.body)
            if isinstance(loop, Loop)
            for value in (*loop.carried, *([loop.counter.index] if loop.counter else []))
        }

    def __getitem__(self, access: Op) -> Window:
        array, *offsets, last = access.operands
        tile = (access.results or [last])[0].tile
        view = self.view(array, itemsize := tile.element.itemsize)
        if view is None or None not in view.strides:
            return Window(None)
        axis = view.strides.index(None)
        if self.alignment is None or access.name == "tile_atomic_add":
            return Window(axis)
        along = _product(self.terms(offsets[axis]), _number(itemsize))
        terms = (*view.address, *along, *(x for stride in view.strides for x in stride or ()))
        width = min(WIDEST_ACCESS // itemsize, tile.shape[axis])
        while width > 1 and width * itemsize >= WORD_BYTES:
            if self.alignment.divides(width * itemsize, terms):
                self.alignment.unused_axes.update(view.unused_axes)
                is_ragged = not self.alignment.divides(width, view.extents[axis])
                return Window(axis, width, is_ragged, has_one_row=() in view.strides)
            width //= 2
        return Window(axis)

    def view(self, array: Value, itemsize: int) -> _View | None:
        """Of an argument with aligned elements, and of the views that only choose among those."""
        if array in self.arguments:
            return _argument_view(self.arguments[array], self.example)
        op = self.dependences.ops.get(array)
        if op is None or op.name not in ("subarray", "slice", "permute"):
            return None
        if (view := self.view(op.operands[0], itemsize)) is None:
            return None
        address, extents, strides = view.address, list(view.extents), list(view.strides)
        if op.name == "permute":
            axes = op.attribute_as(tuple)
            extents = [_ANY if axis is None else extents[axis] for axis in axes]
            strides = [() if axis is None else strides[axis] for axis in axes]
            return _View(address, tuple(extents), tuple(strides), view.unused_axes)
        stride = _number(itemsize) if (own := strides[op.axis]) is None else own
        address += _product(self.terms(op.operands[1]), stride)
        if op.name == "subarray":
            del extents[op.axis], strides[op.axis]
        else:
            extents[op.axis] = self.terms(op.operands[2])
            if op.operands[3] != Constant(INT64, 1):
                strides[op.axis] = _product(self.terms(op.operands[3]), stride)
        return _View(address, tuple(extents), tuple(strides), view.unused_axes)

    def terms(self, value: Value, depth: int = 0) -> _Terms:
        if isinstance(value, Constant):
            return _number(value.value)
        if value not in self.known:
            self.known[value] = _ANY  # which is all that a value may assume of itself
            if depth < _DEEPEST and len(found := self.derive(value, depth + 1)) <= _MOST_TERMS:
                self.known[value] = found
        return self.known[value]

    def derive(self, value: Value, depth: int) -> _Terms:
        def either(*values: Value) -> _Terms:
            return tuple(dict.fromkeys(x for each in values for x in self.terms(each, depth)))

        if loop := self.loops.get(value):
            if loop.counter and value is loop.counter.index:
                return either(loop.counter.start, loop.counter.step)
            position = loop.carried.index(value)
            match self.dependences.ops.get(loop.body.yields[position]):
                case Op("add" | "sub", (same, step)) if same is value:
                    return either(loop.initial[position], step)
        match self.dependences.ops.get(value):
            case Op("add" | "sub" | "neg" | "minimum" | "maximum", operands):
                return either(*operands)
            case Op("select", (_, *choices)):
                return either(*choices)
            case Op("cast", (source,)) if source.is_integer:
                return either(source)
            case Op("mul", (x, y)):
                return _product(either(x), either(y))
            case Op("shl", (x, Constant(value=count))) if 0 <= count < x.scalar.bits:
                return _product(either(x), _number(1 << count))
            case Op("extent", (array,), attribute=int(axis)) if view := self.view(array, 1):
                return view.extents[axis]
        return _ANY


def _number(value: int) -> _Terms:
    return ((value, ()),)


def _word(word: int, coefficient: int = 1) -> _Terms:
    return ((coefficient, (Parameter(INT64, "", word),)),)


def _product(left: _Terms, right: _Terms) -> _Terms:
    return tuple((math.gcd(a * b, WIDEST_ACCESS), (*x, *y)) for a, x in left for b, y in right)


def _argument_view(leaf: Leaf, example: Mapping[int, int]) -> _View | None:
    array = leaf.argument
    if not isinstance(array, ArrayArgument) or not array.aligned:
        return None
    extents = range(leaf.word + 1, leaf.word + 1 + array.ndim)
    strides: list[_Terms | None] = [_word(each + array.ndim, array.unit) for each in extents]
    unused = []
    for axis, extent in enumerate(extents):
        if axis == array.unit_axis:
            strides[axis] = None
        elif extent in example and example[extent] < 2:
            strides[axis] = ()
            unused.append(extent)
    return _View(_word(leaf.word), tuple(map(_word, extents)), tuple(strides), tuple(unused))


def _integer_arguments(function: Function, context: Context) -> list[tuple[Value, _Terms]]:
    found, parameters = [], iter(function.parameters)
    for leaf in context.signature.leaves():
        if (parameter := next(parameters)).is_integer:
            found.append((parameter, _word(leaf.word)))
        elif isinstance(leaf.argument, ScalarArgument) and isinstance(leaf.argument.type, Complex):
            next(parameters)
    return found
