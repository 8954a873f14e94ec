"""The methods of arrays."""

from __future__ import annotations

import numpy as np

from gpukern.errors import CompileError
from gpukern.frontend.rules import creation, maths, products, stores, views
from gpukern.frontend.rules.array_operators import broadcasting
from gpukern.frontend.rules.reductions import REDUCTION_METHODS
from gpukern.frontend.rules.ufuncs import NUMPY_FUNCTIONS
from gpukern.frontend.terms import (
    NONE,
    ArrayView,
    List,
    Memory,
    Term,
    describe,
)
from gpukern.frontend.terms.conversions import as_element, as_number, as_view, extent
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.sizes import Extent, extent_of
from gpukern.frontend.terms.small_arrays import Items, elements
from gpukern.types import Array, Complex, Element


def _view(emitter: Emitter, a: Term, /, dtype: Term) -> Term:
    array = views.as_plain(emitter, a, "view()")
    old, new = array.type.element, as_element(emitter, dtype, "view()")
    shape = array.shape
    if old.itemsize != new.itemsize:
        shape = (*shape[:-1], _rescale(emitter, array, new))
    type = Array(new, len(shape), array.type.space)
    return array.derived(emitter.op("reinterpret", array.value, type=type), shape)


def _rescale(emitter: Emitter, array: Memory, new: Element) -> Extent:
    """Checks that the last axis can be cut into other elements. Gives their number, if known."""
    size, axis = array.type.element.itemsize, len(array.shape) - 1
    if axis < 0 or not size or not new.itemsize:
        raise CompileError(f"{describe(array)} can be viewed only as a type of the same size")
    length = extent(emitter, array, axis)
    packed = emitter.against("eq", emitter.op("stride", array.value, attribute=axis), size)
    emitter.require(
        emitter.op("or", packed, emitter.against("le", length, 1)),
        ValueError,
        f"to view an array as {new}, which has another size, its last axis must be contiguous",
    )
    total = emitter.against("mul", length, size)
    if size % new.itemsize:
        whole = emitter.against("eq", emitter.against("mod", total, new.itemsize), 0)
        parts = "a last axis of ", total, f" bytes cannot be viewed as {new}"
        emitter.require(whole, ValueError, *parts)
    return extent_of(emitter.against("floordiv", total, new.itemsize))


def _fill(emitter: Emitter, array: Term, /, value: Term) -> Term:
    view = views.as_array(emitter, array, "fill()")
    stores.write(emitter, (view, None), as_number(emitter, value, "fill()"))
    return NONE


def _tolist(emitter: Emitter, array: Term, /) -> Term:
    def listed(items: Items) -> Term:
        if not items.ndim:
            return maths.item(emitter, items.item())
        return List(tuple(listed(items[row, ...]) for row in range(len(items))))

    return listed(elements(emitter, array, "tolist()")[0])


def _conjugate(emitter: Emitter, array: Term, /) -> Term:
    """That of real numbers is the array itself."""
    view = as_view(emitter, array)
    if isinstance(view, ArrayView) and not isinstance(view.type.element, Complex):
        return array
    return broadcasting(maths.conjugate, "conj()")(emitter, array)


def _clip(emitter: Emitter, array: Term, /, min: Term = NONE, max: Term = NONE) -> Term:  # noqa: A002
    return broadcasting(NUMPY_FUNCTIONS[np.clip], "clip()")(emitter, array, min, max)


ARRAY_METHODS: dict[str, Rule] = {
    **REDUCTION_METHODS,
    **dict.fromkeys(("conj", "conjugate"), _conjugate),
    "view": _view,
    "transpose": views.transpose,
    "swapaxes": views.swapaxes,
    "squeeze": views.squeeze,
    "diagonal": views.diagonal,
    "reshape": views.reshape,
    "ravel": views.ravel,
    "fill": _fill,
    "item": maths.item,
    "tolist": _tolist,
    "copy": creation.copy,
    "astype": creation.astype,
    "flatten": creation.flatten,
    "dot": products.dot,
    "trace": products.trace,
    "clip": _clip,
    "round": broadcasting(NUMPY_FUNCTIONS[np.round], "round()"),
}
