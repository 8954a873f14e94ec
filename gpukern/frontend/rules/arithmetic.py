"""Python's arithmetic and bitwise operators on numbers."""

from __future__ import annotations

import math

from gpukern import ir, library
from gpukern.errors import CompileError
from gpukern.frontend import limits
from gpukern.frontend.rules import prelude, wrapping
from gpukern.frontend.terms import (
    IntFlags,
    Literal,
    Number,
    Pair,
    Term,
    Tuple,
    describe,
    is_flags,
    known,
    pair,
    protocols,
    real,
)
from gpukern.frontend.terms.conversions import as_number, cast_real, convert, holds, split
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.promotion import PYTHON_INT, Kind
from gpukern.library import complexes
from gpukern.types import BOOL, FLOAT64, INT8, INT64

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_LOGIC = {"&": "and", "|": "or", "^": "xor"}
_SHIFTS = {"<<": "shl", ">>": "shr"}
_CAN_WRAP = {"+": "add", "-": "sub", "*": "mul", "<<": "shl"}
_EXACT_IN_FLOAT64 = 2**53
_LONGEST_PRODUCT = 8  # more factors could round worse than `pow` may

Parts = tuple[ir.Value, ir.Value]


def binary(symbol: str, emitter: Emitter, left: Term, right: Term) -> Number:
    a, b = as_number(emitter, left, f"'{symbol}'"), as_number(emitter, right, f"'{symbol}'")
    if isinstance(a, Literal) and isinstance(b, Literal) and (exact := _fold(symbol, a, b)):
        return exact
    kind = emitter.promotion.common(a, b)
    if kind == PYTHON_INT and symbol in _LOGIC and (is_flags(a) or is_flags(b)):
        return _on_flags(symbol, emitter, a, b)
    if symbol == "/":
        if kind == PYTHON_INT and emitter.promotion.default_float is FLOAT64:
            return real(_divide_python_ints(emitter, a, b), weak=True)
        kind = emitter.promotion.quotient(kind)
    elif kind.type is BOOL and symbol not in _LOGIC:
        if not kind.weak and symbol in ("+", "-", "*"):
            return _on_bools(symbol, emitter, a, b)
        kind = PYTHON_INT if kind.weak else Kind(INT8)
    if kind.is_complex:
        return pair(*_on_complex(symbol, emitter, a, b, kind), kind.weak)
    on_reals = _on_floats if kind.part.is_float else _on_integers
    return real(on_reals(symbol, emitter, a, b, kind), kind.weak)


def _fold(symbol: str, left: Literal, right: Literal) -> Literal | None:
    """What Python computes, except where it raises or turns complex and a kernel does not."""
    a, b = left.value, right.value
    if isinstance(a, int) and isinstance(b, int) and a:
        growth = {"**": (abs(a).bit_length() - 1) * b, "<<": b, "*": b.bit_length()}
        if a.bit_length() + growth.get(symbol, 0) > limits.INTEGER_BITS:
            raise CompileError(
                f"this integer has more than the limit of {limits.INTEGER_BITS} bits",
                hint="Integers have at most 64 bits at run time.",
            )
    try:
        result = protocols.IN_PYTHON[symbol](a, b)
    except (ArithmeticError, TypeError, ValueError):
        return None
    if isinstance(result, complex) and not isinstance(a, complex) and not isinstance(b, complex):
        return None
    return Literal(result)


def _unsupported(symbol: str, left: Number, right: Number, hint: str) -> CompileError:
    problem = f"'{symbol}' is not defined for {describe(left)} and {describe(right)}"
    return CompileError(problem, hint=hint)


def _on_bools(symbol: str, emitter: Emitter, left: Number, right: Number) -> Number:
    if symbol == "-":
        hint = "NumPy does not subtract bools. Write int(a) - int(b), or a ^ b."
        raise _unsupported(symbol, left, right, hint)
    if symbol == "+":
        emitter.advise(
            "'+' on NumPy bools is a logical or, so True + True is True. "
            "To count, write int(a) + int(b); for a logical or, write a | b."
        )
    operands = cast_real(emitter, left, BOOL), cast_real(emitter, right, BOOL)
    return real(emitter.op("or" if symbol == "+" else "and", *operands))


def _on_flags(symbol: str, emitter: Emitter, left: Number, right: Number) -> IntFlags:
    bits = _on_integers(symbol, emitter, left, right, PYTHON_INT)
    problem = "a negative IntFlag depends on its class; convert the operands with int()"
    emitter.require_non_negative(bits, problem)
    return IntFlags(bits, weak=True)


