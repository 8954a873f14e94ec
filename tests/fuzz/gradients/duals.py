"""Dual numbers, real or complex, and the functions of them that random programs call.

Nothing here comes from gpukern. A dual whose two parts are duals carries second derivatives.
"""

import cmath
import contextlib
import math
from dataclasses import dataclass

import numpy as np


class IllConditioned(Exception):
    """Rounding could change the answer by more than the comparison allows."""


@dataclass
class Limits:
    margin: float = 1e-7
    """How near a value may come to a kink or a jump."""
    largest: float = 1e4
    """The most that a product may be, in its value or in a derivative."""


_limits = Limits()


@contextlib.contextmanager
def within(limits):
    global _limits  # noqa: PLW0603
    before, _limits = _limits, limits
    try:
        yield
    finally:
        _limits = before


class Dual:
    __slots__ = ("tangent", "value")

    def __init__(self, value, tangent):
        self.value, self.tangent = value, tangent

    def __add__(self, other):
        if isinstance(other, np.ndarray):  # NumPy comes back with each element.
            return NotImplemented
        value, tangent = parts(other)
        return Dual(self.value + value, self.tangent + tangent)

    def __mul__(self, other):
        if isinstance(other, np.ndarray):
            return NotImplemented
        value, tangent = parts(other)
        product = Dual(self.value * value, self.tangent * value + self.value * tangent)
        if abs(plain(product.value)) + abs(plain(product.tangent)) > _limits.largest:
            raise IllConditioned("too large")
        return product

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self):
        return Dual(-self.value, -self.tangent)

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * (1 / other)

    def __rtruediv__(self, other):
        inverse = 1 / self.value
        return Dual(inverse, -self.tangent * inverse * inverse) * other

    def __pow__(self, other):
        if isinstance(other, int):
            return math.prod([self if other > 0 else 1 / self] * abs(other))
        return exp(other * log(self))

    def __rpow__(self, other):
        return exp(self * log(other))

    def __mod__(self, other):
        return self - floor(self / other) * other

    def __rmod__(self, other):
        return Dual(other, 0.0) % self

    @property
    def real(self):
        return Dual(self.value.real, self.tangent.real)

    @property
    def imag(self):
        return Dual(self.value.imag, self.tangent.imag)

    def conjugate(self):
        return Dual(self.value.conjugate(), self.tangent.conjugate())


def parts(x):
    return (x.value, x.tangent) if type(x) is Dual else (x, 0.0)


def plain(x):
    """The value, without any derivative."""
    while type(x) is Dual:
        x = x.value
    return x


def below(x, y):
    if abs(plain(x) - plain(y)) < _limits.margin:
        raise IllConditioned("near a jump")
    return plain(x) < plain(y)


def _alike(x, y):
    if type(x) is Dual or type(y) is Dual:
        return all(map(_alike, parts(x), parts(y)))
    return abs(x - y) < _limits.margin * 1e-3


def _is_less(x, y):
    """A tie is no kink if the derivatives tie too."""
    if abs(plain(x) - plain(y)) < _limits.margin and not _alike(x, y):
        raise IllConditioned("near a kink")
    return plain(x) < plain(y)


def minimum(x, y):
    return y if _is_less(y, x) else x


def maximum(x, y):
    return y if _is_less(x, y) else x


def absolute(x):
    if isinstance(plain(x), complex):
        return hypot(x.real, x.imag)
    return maximum(x, -x)


def floor(x):
    nearest = round(plain(x))
    return nearest - below(x, nearest)


def truncate(x):
    if not isinstance(plain(x), float):
        return int(x)
    return floor(x) + (plain(x) < 0)


def _function(name, slope):
    def apply(x):
        if type(x) is Dual:
            return Dual(apply(x.value), slope(x.value) * x.tangent)
        return getattr(cmath if isinstance(x, complex) else math, name)(x)

    return apply


exp = _function("exp", lambda x: exp(x))  # noqa: PLW0108
log = _function("log", lambda x: 1 / x)
sqrt = _function("sqrt", lambda x: 0.5 / sqrt(x))
sin = _function("sin", lambda x: cos(x))  # noqa: PLW0108
cos = _function("cos", lambda x: -sin(x))
tanh = _function("tanh", lambda x: 1 - tanh(x) ** 2)
atan = _function("atan", lambda x: 1 / (1 + x * x))
asin = _function("asin", lambda x: 1 / sqrt(1 - x * x))
erf = _function("erf", lambda x: 2 / math.sqrt(math.pi) * exp(-x * x))


def hypot(x, y):
    return sqrt(x * x + y * y)


def atan2(y, x):
    """For a positive `x`."""
    return atan(y / x)


FUNCTIONS = {
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "sin": sin,
    "cos": cos,
    "tanh": tanh,
    "atan": atan,
    "asin": asin,
    "erf": erf,
    "hypot": hypot,
    "atan2": atan2,
    "fabs": absolute,
    "floor": floor,
    # The rest are identities, which owe nothing to a table of derivatives.
    "tan": lambda x: sin(x) / cos(x),
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "acos": lambda x: math.pi / 2 - asin(x),
    "asinh": lambda x: log(x + sqrt(x * x + 1)),
    "acosh": lambda x: log(x + sqrt(x * x - 1)),
    "atanh": lambda x: log((1 + x) / (1 - x)) / 2,
    "erfc": lambda x: 1 - erf(x),
    "expm1": lambda x: exp(x) - 1,
    "exp2": lambda x: 2.0**x,
    "log1p": lambda x: log(1 + x),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "cbrt": lambda x: x ** (1 / 3),
    "logaddexp": lambda x, y: log(exp(x) + exp(y)),
    "copysign": lambda x, y: -absolute(x) if below(y, 0) else absolute(x),
    "fmod": lambda x, y: x - truncate(x / y) * y,
}
