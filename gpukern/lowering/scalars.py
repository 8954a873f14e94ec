"""Rules that lower scalar ops to portable LLVM. They take vectors as readily as scalars.

No rule for a pure op traps or gives poison for any operand, unless the op is marked `NO_WRAP`.
"""

from __future__ import annotations

from collections.abc import Mapping

from gpukern.ir import Arithmetic, Attribute, Op, Region, Value
from gpukern.lowering.emitter import Rule, emit_region
from gpukern.lowering.expansions import EXPANSIONS, expand
from gpukern.lowering.model import register_type
from gpukern.lowering.text import Body, Operand
from gpukern.types import BFLOAT16, Scalar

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


def _by_sign(signed: str, unsigned: str) -> Rule:
    return lambda body, op, x, y: body.binary(
        signed if op.value.scalar.kind == "i" else unsigned, x, y
    )


def _compare(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    scalar = op.operands[0].scalar
    if scalar.is_float:
        return body.compare("une" if op.name == "ne" else "o" + op.name, x, y)
    if op.name in ("eq", "ne"):
        return body.compare(op.name, x, y)
    return body.compare(("s" if scalar.kind == "i" else "u") + op.name, x, y)


def _multiply_high(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    scalar = op.value.scalar
    wide_x, wide_y = (body.resize(z, f"i{2 * scalar.bits}", scalar.kind == "i") for z in (x, y))
    product = body.binary("mul", wide_x, wide_y)
    return body.resize(body.binary("lshr", product, product.like(scalar.bits)), x.element)


def half_type(scalar: Scalar) -> str:
    return "bfloat" if scalar is BFLOAT16 else "half"


def _convert(body: Body, op: Op, x: Operand) -> Operand:
    source, to = op.operands[0].scalar, op.value.scalar
    element = register_type(to)
    if source.is_half:
        return body.convert("fpext", body.convert("bitcast", x, half_type(source)), element)
    if to.is_half:
        return body.convert("bitcast", body.convert("fptrunc", x, half_type(to)), element)
    if source.is_float and to.is_float:
        return body.convert("fpext" if to.bits > source.bits else "fptrunc", x, element)
    if source.is_float:
        return body.convert("fptosi" if to.kind == "i" else "fptoui", x, element)
    if to.is_float:
        return body.convert("sitofp" if source.kind == "i" else "uitofp", x, element)
    return body.resize(x, element, source.kind == "i")


def _logical(body: Body, op: Op, x: Operand, y: Operand) -> Operand:
    # As a select, so that `y` may be poison where `x` decides.
    if x.element == "i1" and op.name == "and":
        return body.select(x, y, x.like(False))
    if x.element == "i1" and op.name == "or":
        return body.select(x, x.like(True), y)
    return body.binary(op.name, x, y)


def _intrinsic(name: str) -> Rule:
    """The rule for an op that is the overloaded intrinsic `llvm.<name>`."""
    return lambda body, op, *operands: body.intrinsic(name, *operands)


def _expanded(body: Body, op: Op, *operands: Operand) -> Operand:
    return emit_region(body, SCALAR_RULES, expand(op), op.operands, operands)[0]


SCALAR_RULES: dict[str, Rule] = {
    **dict.fromkeys(EXPANSIONS, _expanded),
    **dict.fromkeys(["add", "sub", "mul", "div"], _arithmetic),
    **dict.fromkeys(["eq", "ne", "lt", "le"], _compare),
    **dict.fromkeys(["and", "or", "xor"], _logical),
    **{name: _intrinsic(name) for name in ("sqrt", "fma", "floor", "ceil", "trunc", "rint")},
    "truncdiv": _by_sign("sdiv", "udiv"),
    "truncmod": _by_sign("srem", "urem"),
    "shift_left": lambda body, op, x, count: body.binary("shl", x, count),
    "shift_right": _by_sign("ashr", "lshr"),
    "neg": _negate,
    "fabs": _intrinsic("fabs"),
    "fmin": _intrinsic("minnum"),
    "fmax": _intrinsic("maxnum"),
    "copysign": _intrinsic("copysign"),
    "not": lambda body, op, x: body.binary("xor", x, x.like(-1)),
    "popc": _intrinsic("ctpop"),
    "clz": lambda body, op, x: body.intrinsic("ctlz", x, Operand("i1", "false")),
    "mulhi": _multiply_high,
    "select": lambda body, op, *operands: body.select(*operands),
    "convert": _convert,
    "bitcast": lambda body, op, x: body.convert("bitcast", x, register_type(op.value.scalar)),
    "freeze": lambda body, op, x: body.freeze(x),
}


def emit_binary(
    body: Body,
    name: str,
    like: Op,
    x: Operand,
    y: Operand,
    rules: Mapping[str, Rule] = SCALAR_RULES,
) -> Operand:
    """The op `name` on any two operands that have the type of `like`'s result."""
    op = Op(name, (Value(like.value.type), Value(like.value.type)), like.results, None, like.span)
    return emit_region(body, rules, Region((op,), op.results), op.operands, (x, y))[0]
