"""The rounded maths functions: where to try each, its exact value, and errors in ulp."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    """What a kernel calls."""
    exact: Callable
    ranges: tuple
    """Intervals to sample densely; for two operands, pairs of intervals."""
    bound: int = 4
    absolute_below: float = 0.0
    """A smaller result is measured in the ulp of this number."""

    @property
    def arity(self):
        return np.ndim(self.ranges) - 1


def real_cbrt(x):
    return mp.sign(x) * mp.cbrt(abs(x))


def log_sum(base):
    return lambda x, y: max(x, y) + mp.log1p(base ** -min(abs(x - y), 2000)) / mp.log(base)


EXPONENTS = ((-1, 1), (-20, 20), (-105, 90), (-750, 712))
LOGARITHMS = ((0.5, 2), (0.99, 1.01), (0, 100))
ANGLES = ((-4, 4), (-100, 100), (-3e5, 3e5), (1e11, 3e12))
UNIT = ((-1, 1), (0.45, 0.55), (0.99, 1))
HYPERBOLIC = ((-1, 1), (-0.3, 0.3), (-25, 25), (75, 90), (700, 711))
GAMMAS = ((0, 4), (-5, 0), (-45, 45), (-185, 175))
PLANE = (((-2, 2), (-2, 2)), ((-50, 50), (-50, 50)))
POWERS = (
    ((0, 10), (-10, 10)),
    ((0.7, 1.42), (-260, 260)),
    ((0.7, 1.42), (-2100, 2100)),
    ((0.999, 1.001), (-1e5, 1e5)),
)

CASES = (
    Case("exp", np.exp, mp.exp, EXPONENTS),
    Case("exp2", np.exp2, lambda x: 2**x, ((-1, 1), (-152, 129), (-1077, 1025))),
    Case("expm1", np.expm1, mp.expm1, EXPONENTS),
    Case("log", np.log, mp.log, LOGARITHMS),
    Case("log2", np.log2, lambda x: mp.log(x, 2), LOGARITHMS),
    Case("log10", np.log10, mp.log10, LOGARITHMS),
    Case("log1p", np.log1p, mp.log1p, ((-1, 1), (-1e-7, 1e-7), (-1e-15, 1e-15), (0, 100))),
    Case("sin", np.sin, mp.sin, ANGLES),
    Case("cos", np.cos, mp.cos, ANGLES),
    Case("tan", np.tan, mp.tan, ANGLES),
    Case("asin", np.arcsin, mp.asin, UNIT),
    Case("acos", np.arccos, mp.acos, UNIT),
    Case("atan", np.arctan, mp.atan, ((-2, 2), (-50, 50))),
    Case("sinh", np.sinh, mp.sinh, HYPERBOLIC),
    Case("cosh", np.cosh, mp.cosh, HYPERBOLIC),
    Case("tanh", np.tanh, mp.tanh, HYPERBOLIC[:3]),
    Case("asinh", np.arcsinh, mp.asinh, HYPERBOLIC[:3]),
    Case("acosh", np.arccosh, mp.acosh, ((1, 1.01), (1, 3), (1, 100))),
    Case("atanh", np.arctanh, mp.atanh, (*UNIT, (-0.2, 0.2))),
    Case("cbrt", np.cbrt, real_cbrt, ((-10, 10),)),
    Case("erf", math.erf, mp.erf, ((-1, 1), (-6.5, 6.5)), 16),
    Case("erfc", math.erfc, mp.erfc, ((-6, 2), (0, 11), (10, 28)), 16),
    Case("gamma", math.gamma, mp.gamma, GAMMAS, 16),
    Case("lgamma", math.lgamma, lambda x: mp.loggamma(x).real, GAMMAS, absolute_below=1),
    Case("atan2", np.arctan2, mp.atan2, PLANE),
    Case("hypot", np.hypot, mp.hypot, PLANE),
    Case("pow", lambda x, y: x**y, mp.power, POWERS, 16),
    Case("logaddexp", np.logaddexp, log_sum(mp.e), PLANE, absolute_below=1),
    Case("logaddexp2", np.logaddexp2, log_sum(2), PLANE, absolute_below=1),
)


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, info.max, np.inf]
    return np.array([*sizes, *(-np.array(sizes, dtype)), np.nan], dtype)


def hard_values(dtype):
    """Neighbours of the points where formulas change, and the floats nearest a multiple of pi/2."""
    points = np.array([0.5, 1, 1.25, 1.5, 2, 2.5, 24, 80, np.pi / 2, np.pi, 2**17, 2**40], dtype)
    around = [np.nextafter(points, dtype(0)), points, np.nextafter(points, dtype(np.inf))]
    worst = 16367173 * 2.0**72 if dtype == np.float32 else 6381956970095103 * 2.0**797
    values = np.concatenate([*around, np.array([worst, 252.89821, 45.553093477052], dtype)])
    return np.concatenate([values, -values])


def any_floats(random, dtype, count):
    """Finite floats with every exponent equally likely."""
    values = np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isfinite(values), values, dtype(1))


def operands(case, dtype, count):
    """One row for each operand: the special values, then `count` samples of each range."""
    random = np.random.default_rng(7)
    specials = itertools.product(special_values(dtype), repeat=case.arity)
    parts = [np.transpose(list(specials))]
    if case.arity == 1:
        parts.append([hard_values(dtype)])
    parts.append([any_floats(random, dtype, count) for _ in range(case.arity)])
    for limits in np.reshape(case.ranges, (-1, case.arity, 2)):
        parts.append([random.uniform(low, high, count) for low, high in limits])
    return np.concatenate(parts, axis=1).astype(dtype)


def host_value(case, *values):
    """The float64 result, with C's answers where `math` raises."""
    try:
        return float(case.function(*map(np.float64, values)))
    except (OverflowError, ValueError) as error:
        (x,) = values
        if case.name == "lgamma":
            return math.inf
        return math.copysign(math.inf, x) if x == 0 or type(error) is OverflowError else math.nan