def _divide_python_ints(emitter: Emitter, left: Number, right: Number) -> ir.Value:
    """Python rounds the exact quotient, where NumPy rounds the operands first."""

    def as_floats() -> list[ir.Value]:
        return [emitter.compute("div", *(convert(emitter, x, FLOAT64) for x in (left, right)))]

    def exactly() -> list[ir.Value]:
        operands = (cast_real(emitter, each, INT64) for each in (left, right))
        return emitter.call(prelude.divide_integers, *operands)

    divisor = known(right)
    is_scaling = divisor is not None and divisor.bit_count() <= 1
    is_huge = any(isinstance(x, Literal) and not holds(INT64, x.value) for x in (left, right))
    if is_scaling or is_huge or emitter.options.fastmath is True:
        return as_floats()[0]
    are_exact: ir.Value = ir.TRUE
    for number in (left, right):
        value = cast_real(emitter, number, INT64)
        above = emitter.op("le", ir.constant(INT64, -_EXACT_IN_FLOAT64), value)
        below = emitter.against("le", value, _EXACT_IN_FLOAT64)
        are_exact = emitter.op("and", are_exact, emitter.op("and", above, below))
    return emitter.branch(are_exact, as_floats, exactly)[0]


def _on_integers(
    symbol: str, emitter: Emitter, left: Number, right: Number, kind: Kind
) -> ir.Value:
    type = kind.part
    if kind.weak:
        a, b = _python_operands(symbol, emitter, left, right, kind)
    else:
        a, b = convert(emitter, left, type), convert(emitter, right, type)
    name = _CAN_WRAP.get(symbol)
    if name and type.bits < 32 and wrapping.may_wrap(emitter, name, a, b):
        emitter.advise(
            f"'{symbol}' on {type} gives {type}, as in NumPy, so the result wraps beyond "
            f"{type.limits[0]}..{type.limits[1]}. Widen an operand first, as in np.int32(x). To "
            f"wrap on purpose, widen and then narrow: np.{type}(np.int32(x) {symbol} y)."
        )
    if symbol in ("//", "%"):
        _require_divisor(emitter, b)
        return emitter.op("floordiv" if symbol == "//" else "mod", a, b)
    if symbol == "**":
        return _integer_power(emitter, a, b)
    if symbol in _SHIFTS and kind.weak:
        emitter.require_non_negative(b, "negative shift count")
    return emitter.op(_ARITHMETIC.get(symbol) or _LOGIC.get(symbol) or _SHIFTS[symbol], a, b)


def _python_operands(
    symbol: str, emitter: Emitter, left: Number, right: Number, kind: Kind
) -> Parts:
    """A huge Python int wraps to 64 bits only where that leaves the result's low bits right."""
    may_wrap = (symbol not in ("//", "%", ">>"), symbol in _ARITHMETIC or symbol in _LOGIC)
    a, b = (
        cast_real(emitter, number, kind.part) if wraps else convert(emitter, number, kind.part)
        for number, wraps in zip((left, right), may_wrap, strict=True)
    )
    return a, b


def _require_divisor(emitter: Emitter, divisor: ir.Value) -> None:
    if emitter.options.checks:
        problem = "integer division or modulo by zero"
        emitter.require(emitter.against("ne", divisor, 0), ZeroDivisionError, problem)


def _integer_power(emitter: Emitter, base: ir.Value, exponent: ir.Value) -> ir.Value:
    problem = "integers to negative integer powers are not allowed; convert the base to a float"
    emitter.require_non_negative(exponent, problem)
    one = ir.constant(base.scalar, 1)
    if isinstance(exponent, ir.Constant) and 0 <= exponent.value <= 64:
        return _product(emitter, base, exponent.value) if exponent.value else one
    if isinstance(base, ir.Constant) and base.value == 2:
        return emitter.op("shl", one, exponent)
    return emitter.call(library.MATH["int_pow"], base, exponent)[0]


