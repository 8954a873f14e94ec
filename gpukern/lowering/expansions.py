"""Python's and NumPy's scalar semantics, written once in terms of what hardware does.

An op is expanded as it is lowered, and no sooner, because analyses read `mod` or `minimum` more
easily than the steps that compute them. Every back end then needs only a rule for each primitive.
A primitive is undefined for some operands, so an expansion replaces those before they reach it.
"""

from __future__ import annotations

from collections.abc import Callable

from gpukern.ir import Builder, Constant, Op, Region, Value, constant
from gpukern.types import BOOL, UINT32, UNSIGNED, Scalar


def expand(op: Op) -> Region:
    """Straight-line code that reads the operands of an op in `EXPANSIONS` and yields its value."""
    build = Builder(op.span)
    return build.region(lambda: [EXPANSIONS[op.name](build, op, *op.operands)])


def _like(model: Value, number: float) -> Constant:
    return constant(model.scalar, number)


def _unsigned(build: Builder, x: Value) -> Value:
    return build.op("bitcast", x, type=UNSIGNED[x.scalar.bits])


def _absolute(build: Builder, op: Op, x: Value) -> Value:
    if x.scalar.is_float:
        return build.op("fabs", x)
    if x.scalar.kind == "u":
        return x
    return build.op("select", build.op("lt", x, _like(x, 0)), build.op("neg", x), x)


def _divide_unsigned(build: Builder, op: Op, x: Value, y: Value) -> Value:
    x, y = _unsigned(build, x), build.op("freeze", _unsigned(build, y))
    is_zero = build.op("eq", y, _like(y, 0))
    primitive = "truncdiv" if op.name in ("udiv", "floordiv") else "truncmod"
    result = build.op(primitive, x, build.op("select", is_zero, _like(y, 1), y))
    if op.name == "floordiv":
        result = build.op("select", is_zero, _like(x, 0), result)
    return build.op("bitcast", result, type=op.value.type)


def _divide_flooring(build: Builder, op: Op, x: Value, y: Value) -> Value:
    if x.scalar.kind == "u":
        return _divide_unsigned(build, op, x, y)
    divisor = y.value if isinstance(y, Constant) else 0
    if divisor > 0 and divisor.bit_count() == 1:
        if op.name == "mod":
            return build.op("and", x, _like(x, divisor - 1))
        return build.op("shift_right", x, _like(x, divisor.bit_length() - 1))
    zero, one = _like(x, 0), _like(x, 1)
    if divisor in (0, -1):
        # Hardware traps on both of these divisors; x * y over one is the answer for both.
        y = build.op("freeze", y)
        following = _unsigned(build, build.op("add", y, one))
        is_special = build.op("le", following, _like(following, 1))
        x = build.op("select", is_special, build.op("mul", x, y), x)
        y = build.op("select", is_special, one, y)
    quotient = build.op("truncdiv", x, y)
    remainder = build.op("sub", x, build.op("mul", quotient, y))
    signs_differ = build.op("lt", build.op("xor", remainder, y), zero)
    rounded_up = build.op("and", signs_differ, build.op("ne", remainder, zero))
    if op.name == "mod":
        return build.op("select", rounded_up, build.op("add", remainder, y), remainder)
    return build.op("select", rounded_up, build.op("sub", quotient, one), quotient)


def _extreme(build: Builder, op: Op, x: Value, y: Value) -> Value:
    """NumPy's `minimum` or `maximum`. Not every back end keeps the NaN of `llvm.minimum`."""
    keep = build.op("lt", x, y) if op.name == "minimum" else build.op("lt", y, x)
    if x.scalar.is_float:
        keep = build.op("or", keep, build.op("ne", x, x))
    return build.op("select", keep, x, y)


def _shift(build: Builder, op: Op, x: Value, count: Value) -> Value:
    """A count that is negative, or not less than the width, shifts every bit out."""
    bits = x.scalar.bits
    in_range = build.op("lt", _unsigned(build, count), constant(UNSIGNED[bits], bits))
    count = build.op("select", in_range, count, _like(count, bits - 1))
    shifted = build.op("shift_left" if op.name == "shl" else "shift_right", x, count)
    keeps_sign = op.name == "shr" and x.scalar.kind == "i"
    return shifted if keeps_sign else build.op("select", in_range, shifted, _like(x, 0))


def _reverse_bits(build: Builder, op: Op, x: Value) -> Value:
    """Swaps neighbouring bits, then neighbouring pairs, and so on up to the two halves."""
    x, bits = _unsigned(build, x), x.scalar.bits
    for width in (1 << power for power in range(bits.bit_length() - 1)):
        lower = _like(x, ((1 << bits) - 1) // ((1 << width) + 1))
        up = build.op("shift_left", build.op("and", x, lower), _like(x, width))
        down = build.op("and", build.op("shift_right", x, _like(x, width)), lower)
        x = build.op("or", up, down)
    return build.op("bitcast", x, type=op.value.type)


def _cast(build: Builder, op: Op, x: Value) -> Value:
    to = op.value.scalar
    if x.type is to:
        return x
    if to is BOOL:
        return build.op("ne", x, _like(x, 0))
    if x.scalar.is_float and to.is_integer:
        return _saturate(build, x, to)
    return build.op("convert", x, type=to)


def _saturate(build: Builder, x: Value, to: Scalar) -> Value:
    """The nearest limit for a float beyond the integer type's range, and zero for NaN."""
    least, greatest = to.limits
    above = build.op("le", _like(x, float(greatest + 1)), x)
    inside = build.op("and", build.op("lt", _like(x, float(least)), x), build.op("not", above))
    result = build.op("convert", build.op("select", inside, x, _like(x, 0)), type=to)
    if least:
        below = build.op("le", x, _like(x, float(least)))
        result = build.op("select", below, constant(to, least), result)
    return build.op("select", above, constant(to, greatest), result)


def _pack(build: Builder, op: Op, *items: Value) -> Value:
    word, *others = (_resized(build, _unsigned(build, each), UINT32) for each in items)
    for position, item in enumerate(others, 1):
        count = _like(item, position * items[0].scalar.bits)
        word = build.op("or", word, build.op("shift_left", item, count))
    return word


def _unpack(build: Builder, op: Op, word: Value) -> Value:
    to = op.value.scalar
    low = build.op("shift_right", word, _like(word, op.attribute_as(int) * to.bits))
    return build.op("bitcast", _resized(build, low, UNSIGNED[to.bits]), type=to)


def _resized(build: Builder, x: Value, to: Scalar) -> Value:
    return x if x.type is to else build.op("convert", x, type=to)


EXPANSIONS: dict[str, Callable[..., Value]] = {
    "abs": _absolute,
    "floordiv": _divide_flooring,
    "mod": _divide_flooring,
    "udiv": _divide_unsigned,
    "urem": _divide_unsigned,
    "minimum": _extreme,
    "maximum": _extreme,
    "shl": _shift,
    "shr": _shift,
    "brev": _reverse_bits,
    "cast": _cast,
    "widen": _cast,
    "pack": _pack,
    "unpack": _unpack,
    "rsqrt": lambda build, op, x: build.op("div", _like(x, 1), build.op("sqrt", x)),
}
"""Each takes a builder, the op and its operands. A back end may have a better rule of its own."""
