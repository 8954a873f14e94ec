"""The Python array API standard over `gk.DeviceArray`, with NumPy's usual spellings too.

Results stay on the device. Each function is a few lines over views, fused operations and the
primitives in `gpukern.algorithms`.

>>> import gpukern.numpy as xp
>>> x = xp.asarray([3.0, -1.0, 2.0])
>>> print(xp.cumsum(xp.sort(x[x > 0])))
[2. 5.]
"""

# ruff: noqa: I001, RUF022 - several names to a line keep these lists short.

from typing import TYPE_CHECKING

from numpy import (
    bool, bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, intp, float16, float32,
    float64, complex64, complex128, dtype, generic, number, integer, signedinteger,
    unsignedinteger, inexact, floating, complexfloating, e, inf, nan, newaxis, pi,
    broadcast_shapes, issubdtype, promote_types, iscomplexobj, ndim, shape, size,
)  # fmt: skip

from gpukern.arrays import DeviceArray
from gpukern.numpy import linalg
from gpukern.numpy.conversion import (
    asarray, array, ascontiguousarray, copy, from_dlpack, asnumpy,
)  # fmt: skip
from gpukern.numpy.creation import (
    empty, zeros, ones, full, empty_like, zeros_like, ones_like, full_like, arange, linspace, eye,
    identity, diag, fill_diagonal, tril, triu, meshgrid,
)  # fmt: skip
from gpukern.numpy.cumulative import cumsum, cumprod, cumulative_sum, cumulative_prod, diff
from gpukern.numpy.data_types import astype, can_cast, finfo, iinfo, isdtype, result_type
from gpukern.numpy.distributions import bincount, histogram, quantile, percentile, median
from gpukern.numpy.einstein import einsum
from gpukern.numpy.elementwise import (
    add, subtract, multiply, divide, true_divide, floor_divide, remainder, mod, fmod, pow, power,
    maximum, minimum, fmax, fmin, gcd, lcm, negative, positive, abs, absolute, fabs, sign, conj,
    conjugate, reciprocal, square, sqrt, cbrt, hypot, exp, exp2, expm1, log, log2, log10, log1p,
    logaddexp, sin, cos, tan, asin, arcsin, acos, arccos, atan, arctan, atan2, arctan2, sinh,
    cosh, tanh, asinh, arcsinh, acosh, arccosh, atanh, arctanh, deg2rad, radians, rad2deg,
    degrees, floor, ceil, trunc, rint, signbit, copysign, nextafter, ldexp, heaviside, isfinite,
    isinf, isnan, equal, not_equal, less, less_equal, greater, greater_equal, logical_and,
    logical_or, logical_xor, logical_not, bitwise_and, bitwise_or, bitwise_xor, bitwise_invert,
    bitwise_not, invert, bitwise_left_shift, left_shift, bitwise_right_shift, right_shift,
    bitwise_count,
)  # fmt: skip
from gpukern.numpy.indexing import (
    take, take_along_axis, put_along_axis, copyto, nonzero, flatnonzero, argwhere, where,
    unravel_index, ravel_multi_index,
)  # fmt: skip
from gpukern.numpy.inspection import __array_namespace_info__
from gpukern.numpy.joining import (
    concat, stack, hstack, vstack, column_stack, append, repeat, tile, roll, pad,
)  # fmt: skip
from gpukern.numpy.pointwise import (
    real, imag, angle, clip, round, nan_to_num, isclose, allclose, array_equal,
)  # fmt: skip
from gpukern.numpy.products import (
    matmul, dot, vdot, vecdot, inner, outer, tensordot, cross, trace,
)  # fmt: skip
from gpukern.numpy.reductions import (
    sum, prod, mean, var, std, max, min, all, any, argmax, argmin, count_nonzero, ptp, average,
    nansum, nanmean, nanvar, nanstd, nanmax, nanmin,
)  # fmt: skip
from gpukern.numpy.sorting import (
    sort, argsort, lexsort, searchsorted, unique, unique_values, unique_counts, unique_inverse,
    unique_all, isin, partition, argpartition, digitize,
)  # fmt: skip
from gpukern.numpy.views import (
    broadcast_to, broadcast_arrays, expand_dims, squeeze, flip, fliplr, flipud, moveaxis,
    permute_dims, swapaxes, matrix_transpose, diagonal, reshape, ravel, atleast_1d, atleast_2d,
    unstack, array_split, split,
)  # fmt: skip

