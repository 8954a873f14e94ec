"""NumPy's ufuncs as Numba's kernels have them: with its choice of loop, and an output array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.rules import stores
from gpukern.frontend.rules.comparisons import compare
from gpukern.frontend.rules.maths import classify
from gpukern.frontend.rules.ufuncs import NUMPY_FUNCTIONS
from gpukern.frontend.terms import ArrayView, Pair, Real, Term, Tuple, describe
from gpukern.frontend.terms.conversions import (
    as_number,
    as_view,
    cast,
    extent,
    load,
    subarray,
    truth,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.merging import select
from gpukern.frontend.terms.promotion import Kind
from gpukern.types import Record, element_of

_CODES = frozenset("?bBhHiIlLqQfdFD")


def _order(symbol: str, emitter: Emitter, x: Pair, y: Pair) -> Term:
    """NumPy orders complex numbers by their real parts, then their imaginary ones."""
    first, second = (Tuple((Real(each.real), Real(each.imag))) for each in (x, y))
    has_nan = emitter.op("or", classify("isnan", emitter, x), classify("isnan", emitter, y))
    holds = truth(emitter, compare(symbol, emitter, first, second))
    return Real(emitter.op("and", holds, emitter.op("not", has_nan)))


def _extreme(symbol: str, keeps_nan: bool, emitter: Emitter, x: Pair, y: Pair) -> Term:
    is_settled = classify("isnan", emitter, x if keeps_nan else y)
    is_first = emitter.op("or", is_settled, truth(emitter, _order(symbol, emitter, x, y)))
    return select(emitter, is_first, x, y, "the result")


_ORDERED: dict[np.ufunc, Rule] = {
    np.less: partial(_order, "<"),
    np.less_equal: partial(_order, "<="),
    np.greater: partial(_order, ">"),
    np.greater_equal: partial(_order, ">="),
    np.minimum: partial(_extreme, "<=", True),
    np.maximum: partial(_extreme, ">=", True),
    np.fmin: partial(_extreme, "<=", False),
    np.fmax: partial(_extreme, ">=", False),
}


def _on_numbers(ufunc: np.ufunc, emitter: Emitter, terms: Sequence[Term]) -> Term:
    """The first loop that takes the operands. Beside a float, an integer goes into any float."""
    numbers = [as_number(emitter, term, f"np.{ufunc.__name__}()") for term in terms]
    given = [emitter.promotion.kind(number).type.dtype for number in numbers]
    has_float = any(dtype.kind in "fc" for dtype in given)

    def takes(dtype: np.dtype[np.generic], code: str) -> bool:
        is_lenient = has_float and dtype.kind in "iu" and code in "fdFD"
        return code in _CODES and (is_lenient or np.can_cast(dtype, code))

    for loop in ufunc.types:
        if all(map(takes, given, loop)):
            wanted = [element_of(np.dtype(code)) for code in loop[: ufunc.nin]]
            kinds = [Kind(each) for each in wanted if not isinstance(each, Record)]
            converted = [*map(partial(cast, emitter), numbers, kinds)]
            if kinds[0].is_complex and ufunc in _ORDERED:
                return _ORDERED[ufunc](emitter, *converted)
            return NUMPY_FUNCTIONS[ufunc](emitter, *converted)
    operands = " and ".join(map(describe, numbers))
    raise CompileError(f"np.{ufunc.__name__}() is not defined for {operands}")


def _fill(
    emitter: Emitter,
    out: ArrayView,
    inputs: Sequence[Term],
    compute: Callable[[Sequence[Term]], Term],
) -> None:
    """`out[...] = compute(inputs)`, element by element, with the inputs broadcast."""
    if not out.shape:
        values = [load(emitter, x, ()) if isinstance(x, ArrayView) else x for x in inputs]
        stores.write(emitter, (out, ()), compute(values))
        return
    length = extent(emitter, out, 0)

    def row(term: Term, index: ir.Value) -> Term:
        if not isinstance(term, ArrayView) or len(term.shape) < len(out.shape):
            return term
        size = extent(emitter, term, 0)
        repeats = emitter.against("eq", size, 1)
        fits = emitter.op("or", repeats, emitter.op("eq", size, length))
        emitter.require(fits, ValueError, "cannot broadcast a size of ", size, " to ", length)
        return subarray(emitter, term, 0, emitter.op("select", repeats, ir.ZERO, index))

    def step(index: ir.Value) -> None:
        _fill(emitter, subarray(emitter, out, 0, index), [row(x, index) for x in inputs], compute)

    emitter.count(length, step)


def _apply(ufunc: np.ufunc, emitter: Emitter, /, *terms: Term) -> Term:
    if len(terms) == ufunc.nin:
        return _on_numbers(ufunc, emitter, terms)
    if len(terms) != ufunc.nin + 1 or not isinstance(out := terms[-1], ArrayView):
        raise CompileError(f"np.{ufunc.__name__}() takes {ufunc.nin} inputs, then perhaps an array")
    inputs = [as_view(emitter, x) for x in terms[:-1]]
    if any(isinstance(x, ArrayView) and len(x.shape) > len(out.shape) for x in inputs):
        raise CompileError(f"an input of np.{ufunc.__name__}() has more axes than its output")
    _fill(emitter, out, inputs, partial(_on_numbers, ufunc, emitter))
    return out


UFUNCS: dict[object, Rule] = {
    ufunc: partial(_apply, ufunc)
    for ufunc in NUMPY_FUNCTIONS
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1
}
