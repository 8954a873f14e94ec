"""Comparisons, and the `min` and `max` that are built on them."""

from __future__ import annotations

import enum
import math
from typing import Any

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.terms import (
    Compound,
    Literal,
    Memory,
    Number,
    Real,
    Static,
    Table,
    Term,
    Text,
    Tuple,
    describe,
    is_flags,
    is_none,
    protocols,
    python,
    real,
)
from gpukern.frontend.terms.conversions import (
    as_number,
    as_real,
    cast_real,
    convert,
    holds,
    split,
    truth,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.merging import select
from gpukern.frontend.terms.promotion import PYTHON_BOOL, PYTHON_INT
from gpukern.frontend.terms.protocols import COMPARISONS, IN_PYTHON
from gpukern.types import BOOL, INT64, UINT64, as_dtype, is_torch_dtype

_MIRRORED = {">": "<", ">=": "<="}


def relate(symbol: str, emitter: Emitter, left: Term, right: Term) -> Term:
    """`compare`, unless the class of an operand has a method for it."""
    return protocols.compare(symbol, emitter, left, right) or compare(symbol, emitter, left, right)


def compare(symbol: str, emitter: Emitter, left: Term, right: Term) -> Number:
    what = f"'{symbol}'"
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        return python(_compare_tuples(symbol, emitter, left, right))
    if symbol in _MIRRORED:
        symbol, left, right = _MIRRORED[symbol], right, left
    if symbol in ("==", "!=") and (equal := _equal_objects(left, right)) is not None:
        return Literal(equal == (symbol == "=="))
    check = as_number if symbol in ("==", "!=") else as_real
    a, b = check(emitter, left, what), check(emitter, right, what)
    if isinstance(a, Literal) and isinstance(b, Literal):
        return Literal(IN_PYTHON[symbol](a.value, b.value))
    kind = emitter.promotion.common(a, b)
    kinds, name = {emitter.promotion.kind(a), emitter.promotion.kind(b)}, COMPARISONS[symbol]
    if kind.is_complex:
        both = zip(split(emitter, a, kind.part), split(emitter, b, kind.part), strict=True)
        result = emitter.op("and" if name == "eq" else "or", *(emitter.op(name, *p) for p in both))
    elif kinds == {PYTHON_INT, emitter.promotion.python_float}:
        result = _compare_int_with_float(symbol, emitter, a, b)
    elif any(each.part.is_float for each in kinds):
        result = emitter.compute(name, *(cast_real(emitter, each, kind.part) for each in (a, b)))
    else:
        result = _compare_integers(symbol, emitter, a, b)
    return real(result, kind.weak)


def _equal_objects(left: Term, right: Term) -> bool | None:
    """Whether two terms are equal, if one of them is not a number and that settles it."""
    if isinstance(left, Static) and isinstance(right, Static):
        if is_torch_dtype(left.value) or is_torch_dtype(right.value):
            return _equal_dtypes(left.value, right.value)
        return bool(left.value == right.value)
    for one, other in ((left, right), (right, left)):
        is_text = isinstance(one, Static) and isinstance(one.value, str)
        if (is_none(one) or is_text) and not isinstance(other, Memory | Table | Text):
            return False
    return None


def _equal_dtypes(left: Any, right: Any) -> bool:
    """In a kernel a tensor's dtype is NumPy's, which must still equal PyTorch's."""
    try:
        return left is not None and right is not None and as_dtype(left) == as_dtype(right)
    except TypeError:
        return left is right


def _compare_integers(symbol: str, emitter: Emitter, left: Number, right: Number) -> ir.Value:
    """Exact whatever the types: nothing wraps, and a Python int need not fit."""
    types = [each.type for each in (left, right) if isinstance(each, Real)]
    type = emitter.promotion.common(left, right).part
    if len(types) == 1:
        type = INT64 if types[0] is BOOL and type is not BOOL else types[0]
        a, b = (each.value if isinstance(each, Literal) else 0 for each in (left, right))
        if not (holds(type, a) and holds(type, b)):
            return ir.constant(BOOL, IN_PYTHON[symbol](a, b))
    elif UINT64 in types and any(each.kind == "i" for each in types):
        assert isinstance(left, Real)
        assert isinstance(right, Real)
        return _compare_with_uint64(symbol, emitter, left, right)
    elif INT64 in types:
        type = INT64
    operands = cast_real(emitter, left, type), cast_real(emitter, right, type)
    return emitter.op(COMPARISONS[symbol], *operands)


def _compare_int_with_float(symbol: str, emitter: Emitter, left: Number, right: Number) -> ir.Value:
    """Python compares its own ints and floats exactly, where NumPy would round the int."""
    is_int_first = emitter.promotion.kind(left) == PYTHON_INT
    whole, inexact = (left, right) if is_int_first else (right, left)

    def in_order(for_int: Any, for_float: Any) -> tuple[Any, Any]:
        return (for_int, for_float) if is_int_first else (for_float, for_int)

    def outcome(for_int: float, for_float: float) -> ir.Value:
        return ir.constant(BOOL, IN_PYTHON[symbol](*in_order(for_int, for_float)))

    if isinstance(inexact, Literal):
        bound = inexact.value
        if not math.isfinite(bound) or (symbol in ("==", "!=") and bound % 1):
            return outcome(0, bound)
        nearest = math.ceil(bound) if (symbol == "<") == is_int_first else math.floor(bound)
        return _compare_integers(symbol, emitter, *in_order(whole, Literal(nearest)))
    type, name = emitter.promotion.default_float, COMPARISONS[symbol]
    rounded, x = cast_real(emitter, whole, type), cast_real(emitter, inexact, type)
    result = emitter.op(name, *in_order(rounded, x))
    if isinstance(whole, Literal) and isinstance(rounded, ir.Constant):
        if rounded.value == whole.value:
            return result
        tie = outcome(whole.value, rounded.value)
    else:
        # Only a float that equals the rounded int is in doubt. It is whole, and at most 2**63.
        tie = emitter.op(name, *in_order(cast_real(emitter, whole, INT64), emitter.cast(x, INT64)))
        tie = emitter.op("select", emitter.against("eq", x, 2.0**63), outcome(0, 1), tie)
    return emitter.op("select", emitter.op("eq", rounded, x), tie, result)


def _compare_with_uint64(symbol: str, emitter: Emitter, left: Real, right: Real) -> ir.Value:
    signed = right if left.type is UINT64 else left
    operands = emitter.cast(left.value, UINT64), emitter.cast(right.value, UINT64)
    unsigned = emitter.op(COMPARISONS[symbol], *operands)
    holds_if_negative = IN_PYTHON[symbol](-1, 0) if signed is left else IN_PYTHON[symbol](0, -1)
    if holds_if_negative:
        return emitter.op("or", emitter.against("lt", signed.value, 0), unsigned)
    non_negative = emitter.op("le", ir.constant(signed.type, 0), signed.value)
    return emitter.op("and", non_negative, unsigned)


def _compare_tuples(symbol: str, emitter: Emitter, left: Tuple, right: Tuple) -> ir.Value:
    """The first items that differ decide, or else the lengths."""
    result: ir.Value = ir.constant(BOOL, IN_PYTHON[symbol](len(left.items), len(right.items)))
    for a, b in reversed(list(zip(left.items, right.items, strict=False))):
        same = truth(emitter, relate("==", emitter, a, b))
        if symbol == "==":
            result = emitter.op("and", same, result)
        else:
            decided = ir.TRUE if symbol == "!=" else truth(emitter, relate(symbol, emitter, a, b))
            result = emitter.op("select", same, result, decided)
    return result


def identical(emitter: Emitter, left: Term, right: Term) -> ir.Value:
    """`left is right`."""
    if isinstance(left, Static) and isinstance(right, Static):
        if is_torch_dtype(left.value) or is_torch_dtype(right.value):
            return ir.constant(BOOL, _equal_dtypes(left.value, right.value))
        return ir.constant(BOOL, left.value is right.value)
    if protocols.is_object(left) or protocols.is_object(right):
        return ir.constant(BOOL, protocols.is_same_object(left, right))
    if isinstance(left, Static) or isinstance(right, Static):
        return ir.FALSE
    kinds = [emitter.promotion.kind(each) for each in (left, right) if isinstance(each, Number)]
    if kinds == [PYTHON_BOOL, PYTHON_BOOL]:
        return truth(emitter, compare("==", emitter, left, right))
    match left, right:
        case Literal(enum.Enum() as member), Literal(other):
            return ir.constant(BOOL, member is other)
    problem = f"'is' cannot compare {describe(left)} with {describe(right)}"
    raise CompileError(problem, hint="Use == for numbers. In a kernel, 'is' tests for None.")


def extreme(name: str, emitter: Emitter, best: Term, other: Term) -> Term:
    """Python's `min` or `max` of two terms: `best`, unless `other` beats it."""
    what = f"{name}()"
    is_whole = isinstance(best, Compound) or protocols.is_object(best)
    if not is_whole and not (is_flags(best) or is_flags(other)):
        best, other = as_real(emitter, best, what), as_real(emitter, other, what)
        if result := _extreme_integer(name + "imum", emitter, best, other):
            return result
    beats = truth(emitter, relate("<" if name == "min" else ">", emitter, other, best))
    if isinstance(best, Literal) and isinstance(other, Literal):
        return other if beats == ir.TRUE else best
    return select(emitter, beats, other, best, f"the result of {what}")


def _extreme_integer(name: str, emitter: Emitter, left: Number, right: Number) -> Number | None:
    kind = emitter.promotion.common(left, right)
    type = kind.part
    literals = [each.value for each in (left, right) if isinstance(each, Literal)]
    if not type.is_integer or len(literals) == 2 or not all(holds(type, x) for x in literals):
        return None
    has_python_int = any(isinstance(each, Real) and each.weak for each in (left, right))
    if has_python_int and type is UINT64:
        return None
    # A Python int has to fit the other's type only if it is the result.
    wide = INT64 if has_python_int else type
    result = emitter.op(name, cast_real(emitter, left, wide), cast_real(emitter, right, wide))
    return real(convert(emitter, real(result, has_python_int), type), kind.weak)
