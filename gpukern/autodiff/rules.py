"""The derivative of each op on floats, for both modes.

`push` gives the tangents of an op's results, and `pull` what the adjoints of its results add to
those of its operands. `None` stands for zero. Zero times an infinite or undefined factor is zero,
so that an operand that was not chosen leaks no NaN. Memory, warps and blocks are left to each mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from gpukern.errors import InternalError
from gpukern.frontend import translate_library
from gpukern.ir import (
    Arithmetic,
    Builder,
    Constant,
    Derivative,
    Function,
    Op,
    Value,
    constant,
    tiles,
)
from gpukern.library import derivatives
from gpukern.passes.positions import rank_in_block
from gpukern.types import FLOAT32, INT32, Scalar, Tile

Seeds = Sequence[Value | None]
"""A tangent or an adjoint for each of some values."""

Scope = str | int
"""What is reduced: the threads of the "warp" or the "block", or a tile along this axis."""

_Factor = Value | float

CONSTANT = frozenset({"floor", "ceil", "trunc", "rint", "stop_gradient", "hold"})
"""The ops whose derivative is zero wherever they have one."""


class _Point:
    """An op where it is evaluated: `x`, `y` and `z` are its operands, and `r` is its result."""

    def __init__(self, builder: Builder, op: Op, operands: Sequence[Value], result: Value) -> None:
        self.builder = builder
        self.x, self.y, self.z = (*operands, result, result)[:3]
        self.r = result
        self.mode = op.attribute if isinstance(op.attribute, Arithmetic) else None

    def __call__(self, name: str, *operands: _Factor) -> Value:
        """Builds an op, which is as relaxed as the one being differentiated."""
        is_flagged = name in ("add", "sub", "mul", "div", "sqrt", "scale")
        is_approximate = name in ("sin", "cos", "log", "pow") and self.mode is Arithmetic.FAST
        values = (x if isinstance(x, Value) else constant(self.r.scalar, x) for x in operands)
        return self.builder.op(
            name, *values, attribute=self.mode if is_flagged or is_approximate else None
        )

    def inverse(self, value: Value) -> Value:
        return self("div", 1, value)

    def sign(self, value: Value) -> Value:
        negative = self("select", self("lt", value, 0), -1, 0)
        return self("select", self("lt", 0, value), 1, negative)

    def one_minus_square(self) -> Value:
        return self("mul", self("sub", 1, self.x), self("add", 1, self.x))

    def over_squares(self, value: Value) -> Value:
        """`value / (x² + y²)`, with no overflow in between."""
        inverse = self.inverse(self("hypot", self.x, self.y))
        return self("scale", self("scale", value, inverse), inverse)

    def bell(self, height: float) -> Value:
        return self("mul", height, self("exp", self("neg", self("mul", self.x, self.x))))

    def digamma(self) -> Value:
        function = translate_library(derivatives.digamma, (self.x.scalar,))
        return tiles.apply(self.builder, function, [self.x])[0]


def _sech_squared(f: _Point) -> Value:
    """`1 - tanh²` would lose every digit in the tails."""
    decay = f("exp", f("mul", -2, f("select", f("lt", f.x, 0), f("neg", f.x), f.x)))
    total = f("add", 1, decay)
    return f("div", f("mul", 4, decay), f("mul", total, total))


def _power_by_base(f: _Point) -> Value:
    if isinstance(f.y, Constant) and f.y.value == 2:
        return f("add", f.x, f.x)
    return f("scale", f.y, f("pow", f.x, f("sub", f.y, 1)))


_ERF_SLOPE = 2 / math.sqrt(math.pi)

PARTIALS: dict[str, tuple[Callable[[_Point], _Factor], ...]] = {
    "add": (lambda f: 1, lambda f: 1),
    "sub": (lambda f: 1, lambda f: -1),
    "neg": (lambda f: -1,),
    "mul": (lambda f: f.y, lambda f: f.x),
    "scale": (lambda f: f.y, lambda f: f.x),
    "fma": (lambda f: f.y, lambda f: f.x, lambda f: 1),
    "div": (lambda f: f.inverse(f.y), lambda f: f("neg", f("scale", f.r, f.inverse(f.y)))),
    "abs": (lambda f: f.sign(f.x),),
    "copysign": (lambda f: f("mul", f.sign(f.x), f.sign(f.r)), lambda f: 0),
    "sqrt": (lambda f: f("mul", 0.5, f.inverse(f.r)),),  # A quotient by the root shares that.
    "rsqrt": (lambda f: f("mul", -0.5, f("div", f.r, f.x)),),
    "cbrt": (lambda f: f("div", 1 / 3, f("mul", f.r, f.r)),),
    "exp": (lambda f: f.r,),
    "exp2": (lambda f: f("mul", math.log(2), f.r),),
    "expm1": (lambda f: f("exp", f.x),),
    "log": (lambda f: f.inverse(f.x),),
    "log2": (lambda f: f("div", 1 / math.log(2), f.x),),
    "log10": (lambda f: f("div", 1 / math.log(10), f.x),),
    "log1p": (lambda f: f.inverse(f("add", 1, f.x)),),
    "sin": (lambda f: f("cos", f.x),),
    "cos": (lambda f: f("neg", f("sin", f.x)),),
    "tan": (lambda f: f("add", 1, f("mul", f.r, f.r)),),
    "sinh": (lambda f: f("cosh", f.x),),
    "cosh": (lambda f: f("sinh", f.x),),
    "tanh": (_sech_squared,),
    "asin": (lambda f: f.inverse(f("sqrt", f.one_minus_square())),),
    "acos": (lambda f: f("div", -1, f("sqrt", f.one_minus_square())),),
    "atan": (lambda f: f.inverse(f("add", 1, f("mul", f.x, f.x))),),
    "asinh": (lambda f: f.inverse(f("hypot", f.x, 1)),),
    "acosh": (
        lambda f: f.inverse(f("mul", f("sqrt", f("sub", f.x, 1)), f("sqrt", f("add", f.x, 1)))),
    ),
    "atanh": (lambda f: f.inverse(f.one_minus_square()),),
    "erf": (lambda f: f.bell(_ERF_SLOPE),),
    "erfc": (lambda f: f.bell(-_ERF_SLOPE),),
    "gamma": (lambda f: f("mul", f.r, f.digamma()),),
    "lgamma": (lambda f: f.digamma(),),
    "atan2": (lambda f: f.over_squares(f.y), lambda f: f("neg", f.over_squares(f.x))),
    "hypot": (
        lambda f: f("div", f.x, f("select", f("eq", f.r, 0), 1, f.r)),
        lambda f: f("div", f.y, f("select", f("eq", f.r, 0), 1, f.r)),
    ),
    "pow": (_power_by_base, lambda f: f("scale", f.r, f("log", f.x))),
    "fmod": (lambda f: 1, lambda f: f("rint", f("div", f("sub", f.r, f.x), f.y))),
}
"""For each operand, the partial derivative."""

CHOICES: dict[str, Callable[[_Point], Value]] = {
    "select": lambda f: f.x,
    "minimum": lambda f: f("le", f.x, f.y),
    "maximum": lambda f: f("le", f.y, f.x),
    "fmin": lambda f: f("eq", f.r, f.x),
    "fmax": lambda f: f("eq", f.r, f.x),
}
"""The ops that give one of their last two operands, and whether that is the first. It wins ties."""

COPIES = frozenset({"cast", "variation", "attach"})
"""The ops that have the derivative of their last operand."""

DIFFERENTIABLE = frozenset({*PARTIALS, *CHOICES, *COPIES, "apply"})
"""The ops that `push` and `pull` take."""


def is_float(value: Value) -> bool:
    """Whether a value is a float, or a tile of them."""
    return isinstance(value.type, Scalar | Tile) and value.scalar.is_float


def zero(value: Value) -> Constant:
    """A number, which an op on tiles takes for each element."""
    return constant(value.scalar, 0)


def zeros(builder: Builder, value: Value) -> Value:
    return shaped_as(builder, zero(value), value)


def shaped_as(builder: Builder, derivative: Value, value: Value) -> Value:
    """A tile's derivative is a tile, even if it came from numbers alone."""
    return tiles.broadcast(builder, derivative, value.tile.shape) if value.is_tile else derivative


