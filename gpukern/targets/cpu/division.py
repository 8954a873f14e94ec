"""Integer division of vectors, for which processors have no instruction.

Where LLVM has no better way it takes the lanes one by one. That is slow to run, and the time to
schedule so many instructions grows with the square of their number.
"""

from __future__ import annotations

from gpukern.ir import Constant, Op
from gpukern.lowering.scalars import SCALAR_RULES, emit_binary
from gpukern.lowering.text import Body, Operand

DIVISIONS = frozenset({"floordiv", "mod", "udiv", "urem"})
_QUOTIENTS = ("floordiv", "udiv")


def divide(body: Body, op: Op, x: Operand, y: Operand) -> Operand | None:
    divisor = op.operands[1].value if isinstance(op.operands[1], Constant) else None
    is_wide = op.value.scalar.bits == 64
    if divisor is None and not is_wide:
        return _through_floats(body, op, x, y)
    if not is_wide or (divisor and divisor > 0 and divisor.bit_count() == 1) or x.lanes == 1:
        return SCALAR_RULES[op.name](body, op, x, y)
    if divisor and divisor > 0:
        return _by_constant(body, op, x, divisor)
    return _out_of_line(body, op, x, y)


def _through_floats(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    """A quotient of 32-bit integers is never so near a whole number that a double rounds to it."""
    is_signed = op.value.scalar.kind == "i"
    is_zero = body.compare("eq", y, y.like(0))
    x, y = body.select(is_zero, x.like(0), x), body.select(is_zero, y.like(1), y)
    reals = (body.convert("sitofp" if is_signed else "uitofp", z, "double") for z in (x, y))
    real = body.binary("fdiv", *reals)
    if op.name in ("udiv", "urem") and is_signed:
        quotient = body.convert("fptosi", real, "i32")
    else:
        # Adding 1.5 * 2**52 leaves a whole number in the low bits, wrapped as NumPy wraps it.
        shifted = body.binary("fadd", body.intrinsic("floor", real), real.like(1.5 * 2**52))
        quotient = body.convert("bitcast", shifted, "i64")
    return _result(body, op, x, y, body.resize(quotient, x.element))


def _by_constant(body: Body, op: Op, x: Operand, divisor: int) -> Operand:
    """Granlund and Montgomery's multiplication by a reciprocal, for a 64-bit dividend."""
    shift = divisor.bit_length() - 1
    if op.value.scalar.kind == "u":
        # The reciprocal has 65 bits; the first is added in halves, so that nothing overflows.
        high = _multiply_high(body, x, (1 << 65 + shift) // divisor + 1 - (1 << 64))
        half = body.binary("lshr", body.binary("sub", x, high), x.like(1))
        quotient = body.binary("lshr", body.binary("add", half, high), x.like(shift))
    else:
        # For a negative x, x // d is ~(~x // d).
        sign = body.binary("ashr", x, x.like(63)) if op.name in ("floordiv", "mod") else x.like(0)
        natural = body.binary("xor", x, sign)
        high = _multiply_high(body, natural, (1 << 64 + shift) // divisor + 1)
        quotient = body.binary("xor", body.binary("lshr", high, x.like(shift)), sign)
    return _result(body, op, x, x.like(divisor), quotient)


def _multiply_high(body: Body, x: Operand, factor: int) -> Operand:
    """The upper half of an unsigned 128-bit product, from the 32-bit products that SIMD has."""

    def lower(word: Operand) -> Operand:
        return body.binary("and", word, x.like(0xFFFF_FFFF))

    def upper(word: Operand) -> Operand:
        return body.binary("lshr", word, x.like(32))

    def multiply_add(part: Operand, by: int, addend: Operand) -> Operand:
        return body.binary("add", body.binary("mul", part, x.like(by)), addend)

    factor_high, factor_low = divmod(factor, 1 << 32)
    least = body.binary("mul", lower(x), x.like(factor_low))
    middle = multiply_add(upper(x), factor_low, upper(least))
    carry = multiply_add(lower(x), factor_high, lower(middle))
    return body.binary("add", multiply_add(upper(x), factor_high, upper(middle)), upper(carry))


def _out_of_line(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    """Calls a function that takes the lanes one by one, which all such divisions share."""
    name = f"{op.name}.{op.value.scalar}.{x.lanes}"
    if name not in body.module.globals:
        left, right = x._replace(text="%x"), y._replace(text="%y")
        inner = Body(body.module, f"define internal {x.type} @{name}({left}, {right}) noinline")
        inner.do(f"ret {emit_binary(inner, op.name, op, left, right)}")
        body.module.globals[name] = str(inner)
    return body.call(x.element, name, x, y, lanes=x.lanes)


def _result(body: Body, op: Op, x: Operand, y: Operand, quotient: Operand) -> Operand:
    if op.name in _QUOTIENTS:
        return quotient
    return body.binary("sub", x, body.binary("mul", quotient, y))
