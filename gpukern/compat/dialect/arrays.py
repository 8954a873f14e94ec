"""The functions and methods of arrays whose results in Numba are not NumPy's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gpukern import ir
from gpukern.compat.dialect.ufuncs import loop_types
from gpukern.errors import CompileError
from gpukern.frontend.rules import elementwise
from gpukern.frontend.rules.array_arguments import as_numeric, listed_or_single
from gpukern.frontend.rules.array_operators import broadcasting
from gpukern.frontend.rules.creation import astype
from gpukern.frontend.rules.products import PRODUCTS
from gpukern.frontend.rules.reductions import reduce_axes
from gpukern.frontend.rules.ufuncs import NUMPY_FUNCTIONS
from gpukern.frontend.rules.views import as_plain, diagonal, extents, product, reshape
from gpukern.frontend.terms import (
    NONE,
    Index,
    Literal,
    Number,
    Real,
    Static,
    Term,
    is_none,
    leaves,
    number_of,
)
from gpukern.frontend.terms.conversions import as_int64, as_number, cast
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.sizes import Axis, extent_of
from gpukern.frontend.terms.small_arrays import read_array
from gpukern.types import FLOAT64, INT64, UINT64

_FALSE, _ZERO = Literal(False), Literal(0)


def _total(
    name: str,
    emitter: Emitter,
    a: Term,
    axis: Term = NONE,
    dtype: Term = NONE,
    *,
    keepdims: Term = _FALSE,
) -> Term:
    """`sum`, `prod` or `mean`: a loop with Numba's operators, so a float32 mean is a float64."""
    array, operator = read_array(emitter, a, f"{name}()"), emitter.dialect.binary
    element, part = array.element, Kind(array.element).part
    if not part.is_float:
        element = FLOAT64 if name == "mean" else UINT64 if part.kind == "u" else INT64
    kind = result = Kind(as_numeric(emitter, dtype, f"{name}()", element))
    if name == "mean":
        result = emitter.promotion.promote(kind, Kind(FLOAT64))

    def reducer(axes: Sequence[Axis], at: Callable[[Index], Number]) -> Number:
        def step(index: Index, state: Sequence[ir.Value]) -> list[ir.Value]:
            total = operator("*" if name == "prod" else "+", emitter, number_of(state), at(index))
            return leaves(cast(emitter, total, kind))

        lengths = [each.value for each in axes]
        start = leaves(cast(emitter, Literal(int(name == "prod")), kind))
        total = number_of(elementwise.loop_over(emitter, lengths, step, start))
        if name != "mean":
            return total
        return operator("/", emitter, cast(emitter, total, result), Real(product(emitter, lengths)))

    return reduce_axes(emitter, array, axis, keepdims, result.type, reducer)


def _clip(emitter: Emitter, a: Term, a_min: Term = NONE, a_max: Term = NONE) -> Term:
    """That of an array keeps its type, and treats NaNs as `min` and `max` do."""
    if not elementwise.has_axes(a):
        return broadcasting(NUMPY_FUNCTIONS[np.clip], "np.clip()")(emitter, a, a_min, a_max)
    bounds = {name: x for name, x in ((max, a_min), (min, a_max)) if not is_none(x)}

    def of_numbers(number: Term, *limits: Term) -> Term:
        kind = emitter.promotion.kind(as_number(emitter, number, "clip()"))
        for function, limit in zip(bounds, limits, strict=True):
            number = emitter.call_term(Static(function), [number, limit], {}, "clip")
        return cast(emitter, as_number(emitter, number, "clip()"), kind)

    return elementwise.apply(emitter, of_numbers, (a, *bounds.values()), "clip()")


def _trace(emitter: Emitter, a: Term, offset: Term = _ZERO) -> Term:
    """A sum that starts from the int 0, and so has 64 bits."""
    line = read_array(emitter, diagonal(emitter, a, offset), "trace()")
    wide = np.result_type(line.element.dtype, float) if Kind(line.element).part.is_float else "i8"
    return _total("sum", emitter, line, Literal(-1), Static(np.dtype(wide)))


def _outer(emitter: Emitter, a: Term, b: Term) -> Term:
    dtype = Static(loop_types(np.multiply, emitter, (a, b))[0])
    return PRODUCTS[np.outer](emitter, astype(emitter, a, dtype), astype(emitter, b, dtype))


def _reshape(emitter: Emitter, a: Term, /, *shape: Term) -> Term:
    """A launch may give the -1 too."""
    array = as_plain(emitter, a, "reshape()")
    given = listed_or_single(shape[0]) if len(shape) == 1 else shape
    lengths = [as_int64(emitter, each, "reshape()") for each in given]
    if all(extent_of(each) is not None for each in lengths):
        return reshape(emitter, array, *given)
    # With one -1 among the lengths, their product is minus that of the others.
    others = emitter.against("maximum", emitter.op("neg", product(emitter, lengths)), 1)
    rest = emitter.op("floordiv", product(emitter, extents(emitter, array)), others)
    chosen = (emitter.op("select", emitter.against("eq", x, -1), rest, x) for x in lengths)
    return reshape(emitter, array, *map(Real, chosen))


def _spread(name: str, *_: object, **__: object) -> Term:
    hint = "Write it with the mean: ((a - a.mean()) ** 2).mean() is the variance."
    raise CompileError(f"a Numba kernel has no {name}()", hint=hint)


METHODS: dict[str, Rule] = {
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_total, name) for name in ("sum", "prod", "mean")},
    "clip": _clip,
    "reshape": _reshape,
    "trace": _trace,
}
FUNCTIONS: dict[object, Rule] = {
    **{getattr(np, name): rule for name, rule in METHODS.items()},
    np.outer: _outer,
    np.reshape: lambda emitter, a, /, shape: _reshape(emitter, a, shape),
}
