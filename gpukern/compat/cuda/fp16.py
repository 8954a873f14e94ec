"""Functions of float16. Each converts its arguments to that type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern import language as gk
from gpukern.compat.cuda.typed import typed

_UNARY: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in ["sin", "cos", "tanh", "log", "log2", "log10", "exp", "exp2", "sqrt"]
    },
    **{name: getattr(np, name) for name in ["floor", "ceil", "rint", "trunc", "abs"]},
    "neg": np.negative,
    "rcp": np.reciprocal,
    "rsqrt": gk.rsqrt,
    "exp10": gk.func(lambda x: np.float32(10) ** np.float32(x)),
    "tanh_approx": np.tanh,
}
_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.fmax,
    "min": np.fmin,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
}
_HALF = np.float16

globals().update(
    {f"h{name}": typed(each, _HALF, _HALF) for name, each in _UNARY.items()}
    | {f"h{name}": typed(each, _HALF, _HALF, _HALF) for name, each in _BINARY.items()}
    | {f"h{name}": typed(each, np.bool_, _HALF, _HALF) for name, each in _COMPARISONS.items()},
    hfma=typed(gk.fma, _HALF, _HALF, _HALF, _HALF),
)