def plus(builder: Builder, left: Value | None, right: Value | None) -> Value | None:
    """The sum of two derivatives of one type, which may be a 16-bit float."""
    if left is None or right is None:
        return left or right
    if not left.scalar.is_half:
        return builder.op("add", left, right, attribute=Arithmetic.CONTRACT)
    total = builder.op("add", builder.cast(left, FLOAT32), builder.cast(right, FLOAT32))
    return builder.cast(total, left.scalar)


def times(builder: Builder, seed: Value, factor: _Factor, is_guarded: bool = True) -> Value | None:
    """A derivative times a partial one. Unless `is_guarded`, zero times infinity is NaN."""
    if not isinstance(factor, Value):
        factor = constant(seed.scalar, factor)
    for known, other in (factor, seed), (seed, factor):
        if isinstance(known, Constant) and math.isfinite(known.value):
            if known.value == 0:
                return None
            if abs(known.value) == 1:
                return other if known.value == 1 else builder.op("neg", other)
            is_guarded = False
    return builder.op("scale" if is_guarded else "mul", seed, factor, attribute=Arithmetic.CONTRACT)


def sources(op: Op) -> tuple[Value, ...]:
    """The operands whose derivatives reach the results of a differentiable op."""
    operands = op.operands[-1:] if op.name in COPIES else op.operands
    return tuple(filter(is_float, operands[:1] if op.name == "copysign" else operands))


