"""NumPy's ufuncs as Numba's kernels have them: with its choice of loop, and an output array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpukern.errors import CompileError
from gpukern.frontend.rules import elementwise, stores
from gpukern.frontend.rules.comparisons import compare
from gpukern.frontend.rules.elementwise import broadcast_to, loop_over
from gpukern.frontend.rules.maths import classify
from gpukern.frontend.rules.overlaps import check_overlap
from gpukern.frontend.rules.ufuncs import NUMPY_FUNCTIONS
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Index,
    Pair,
    Real,
    Term,
    Tuple,
    describe,
)
from gpukern.frontend.terms.conversions import (
    as_number,
    as_view,
    cast,
    load,
    require_writable,
    truth,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.merging import select
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.small_arrays import axes_of, is_array, read_array
from gpukern.types import DType, Record, element_of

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


def _choose_loop(ufunc: np.ufunc, given: Sequence[DType]) -> str:
    """The first loop that takes the operands. Beside a float, an integer goes into any float."""
    has_float = any(dtype.kind in "fc" for dtype in given)

    def takes(dtype: DType, code: str) -> bool:
        is_lenient = has_float and dtype.kind in "iu" and code in "fdFD"
        return code in _CODES and (is_lenient or np.can_cast(dtype, code))

    for loop in ufunc.types:
        if all(map(takes, given, loop)):
            return loop
    raise CompileError(f"np.{ufunc.__name__}() is not defined for {' and '.join(map(str, given))}")


def loop_types(ufunc: np.ufunc, emitter: Emitter, operands: Sequence[Term]) -> list[DType]:
    """The inputs and the outputs of the loop for some numbers and arrays."""
    given = [_element(emitter, each, f"np.{ufunc.__name__}()") for each in operands]
    return [np.dtype(code) for code in _choose_loop(ufunc, given).replace("->", "")]


def _element(emitter: Emitter, term: Term, what: str) -> DType:
    if isinstance(view := as_view(emitter, term), ArrayView):
        return view.type.element.dtype
    return read_array(emitter, term, what).element.dtype


def _on_numbers(ufunc: np.ufunc, emitter: Emitter, *terms: Term) -> Term:
    numbers = [as_number(emitter, term, f"np.{ufunc.__name__}()") for term in terms]
    loop = _choose_loop(ufunc, [emitter.promotion.kind(number).type.dtype for number in numbers])
    wanted = [element_of(np.dtype(code)) for code in loop[: ufunc.nin]]
    kinds = [Kind(each) for each in wanted if not isinstance(each, Record)]
    converted = [*map(partial(cast, emitter), numbers, kinds)]
    if kinds[0].is_complex and ufunc in _ORDERED:
        return _ORDERED[ufunc](emitter, *converted)
    return NUMPY_FUNCTIONS[ufunc](emitter, *converted)


def _fill(ufunc: np.ufunc, emitter: Emitter, inputs: Sequence[Term], out: ArrayView) -> Term:
    """Unlike NumPy, Numba reads an input that overlaps the output as its loop comes to it."""
    what, axes = f"np.{ufunc.__name__}()", axes_of(emitter, out)
    require_writable(out)

    def reader(term: Term) -> Callable[[Index], Term]:
        view = as_view(emitter, term)
        if not is_array(view):
            return lambda _: view
        if isinstance(view, ArrayView) and not isinstance(element := view.type.element, Record):
            at: Any = partial(load, emitter, view)
            array = ArrayExpression(tuple(axes_of(emitter, view)), element, at)
        else:
            array = read_array(emitter, view, what)
            for source in array.sources if emitter.options.checks else ():
                check_overlap(emitter, out, source)
        if len(array.axes) > len(axes):
            raise CompileError(f"an input of {what} has more axes than its output")
        return broadcast_to(emitter, array, axes).at

    readers = [*map(reader, inputs)]

    def step(index: Index, _: object) -> tuple[()]:
        result = _on_numbers(ufunc, emitter, *(read(index) for read in readers))
        stores.write(emitter, (out, index), result)
        return ()

    loop_over(emitter, [axis.value for axis in axes], step)
    return out


def _apply(ufunc: np.ufunc, emitter: Emitter, /, *terms: Term) -> Term:
    what = f"np.{ufunc.__name__}()"
    if len(terms) == ufunc.nin:
        return elementwise.apply(emitter, partial(_on_numbers, ufunc, emitter), terms, what)
    if ufunc.nout > 1:
        raise CompileError(f"{what} takes {ufunc.nin} inputs, and no output arrays")
    if len(terms) != ufunc.nin + 1 or not isinstance(out := terms[-1], ArrayView):
        raise CompileError(f"{what} takes {ufunc.nin} inputs, then perhaps an array")
    return _fill(ufunc, emitter, terms[:-1], out)


def array_operator(name: str, emitter: Emitter, operands: Sequence[Term], in_place: bool) -> Term:
    """On arrays an operator is its ufunc, and so does not widen integers as it does on numbers."""
    ufunc = getattr(np, name)
    if not in_place:
        return _apply(ufunc, emitter, *operands)
    out = as_view(emitter, operands[0])
    if not isinstance(out, ArrayView):
        raise CompileError(f"the output of {name} must be an array, not {describe(out)}")
    result = loop_types(ufunc, emitter, operands)[-1]
    if not np.can_cast(result, out.type.element.dtype, "same_kind"):
        raise CompileError(
            f"Numba cannot {name} in place here: {result} results do not fit {describe(out)}",
            hint="Cast the other operand, or convert by a store, as in a[:] = a + x.",
        )
    return _fill(ufunc, emitter, operands, out)


UFUNCS: dict[object, Rule] = {
    ufunc: partial(_apply, ufunc) for ufunc in NUMPY_FUNCTIONS if isinstance(ufunc, np.ufunc)
}
