"""Under `fastmath=True`, writes float32 maths in terms of a GPU's approximate instructions."""

from __future__ import annotations

import math

import numpy as np

from gpukern.ir import Arithmetic, Function, Op, Value, constant
from gpukern.ir.ops import APPROXIMABLE
from gpukern.passes.rewriter import Built, Rewriter, rewrite_ops
from gpukern.types import FLOAT32

_LEAST_NORMAL = constant(FLOAT32, np.finfo(np.float32).smallest_normal)


def approximate(function: Function) -> Function:
    return rewrite_ops(function, APPROXIMABLE, _approximate)


def _approximate(builder: Rewriter, op: Op, x: Value, *others: Value) -> Built:
    def fast(name: str, left: Value, right: Value) -> Value:
        return builder.op(name, left, right, attribute=Arithmetic.FAST)

    def scaled(value: Value, factor: float) -> Value:
        return fast("mul", value, constant(FLOAT32, factor))

    if op.attribute is not Arithmetic.FAST or x.type is not FLOAT32:
        return builder.copy(op, (x, *others))
    match op.name:
        case "exp":
            return builder.op("native_exp2", scaled(x, math.log2(math.e)))
        case "log":
            return scaled(builder.op("native_log2", x), math.log(2))
        case "log10":
            return scaled(builder.op("native_log2", x), math.log10(2))
        case "tan":
            return fast("div", builder.op("native_sin", x), builder.op("native_cos", x))
        case "pow":
            # Logarithms know nothing of a negative base, nor that `1 ** inf` and `inf ** 0` are 1.
            power = fast("mul", others[0], builder.op("native_log2", x))
            tests = builder.op("le", _LEAST_NORMAL, x), builder.op("eq", power, power)
            return builder.branch(
                builder.op("and", *tests),
                lambda: [builder.op("native_exp2", power)],
                lambda: [builder.op("pow", x, *others)],
            )
    return builder.op(f"native_{op.name}", x)