def push(
    builder: Builder, op: Op, operands: Sequence[Value], results: Sequence[Value], tangents: Seeds
) -> Seeds:
    """The tangent of each result. `operands` and `results` stand for the op's own."""
    if op.name == "apply":
        return _push_through_call(builder, op, operands, results, tangents)
    point = _Point(builder, op, operands, results[0])
    if op.name in COPIES:
        return [tangents[-1] and builder.cast(tangents[-1], op.value.scalar)]
    if op.name in CHOICES:
        first, second = (each or zero(op.value) for each in tangents[-2:])
        return [builder.op("select", CHOICES[op.name](point), first, second)]
    pairs = zip(tangents, PARTIALS[op.name], strict=True)
    return [_total(builder, [seed and times(builder, seed, at(point)) for seed, at in pairs])]


def pull(
    builder: Builder,
    op: Op,
    operands: Sequence[Value],
    results: Sequence[Value],
    adjoints: Seeds,
    wanted: Sequence[bool],
    is_guarded: bool = True,
) -> Seeds:
    """What to add to the adjoint of each operand that is `wanted`, from those of the results.

    Only some `operands` and `results` are used, and the ops that are built show which.
    """
    shares: list[Value | None] = [None] * len(operands)
    if op.name == "apply":
        shares[:] = _reverse_rule(builder, op, operands, results, adjoints)
    elif (seed := adjoints[0]) is None:
        return shares
    elif op.name in COPIES:
        shares[-1] = builder.cast(seed, operands[-1].scalar)
    elif op.name in CHOICES:
        is_first = CHOICES[op.name](_Point(builder, op, operands, results[0]))
        shares[-2] = builder.op("select", is_first, seed, zero(seed)) if wanted[-2] else None
        shares[-1] = builder.op("select", is_first, zero(seed), seed) if wanted[-1] else None
    elif op.name == "div" and wanted[1]:  # The two shares have a factor in common.
        point = _Point(builder, op, operands, results[0])
        shares[0] = share = times(builder, seed, point.inverse(point.y), is_guarded)
        product = share and times(builder, share, point.r, is_guarded)
        shares[1] = product and builder.op("neg", product)
    else:
        point = _Point(builder, op, operands, results[0])
        for position, partial in enumerate(PARTIALS[op.name]):
            if wanted[position]:
                shares[position] = times(builder, seed, partial(point), is_guarded)
    return [share if is_wanted else None for share, is_wanted in zip(shares, wanted, strict=True)]


def across(builder: Builder, scope: Scope, kind: str, own: Value) -> Value:
    """The "sum", "prod", "min" or "max" of a scope, for each of its threads or elements."""
    if isinstance(scope, str):
        return builder.op(f"{scope}_{kind}", own)
    reduced = tiles.reduce(builder, f"tile_{kind}", own, [scope])
    return tiles.repeat(builder, reduced, own.tile.shape, scope)