__array_api_version__ = "2024.12"

amax = max
amin = min
around = round
concatenate = concat
transpose = permute_dims
ndarray = DeviceArray

__all__ = [
    "__array_namespace_info__", "abs", "absolute", "acos", "acosh", "add", "all", "allclose",
    "amax", "amin", "angle", "any", "append", "arange", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "argmax", "argmin", "argpartition", "argsort", "argwhere",
    "around", "array", "array_equal", "array_split", "asarray", "ascontiguousarray", "asin",
    "asinh", "asnumpy", "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "average",
    "bfloat16", "bincount", "bitwise_and", "bitwise_count", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "bool", "bool_", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "can_cast", "cbrt",
    "ceil", "clip", "column_stack", "complex128", "complex64", "complexfloating", "concat",
    "concatenate", "conj", "conjugate", "copy", "copysign", "copyto", "cos", "cosh",
    "count_nonzero", "cross", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "deg2rad",
    "degrees", "diag", "diagonal", "diff", "digitize", "divide", "dot", "dtype", "e", "einsum",
    "empty", "empty_like", "equal", "exp", "exp2", "expand_dims", "expm1", "eye", "fabs",
    "fill_diagonal", "finfo", "flatnonzero", "flip", "fliplr", "flipud", "float16", "float32",
    "float64", "floating", "floor", "floor_divide", "fmax", "fmin", "fmod", "from_dlpack", "full",
    "full_like", "gcd", "generic", "greater", "greater_equal", "heaviside", "histogram", "hstack",
    "hypot", "identity", "iinfo", "imag", "inexact", "inf", "inner", "int16", "int32", "int64",
    "int8", "integer", "intp", "invert", "isclose", "iscomplexobj", "isdtype", "isfinite", "isin",
    "isinf", "isnan", "issubdtype", "lcm", "ldexp", "left_shift", "less", "less_equal", "lexsort",
    "linalg", "linspace", "log", "log10", "log1p", "log2", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "matmul", "matrix_transpose", "max", "maximum",
    "mean", "median", "meshgrid", "min", "minimum", "mod", "moveaxis", "multiply", "nan",
    "nan_to_num", "nanmax", "nanmean", "nanmin", "nanstd", "nansum", "nanvar", "ndarray", "ndim",
    "negative", "newaxis", "nextafter", "nonzero", "not_equal", "number", "ones", "ones_like",
    "outer", "pad", "partition", "percentile", "permute_dims", "pi", "positive", "pow", "power",
    "prod", "promote_types", "ptp", "put_along_axis", "quantile", "rad2deg", "radians", "ravel",
    "ravel_multi_index", "real", "reciprocal", "remainder", "repeat", "reshape", "result_type",
    "right_shift", "rint", "roll", "round", "searchsorted", "shape", "sign", "signbit",
    "signedinteger", "sin", "sinh", "size", "sort", "split", "sqrt", "square", "squeeze", "stack",
    "std", "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot",
    "tile", "trace", "transpose", "tril", "triu", "true_divide", "trunc", "uint16", "uint32",
    "uint64", "uint8", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    "unravel_index", "unsignedinteger", "unstack", "var", "vdot", "vecdot", "vstack", "where",
    "zeros", "zeros_like",
]  # fmt: skip


def _look_further(name: str) -> object:
    """Gives `bfloat16`, which is slow to import, or names a way out for what only NumPy has."""
    import numpy as np

    if name == "bfloat16":
        import ml_dtypes

        return ml_dtypes.bfloat16
    message = f"module {__name__!r} has no attribute {name!r}"
    if name == "random":
        message += ". Draw with gk.random in a kernel, or pass NumPy's numbers to xp.asarray"
    elif name in np.__all__:
        message += f". Use np.{name} on x.numpy(), and xp.asarray for its result"
    raise AttributeError(message)


if TYPE_CHECKING:
    from ml_dtypes import bfloat16
else:  # A checker that saw this would take any name for one of ours.
    __getattr__ = _look_further