def _product(emitter: Emitter, base: ir.Value, count: int) -> ir.Value:
    if count == 1:
        return base
    half = _product(emitter, base, count // 2)
    square = emitter.compute("mul", half, half)
    return emitter.compute("mul", square, base) if count % 2 else square


def _on_floats(symbol: str, emitter: Emitter, left: Number, right: Number, kind: Kind) -> ir.Value:
    type = kind.part
    if symbol in _LOGIC or symbol in _SHIFTS:
        raise _unsupported(symbol, left, right, _hint_for_bits(symbol, emitter, left, right))
    a, b = convert(emitter, left, type), convert(emitter, right, type)
    if symbol == "**":
        return float_power(emitter, a, b)
    if symbol in ("//", "%"):
        quotient, remainder = emitter.call(library.MATH["float_divmod"], a, b)
        return emitter.cast(quotient if symbol == "//" else remainder, type)
    return emitter.compute(_ARITHMETIC[symbol], a, b)


def _hint_for_bits(symbol: str, emitter: Emitter, *operands: Number) -> str:
    if not any(emitter.promotion.kind(each).part.is_float for each in operands):
        return "No integer type holds both. Convert one with np.int64 or np.uint64."
    if symbol == "^":
        return "A power is written **."
    if symbol in _LOGIC:
        return "To combine comparisons, use `and` and `or`, or put each in parentheses."
    return "Convert with int(x), or reach a float's bits with x.view(np.int32)."


def float_power(emitter: Emitter, base: ir.Value, exponent: ir.Value) -> ir.Value:
    type = base.scalar
    if not isinstance(exponent, ir.Constant) or isinstance(base, ir.Constant):
        return emitter.compute("pow", base, exponent)
    x, power = emitter.widen(base), exponent.value
    is_fast = emitter.options.fastmath is True
    if power == 0:
        return ir.constant(type, 1)
    if abs(power) in range(1, _LONGEST_PRODUCT + 1) and (power >= -1 or is_fast):
        result = _product(emitter, x, int(abs(power)))
        if power < 0:
            result = emitter.compute("div", ir.constant(x.scalar, 1), result)
    elif power == 0.5:
        result = emitter.op("sqrt", x)
        if not is_fast:  # `pow` differs from `sqrt` at -0.0 and at minus infinity
            infinite = emitter.against("eq", x, -math.inf)
            infinity = ir.constant(x.scalar, math.inf)
            result = emitter.op("select", infinite, infinity, emitter.op("abs", result))
    else:
        return emitter.compute("pow", base, exponent)
    return emitter.cast(result, type)


def _on_complex(symbol: str, emitter: Emitter, left: Number, right: Number, kind: Kind) -> Parts:
    if symbol not in _ARITHMETIC and symbol != "**":
        raise _unsupported(symbol, left, right, "Apply it to .real and .imag.")
    (a, b), (c, d) = split(emitter, left, kind.part), split(emitter, right, kind.part)
    compute = emitter.compute
    if symbol in ("+", "-"):
        return compute(_ARITHMETIC[symbol], a, c), compute(_ARITHMETIC[symbol], b, d)
    if symbol == "**" and known(right) == 2:
        symbol, c, d = "*", a, b
    if symbol == "*":
        re = compute("sub", compute("mul", a, c), compute("mul", b, d))
        return re, compute("add", compute("mul", a, d), compute("mul", b, c))
    re, im = emitter.call(complexes.COMPLEX["divide" if symbol == "/" else "power"], a, b, c, d)
    return re, im


def quotient_and_remainder(emitter: Emitter, x: Term, y: Term, /) -> Tuple:
    a, b = as_number(emitter, x, "divmod()"), as_number(emitter, y, "divmod()")
    kind = emitter.promotion.common(a, b)
    if (
        not kind.part.is_float
        or kind.is_complex
        or (isinstance(a, Literal) and isinstance(b, Literal))
    ):
        return Tuple((binary("//", emitter, a, b), binary("%", emitter, a, b)))
    operands = convert(emitter, a, kind.part), convert(emitter, b, kind.part)
    results = emitter.call(library.MATH["float_divmod"], *operands)
    return Tuple(tuple(real(emitter.cast(each, kind.part), kind.weak) for each in results))


def unary(symbol: str, emitter: Emitter, operand: Term) -> Number:
    """`+`, `-` or `~`."""
    number = as_number(emitter, operand, f"'{symbol}'")
    kind = emitter.promotion.kind(number)
    if symbol == "~" and kind.part.is_float:
        hint = "To negate a condition, write `not`."
        raise CompileError(f"'~' is not defined for {describe(number)}", hint=hint)
    if isinstance(number, Literal):
        value = number.value if is_flags(number) else +number.value  # `~True` is deprecated
        return Literal(+value if symbol == "+" else -value if symbol == "-" else ~value)
    if symbol == "~" and is_flags(number):
        raise CompileError(
            "'~' of an IntFlag depends on its class, so the flag must be known at compile time",
            hint="Write ~int(x) to invert every bit, or x ^ ALL to invert those of the mask ALL.",
        )
    if isinstance(number, Pair):
        if symbol == "+":
            return number
        return Pair(emitter.op("neg", number.real), emitter.op("neg", number.imag), kind.weak)
    value = number.value
    if kind.type is BOOL and kind.weak:
        value = emitter.cast(value, INT64)
    elif kind.type is BOOL and symbol != "~":
        hint = f"Write {symbol}int(x), or `not x`."
        raise CompileError(f"'{symbol}' is not defined for a NumPy bool", hint=hint)
    if symbol != "+":
        value = emitter.compute("neg" if symbol == "-" else "not", value)
    return real(value, kind.weak)


def absolute(emitter: Emitter, x: Term, /) -> Number:
    number = as_number(emitter, x, "abs()")
    if isinstance(number, Literal):
        value = number.value
        return Literal(
            math.hypot(value.real, value.imag) if isinstance(value, complex) else abs(value)
        )
    if isinstance(number, Pair):
        (modulus,) = emitter.call(complexes.COMPLEX["absolute"], number.real, number.imag)
        return real(modulus, number.weak)
    if number.type is BOOL:
        return unary("+", emitter, number) if number.weak else number
    return real(emitter.compute("abs", number.value), number.weak)
