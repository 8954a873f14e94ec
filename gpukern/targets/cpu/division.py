"""Integer division of vectors, for which processors have no instruction."""

from __future__ import annotations

from gpukern.ir import Constant, Op
from gpukern.lowering.text import Body, Operand

DIVISIONS = frozenset({"floordiv", "mod", "udiv", "urem"})


def goes_through_floats(op: Op) -> bool:
    """LLVM multiplies for a constant divisor, but takes any other lane by lane."""
    return op.value.scalar.bits <= 32 and not isinstance(op.operands[1], Constant)


def divide(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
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
    quotient = body.resize(quotient, x.element)
    if op.name in ("floordiv", "udiv"):
        return quotient
    return body.binary("sub", x, body.binary("mul", quotient, y))
