"""The rules for `gk.atomic`, on one element or on each element of a view."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gpukern.errors import CompileError
from gpukern.frontend.rules import arrays, elementwise
from gpukern.frontend.rules.stores import fitted, write_in_order
from gpukern.frontend.terms import (
    NONE,
    ArrayView,
    Index,
    Memory,
    Number,
    Real,
    Table,
    Term,
    describe,
)
from gpukern.frontend.terms.conversions import as_number, as_view, cast_real, require_writable
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.small_arrays import (
    as_items,
    axes_of,
    can_be_small,
    computed,
    elements,
    expression,
    indices_of,
    number_or_array,
    read_array,
    shape_of,
    with_constant_shape,
)
from gpukern.language import atomic
from gpukern.types import Scalar, Space


def atomic_target(name: str, emitter: Emitter, array: Term, what: str) -> tuple[ArrayView, Scalar]:
    """The array that an atomic works on, and the type of its elements."""
    if not isinstance(array, ArrayView | Table):
        hint = "Pass the array and the index apart: gk.atomic.add(a, i, value)."
        raise CompileError(f"{what} needs an array, not {describe(array)}", hint=hint)
    view = as_view(emitter, array)
    require_writable(view)
    if view.type.space in (Space.PRIVATE, Space.TEMPORARY):
        hint = "No other thread can see it, so an ordinary assignment is enough."
        raise CompileError(f"{what} does not work on a local array", hint=hint)
    element = view.type.element
    is_bitwise = name in ("and_", "or_", "xor")
    if not isinstance(element, Scalar):
        hint = "Use it on a view of one part or field: a.real, a.imag or a['name']."
        raise CompileError(f"{what} does not work on an array of {element}", hint=hint)
    is_wide_enough = element.bits >= 32 or (element.is_half and name in ("add", "sub"))
    if not is_wide_enough or (is_bitwise and element.is_float):
        hint = f"Use an array of 32-bit or 64-bit integers{'' if is_bitwise else ' or floats'}."
        raise CompileError(f"{what} does not work on an array of {element}", hint=hint)
    return view, element


def _atomic(name: str, emitter: Emitter, array: Term, index: Term, *values: Term) -> Term:
    what = f"gk.atomic.{name}()"
    view, element = atomic_target(name, emitter, array, what)
    target, indices = arrays.locate(emitter, view, index, view.value.name or "array")
    if indices is not None:
        numbers = [as_number(emitter, each, what) for each in values]
        return _on_element(name, emitter, target, indices, numbers)
    assert isinstance(target, ArrayView)
    if values and target.shape and not any(map(elementwise.has_axes, values)):
        hint = (
            "Give an integer for each of the array's dimensions, as a tuple: (i, j). To update a "
            "whole row, give a value for each of its elements: np.full(3, x)."
        )
        raise CompileError(f"{what} needs the index of a single element", hint=hint)
    if values and not can_be_small(target.shape):
        return _on_long_view(name, emitter, target, values)
    target = with_constant_shape(emitter, target, what)
    shape = shape_of(axes_of(emitter, target))
    sources = [
        fitted(emitter, computed(emitter, *elements(emitter, x, what)), target) for x in values
    ]
    old = [
        _on_element(name, emitter, target, at, [each.at(at) for each in sources])
        for at in indices_of(shape)
    ]
    if name == "store":
        return NONE
    return number_or_array(computed(emitter, as_items(old, shape), element))


def _on_long_view(name: str, emitter: Emitter, target: ArrayView, values: Sequence[Term]) -> Term:
    what = f"gk.atomic.{name}()"
    sources = [fitted(emitter, read_array(emitter, each, what), target) for each in values]

    def update(index: Index) -> None:
        _on_element(name, emitter, target, index, [each.at(index) for each in sources])

    def old(_: Index) -> Number:
        problem = f"{what} gives its old elements only for a view that can be a small array"
        raise CompileError(problem, hint="Call it for each element, in a `for` loop.")

    write_in_order(emitter, target, sources, update)
    element = target.type.element
    assert isinstance(element, Scalar)
    if name == "store":
        return NONE
    return expression(emitter, axes_of(emitter, target), element, old)


def _on_element(
    name: str, emitter: Emitter, array: Memory, indices: Index, numbers: Sequence[Number]
) -> Term:
    element = array.type.element
    assert isinstance(element, Scalar)
    operands = [cast_real(emitter, number, element) for number in numbers]
    if name == "store":
        emitter.effect("atomic_store", array.value, *indices, *operands)
        return NONE
    if name == "sub":
        name, operands = "add", [emitter.compute("neg", *operands)]
    return Real(emitter.op(f"atomic_{name.rstrip('_')}", array.value, *indices, *operands))


def _with_value(name: str, emitter: Emitter, array: Term, index: Term, value: Term) -> Term:
    return _atomic(name, emitter, array, index, value)


ATOMICS: dict[object, Rule] = {
    **{
        getattr(atomic, name): partial(_with_value, name)
        for name in ("add", "sub", "min", "max", "and_", "or_", "xor", "exch", "store")
    },
    atomic.cas: lambda e, array, index, old, new: _atomic("cas", e, array, index, old, new),
    atomic.load: lambda e, array, index: _atomic("load", e, array, index),
}
