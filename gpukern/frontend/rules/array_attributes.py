"""The attributes of arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gpukern import ir
from gpukern.frontend.rules import views
from gpukern.frontend.terms import (
    Literal,
    Memory,
    Term,
    Tuple,
    python,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.types import INT64


def _size(emitter: Emitter, array: Memory, unit: int = 1) -> Term:
    return python(
        views.product(emitter, [ir.constant(INT64, unit), *views.extents(emitter, array)])
    )


ARRAY_ATTRIBUTES: dict[str, Callable[[Emitter, Memory], Term]] = {
    "shape": views.shape_of,
    "size": _size,
    "nbytes": lambda emitter, array: _size(emitter, array, array.type.element.itemsize),
    "ndim": lambda _, array: Literal(len(array.shape)),
    "itemsize": lambda _, array: Literal(array.type.element.itemsize),
    "strides": lambda emitter, array: Tuple(tuple(map(python, views.strides(emitter, array)))),
    "T": views.transpose,
    "mT": views.matrix_transpose,
    "real": partial(views.part, 0),
    "imag": partial(views.part, 1),
}
