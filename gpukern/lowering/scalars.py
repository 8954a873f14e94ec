"""Rules that lower scalar ops to portable LLVM. They take vectors as readily as scalars.

No rule traps or gives poison for any operand, unless the op is marked `NO_WRAP`.
"""

from __future__ import annotations

from collections.abc import Callable

from gpukern.ir import Arithmetic, Attribute, Constant, Op
from gpukern.ir.ops import combiner
from gpukern.lowering.model import register_type
from gpukern.lowering.text import Body, Operand
from gpukern.types import BFLOAT16, BOOL, Scalar

Rule = Callable[..., Operand | None]
"""Takes the body, the op and its lowered operands, and gives the result if the op has one."""

# `nnan` and `ninf` are left out of FAST: they make poison, which could defeat a bounds check.
_FLAGS: dict[Attribute, str] = {
    None: "",
    Arithmetic.CONTRACT: " contract",
    Arithmetic.FAST: " reassoc nsz arcp contract afn",
    Arithmetic.NO_WRAP: " nsw",
}


def _arithmetic(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    opcode = "f" + op.name if op.value.scalar.is_float else op.name
    return body.binary(opcode + _FLAGS[op.attribute], x, y)


def _negate(body: Body, op: Op, x: Operand) -> Operand:
    if op.value.scalar.is_float:
        return body.let(x.element, f"fneg {x}", x.lanes)
    return body.binary("sub", x.like(0), x)


def _absolute(body: Body, op: Op, x: Operand) -> Operand:
    match op.value.scalar.kind:
        case "f":
            return body.intrinsic("fabs", x)
        case "i":
            return body.select(body.compare("slt", x, x.like(0)), _negate(body, op, x), x)
    return x


def _divide_unsigned(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    opcode = "udiv" if op.name in ("udiv", "floordiv") else "urem"
    if isinstance(divisor := op.operands[1], Constant) and divisor.value:
        return body.binary(opcode, x, y)
    y = body.freeze(y)
    is_zero = body.compare("eq", y, y.like(0))
    result = body.binary(opcode, x, body.select(is_zero, y.like(1), y))
    return body.select(is_zero, x.like(0), result) if op.name == "floordiv" else result


def _divide_flooring(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    if op.value.scalar.kind == "u":
        return _divide_unsigned(body, op, x, y)
    divisor = op.operands[1].value if isinstance(op.operands[1], Constant) else 0
    if divisor > 0 and divisor.bit_count() == 1:
        if op.name == "mod":
            return body.binary("and", x, x.like(divisor - 1))
        return body.binary("ashr", x, x.like(divisor.bit_length() - 1))
    if divisor in (0, -1):
        # Hardware traps on both of these divisors; x * y over one is the answer for both.
        y = body.freeze(y)
        is_special = body.compare("ule", body.binary("add", y, y.like(1)), y.like(1))
        x = body.select(is_special, body.binary("mul", x, y), x)
        y = body.select(is_special, y.like(1), y)
    quotient = body.binary("sdiv", x, y)
    remainder = body.binary("sub", x, body.binary("mul", quotient, y))
    signs_differ = body.compare("slt", body.binary("xor", remainder, y), x.like(0))
    rounded_up = body.binary("and", signs_differ, body.compare("ne", remainder, x.like(0)))
    if op.name == "mod":
        return body.select(rounded_up, body.binary("add", remainder, y), remainder)
    return body.select(rounded_up, body.binary("sub", quotient, x.like(1)), quotient)


def _predicate(name: str, scalar: Scalar) -> str:
    if scalar.is_float:
        return "une" if name == "ne" else "o" + name
    if name in ("eq", "ne"):
        return name
    return ("s" if scalar.kind == "i" else "u") + name


def _compare(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    return body.compare(_predicate(op.name, op.operands[0].scalar), x, y)


def extreme(body: Body, scalar: Scalar, least: bool, x: Operand, y: Operand) -> Operand:
    """NumPy's `minimum` or `maximum`. Not every back end keeps the NaN of `llvm.minimum`."""
    keep = body.compare(_predicate("lt" if least else "gt", scalar), x, y)
    if scalar.is_float:
        keep = body.binary("or", keep, body.compare("uno", x, x))
    return body.select(keep, x, y)


def _shift(body: Body, op: Op, x: Operand, count: Operand) -> Operand:
    scalar = op.value.scalar
    opcode = "shl" if op.name == "shl" else "ashr" if scalar.kind == "i" else "lshr"
    if isinstance(known := op.operands[1], Constant) and 0 <= known.value < scalar.bits:
        return body.binary(opcode, x, count)
    in_range = body.compare("ult", count, count.like(scalar.bits))
    shifted = body.binary(opcode, x, body.select(in_range, count, count.like(scalar.bits - 1)))
    return shifted if opcode == "ashr" else body.select(in_range, shifted, x.like(0))


def _reverse_bits(body: Body, op: Op, x: Operand) -> Operand:
    bits = op.value.scalar.bits
    for width in (1 << power for power in range(bits.bit_length() - 1)):
        lower = x.like(((1 << bits) - 1) // ((1 << width) + 1))
        up = body.binary("shl", body.binary("and", x, lower), x.like(width))
        down = body.binary("and", body.binary("lshr", x, x.like(width)), lower)
        x = body.binary("or", up, down)
    return x


def _multiply_high(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    scalar = op.value.scalar
    wide_x, wide_y = (body.resize(z, f"i{2 * scalar.bits}", scalar.kind == "i") for z in (x, y))
    product = body.binary("mul", wide_x, wide_y)
    return body.resize(body.binary("lshr", product, product.like(scalar.bits)), x.element)


def _saturate(body: Body, x: Operand, to: Scalar) -> Operand:
    least, greatest = to.limits
    above = body.compare("oge", x, x.like(float(greatest + 1)))
    inside = body.binary("and", body.compare("ogt", x, x.like(float(least))), _not(body, above))
    opcode = "fptosi" if to.kind == "i" else "fptoui"
    result = body.convert(opcode, body.select(inside, x, x.like(0.0)), register_type(to))
    if least:
        result = body.select(body.compare("ole", x, x.like(least)), result.like(least), result)
    return body.select(above, result.like(greatest), result)


def half_type(scalar: Scalar) -> str:
    return "bfloat" if scalar is BFLOAT16 else "half"


def cast(body: Body, op: Op, x: Operand) -> Operand:
    source, to = op.operands[0].scalar, op.value.scalar
    element = register_type(to)
    if source.is_half:
        return body.convert("fpext", body.convert("bitcast", x, half_type(source)), element)
    if to.is_half:
        return body.convert("bitcast", body.convert("fptrunc", x, half_type(to)), element)
    if to is BOOL:
        return body.compare(_predicate("ne", source), x, x.like(0))
    if source.is_float and to.is_float:
        return body.convert("fpext" if to.bits > source.bits else "fptrunc", x, element)
    if source.is_float:
        return _saturate(body, x, to)
    if to.is_float:
        return body.convert("sitofp" if source.kind == "i" else "uitofp", x, element)
    return body.resize(x, element, source.kind == "i")


def _not(body: Body, x: Operand) -> Operand:
    return body.binary("xor", x, x.like(-1))


def _logical(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    # As a select, so that `y` may be poison where `x` decides.
    if x.element == "i1" and op.name == "and":
        return body.select(x, y, x.like(False))
    if x.element == "i1" and op.name == "or":
        return body.select(x, x.like(True), y)
    return body.binary(op.name, x, y)


def intrinsic(name: str) -> Rule:
    """The rule for an op that is the overloaded intrinsic `llvm.<name>`."""
    return lambda body, op, *operands: body.intrinsic(name, *operands)


SCALAR_RULES: dict[str, Rule] = {
    **dict.fromkeys(["add", "sub", "mul", "div"], _arithmetic),
    **dict.fromkeys(["floordiv", "mod"], _divide_flooring),
    **dict.fromkeys(["udiv", "urem"], _divide_unsigned),
    **dict.fromkeys(["eq", "ne", "lt", "le"], _compare),
    **dict.fromkeys(["and", "or", "xor"], _logical),
    **dict.fromkeys(["shl", "shr"], _shift),
    **{name: intrinsic(name) for name in ("sqrt", "fma", "floor", "ceil", "trunc", "rint")},
    "neg": _negate,
    "abs": _absolute,
    "minimum": lambda body, op, x, y: extreme(body, op.value.scalar, True, x, y),
    "maximum": lambda body, op, x, y: extreme(body, op.value.scalar, False, x, y),
    "fmin": intrinsic("minnum"),
    "fmax": intrinsic("maxnum"),
    "copysign": intrinsic("copysign"),
    "rsqrt": lambda body, op, x: body.binary("fdiv", x.like(1.0), body.intrinsic("sqrt", x)),
    "not": lambda body, op, x: _not(body, x),
    "popc": intrinsic("ctpop"),
    "clz": lambda body, op, x: body.intrinsic("ctlz", x, Operand("i1", "false")),
    "brev": _reverse_bits,
    "mulhi": _multiply_high,
    "select": lambda body, op, *operands: body.select(*operands),
    "cast": cast,
    "bitcast": lambda body, op, x: body.convert("bitcast", x, register_type(op.value.scalar)),
    "widen": lambda body, op, x: body.convert("sext", x, "i64"),
}


def combine(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    """One step of a reduction or an atomic update: the binary op that its row names."""
    step = Op(combiner(op.name), (op.value, op.value), op.results, None, op.span)
    result = SCALAR_RULES[step.name](body, step, x, y)
    assert result is not None
    return result