def is_chosen(builder: Builder, scope: Scope, own: Value, extreme: Value) -> Value:
    """Whether this is the first thread or element of a scope that holds an extreme value."""
    if isinstance(scope, int):
        rank = tiles.positions(builder, own.tile.shape, [scope])
    else:
        rank = builder.op("lane") if scope == "warp" else rank_in_block(builder)
    rank = builder.cast(rank, INT32)
    holds_it = builder.op("or", builder.op("eq", own, extreme), builder.op("ne", own, own))
    candidate = builder.op("select", holds_it, rank, constant(INT32, INT32.limits[1]))
    return builder.op("eq", rank, across(builder, scope, "min", candidate))


def product_of_others(builder: Builder, scope: Scope, own: Value) -> Value:
    """The product of what the other threads or elements of a scope hold.

    The two smallest factors are kept out of the division, so that this and its own derivative are
    right where some are zero. With more zeros than that, both are zero.
    """
    one, smallest = constant(own.scalar, 1), []
    rest, size = own, builder.op("abs", builder.op("stop_gradient", own))
    for _ in range(2):
        is_it = is_chosen(builder, scope, size, across(builder, scope, "min", size))
        factor = across(builder, scope, "sum", builder.op("select", is_it, rest, zero(own)))
        smallest.append(builder.op("select", is_it, one, factor))
        rest = builder.op("select", is_it, one, rest)
        size = builder.op("select", is_it, constant(own.scalar, math.inf), size)
    divisor = builder.op("select", builder.op("eq", rest, zero(own)), one, rest)
    others = builder.op("div", across(builder, scope, "prod", rest), divisor)
    return builder.op("mul", builder.op("mul", *smallest), others)


def takes_first(builder: Builder, choice: Op) -> Value:
    """Whether one of the `CHOICES` has given the first of its last two operands."""
    return CHOICES[choice.name](_Point(builder, choice, choice.operands, choice.value))


def replaces(builder: Builder, atomic: str, old: Value, new: Value) -> Value:
    """Whether an atomic minimum or maximum changes its element."""
    return builder.op("lt", *((new, old) if atomic == "atomic_min" else (old, new)))


def derivative_of(function: Function) -> Derivative | None:
    return function.derivative() if function.derivative else None


def _total(builder: Builder, terms: Seeds) -> Value | None:
    total = None
    for term in terms:
        total = plus(builder, total, term)
    return total


def _reverse_rule(
    builder: Builder, op: Op, operands: Sequence[Value], results: Sequence[Value], adjoints: Seeds
) -> Seeds:
    """`prepare` leaves an active `apply` only where the function has a rule for reverse mode."""
    rule = derivative_of(op.attribute_as(Function))
    if rule is None or rule.reverse is None:
        raise InternalError("an active call has not been expanded")
    given = *operands, *results, *_of_floats(results, adjoints)
    return _apply(builder, rule.reverse, given, operands)


def _of_floats(values: Sequence[Value], seeds: Seeds) -> list[Value]:
    return [seed or zero(x) for x, seed in zip(values, seeds, strict=True) if is_float(x)]


def _apply(builder: Builder, rule: Function, given: Sequence[Value], of: Sequence[Value]) -> Seeds:
    """What a rule yields, as a derivative for each of some values."""
    found = iter(tiles.apply(builder, rule, given))
    return [next(found) if is_float(each) else None for each in of]


def _push_through_call(
    builder: Builder, op: Op, operands: Sequence[Value], results: Sequence[Value], tangents: Seeds
) -> Seeds:
    """Without a forward rule, the reverse one gives a row of the Jacobian for each unit vector."""
    if (rule := derivative_of(op.attribute_as(Function))) and rule.forward:
        given = *operands, *results, *_of_floats(operands, tangents)
        return _apply(builder, rule.forward, given, results)

    def tangent_of(position: int) -> Value | None:
        type = results[position].scalar
        wide = FLOAT32 if type.is_half else type
        unit = [constant(type, 1) if at == position else None for at in range(len(results))]
        row = _reverse_rule(builder, op, operands, results, unit)
        terms = [
            times(builder, builder.cast(seed, wide), builder.cast(entry, wide))
            for seed, entry in zip(tangents, row, strict=True)
            if seed and entry
        ]
        total = _total(builder, terms)
        return total and builder.cast(total, type)

    return [tangent_of(at) if is_float(each) else None for at, each in enumerate(results)]