@dataclass(frozen=True)
class Reference:
    """The exact results, as the nearest floats and how many ulp beyond those they lie."""

    operands: np.ndarray
    nearest: np.ndarray
    ulp: np.ndarray
    beyond: np.ndarray

    def errors(self, results):
        """Errors in ulp; infinite for a wrong NaN, infinity or sign of zero."""
        with np.errstate(all="ignore"):
            errors = abs((results.astype(float) - self.nearest) / self.ulp - self.beyond)
        errors[np.isnan(errors)] = np.inf
        errors[np.isinf(results) & (results == self.nearest)] = 0
        zero = (self.nearest == 0) & (self.beyond == 0)
        errors[zero & ((results != 0) | (np.signbit(results) != np.signbit(self.nearest)))] = np.inf
        errors[np.isnan(results) & np.isnan(self.nearest)] = 0
        return errors

    def worst(self, results):
        """The largest error, and a description of where it is."""
        errors = self.errors(results)
        at = errors.argmax()
        where = ", ".join(map(str, self.operands[:, at]))
        return errors[at], f"({where}) gave {results[at]}, not {self.nearest[at]}"


@functools.cache
def reference(case, dtype, count):
    """mpmath's results, or the host's where an operand or the result is not an ordinary number."""
    info = np.finfo(dtype)
    columns = operands(case, dtype, count)
    rows = []
    with np.errstate(all="ignore"), mp.workprec(100):
        for values in columns.T.tolist():
            exact = host_value(case, *values)
            if all(0 < abs(value) < math.inf for value in (exact or case.absolute_below, *values)):
                exact = case.exact(*map(mp.mpf, values))
            nearest = float(dtype(float(exact)))
            size = max(abs(nearest), case.absolute_below, float(info.smallest_normal))
            ulp = math.ulp(size) * 2.0 ** (52 - info.nmant)
            rows.append((nearest, ulp, float((mp.mpf(exact) - nearest) / ulp)))
    return Reference(columns, *np.transpose(rows))


def evaluate(cases, dtype, count):
    """The results of cases of one arity on the current device, all from one kernel."""
    import gpukern as gk

    functions = tuple(case.function for case in cases)
    arity = cases[0].arity

    @gk.kernel
    def apply_all(x, out):
        i = gk.grid(1)
        for k, function in enumerate(functions):
            out[k, i] = function(x[k, 0, i]) if arity == 1 else function(x[k, 0, i], x[k, 1, i])

    columns = [reference(case, dtype, count).operands for case in cases]
    lengths = [rows.shape[1] for rows in columns]
    x = np.ones((len(cases), arity, max(lengths)), dtype)
    for k, rows in enumerate(columns):
        x[k, :, : lengths[k]] = rows
    out = np.zeros_like(x[:, 0])
    apply_all.forall(max(lengths))(x, out)
    return [row[:length] for row, length in zip(out, lengths, strict=True)]
