"""Derive the maths library's minimax polynomials and write `gpukern/library/polynomials.py`.

Run it as `python ci/fit_polynomials.py` after changing a row of `FITS`.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp
import numpy as np

Number: TypeAlias = Any
OUTPUT = Path(__file__).parent.parent / "gpukern" / "library" / "polynomials.py"
GRID_POINTS = 300
mp.mp.prec = 300


@dataclass(frozen=True)
class Fit:
    """A polynomial P that stands in for `target`; pairs are for float32 and float64.

    `weight` turns an error in P into the relative error of the function that is built on it.
    """

    name: str
    identity: str
    target: Callable[[Number], Number]
    weight: Callable[[Number], Number]
    start: float
    stops: tuple[float, float]
    terms: tuple[int, int]


def odd(
    name: str, function: Callable[[Number], Number], stop: float, terms: tuple[int, int]
) -> Fit:
    """Fit the tail of an odd function whose slope at zero is one."""
    return Fit(
        name,
        f"{name.lower()}(x) = x + x^3 P(x^2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        (stop**2, stop**2),
        terms,
    )


def scaled_erfc(v: Number) -> Number:
    """erfc(x) exp(x^2) / t^2, where t = 3 / (3 + x) = v + 1/2."""
    x = erfc_argument(v)
    return mp.erfc(x) * mp.exp(x * x) / (v + 0.5) ** 2


def erfc_argument(v: Number) -> Number:
    return 3 / (v + 0.5) - 3


FITS = (
    Fit(
        "EXP",
        "exp(x) = 1 + x + x^2 P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        -0.347,
        (0.347, 0.347),
        (5, 10),
    ),
    Fit(
        "EXP2",
        "2^x = 1 + x P(x)",
        lambda x: (2**x - 1) / x,
        lambda x: x / (2**x - 1),
        -0.5,
        (0.5, 0.5),
        (6, 11),
    ),
    Fit(
        "LOG",
        "log(1 + x) = x + x^2 P(x)",
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
        -0.2929,
        (0.4143, 0.4143),
        (8, 20),
    ),
    Fit(
        "LOG_RATIO",
        "log((1 + x) / (1 - x)) = 2 x + 2/3 x^3 + x^5 P(x^2)",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
        0,
        (0.02944, 0.02944),
        (3, 7),
    ),
    Fit(
        "CBRT",
        "cbrt(1 + x) = P(x), to half precision",
        lambda x: mp.cbrt(1 + x),
        lambda x: 1 / mp.cbrt(1 + x),
        -0.2929,
        (0.4143, 0.4143),
        (5, 10),
    ),
    odd("SIN", mp.sin, 0.79, (3, 6)),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 P(x^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        0,
        (0.6241, 0.6241),
        (4, 7),
    ),
    odd("ASIN", mp.asin, 0.5, (5, 12)),
    odd("ATAN", mp.atan, 1, (8, 20)),
    Fit(
        "SINC",
        "sin(pi x) / pi = x P(x^2)",
        lambda z: mp.sincpi(mp.sqrt(z)),
        lambda z: 1 / mp.sincpi(mp.sqrt(z)),
        0,
        (0.25, 0.25),
        (5, 9),
    ),
    Fit(
        "ERF",
        "erf(x) = 1 - 2^(x P(x))",
        lambda x: mp.log(mp.erfc(x), 2) / x,
        lambda x: x * mp.ln2 * mp.erfc(x) / mp.erf(x),
        0,
        (4, 6),
        (8, 21),
    ),
    Fit(
        "ERFC",
        "erfc(x) = exp(-x^2) t^2 (1 + x P(t - 1/2)), where t = 3 / (3 + x)",
        lambda v: (scaled_erfc(v) - 1) / erfc_argument(v),
        lambda v: erfc_argument(v) / scaled_erfc(v),
        0.5,
        (-0.273, -0.402),
        (8, 20),
    ),
    Fit(
        "LGAMMA",
        "lgamma(2 + x) = x P(x)",
        lambda x: mp.loggamma(2 + x) / x,
        lambda x: x / mp.loggamma(2 + x),
        -0.75,
        (0.5, 0.5),
        (11, 22),
    ),
    Fit(
        "STIRLING",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(x^-2) / x",
        lambda z: (
            (mp.loggamma(x := z**-0.5) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x
        ),
        mp.sqrt,
        0,
        (0.00174, 0.00174),
        (2, 4),
    ),
)


@dataclass(frozen=True)
class Sample:
    x: Number
    value: Number
    weight: Number


def errors_of(coefficients: Sequence[Number], samples: Sequence[Sample]) -> list[Number]:
    def at(x: Number) -> Number:  # mpmath's `polyval` takes other arguments in each version
        return functools.reduce(lambda total, each: each + x * total, reversed(coefficients))

    return [(at(s.x) - s.value) * s.weight for s in samples]


def alternating_peaks(errors: Sequence[Number], level: Number, count: int) -> list[int]:
    """Indices of `count` errors that reach `level`, alternate in sign and include the largest."""
    first, *others = (index for index, error in enumerate(errors) if abs(error) > 0.999 * level)
    peaks = [first]
    for index in others:
        if errors[index] * errors[peaks[-1]] < 0:
            peaks.append(index)
        elif abs(errors[index]) > abs(errors[peaks[-1]]):
            peaks[-1] = index
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(samples: Sequence[Sample], terms: int) -> list[Number]:
    """The best polynomial: exchange reference points until the errors at them are the largest."""
    peaks = [round((k + 0.25) / (terms + 1) * len(samples)) for k in range(terms + 1)]
    while True:
        reference = [samples[index] for index in peaks]
        rows = [
            [s.x**power for power in range(terms)] + [(-1) ** row / s.weight]
            for row, s in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [s.value for s in reference])
        errors = errors_of(coefficients, samples)
        if max(map(abs, errors)) < 1.01 * abs(level):
            return coefficients
        peaks = alternating_peaks(errors, abs(level), terms + 1)


def solve(fit: Fit, width: int) -> tuple[list[Number], Number]:
    """The coefficients for float32 (width 0) or float64, and their error once rounded."""
    float_type = (np.float32, np.float64)[width]
    span = mp.mpf(fit.stops[width]) - fit.start
    grid = (
        fit.start + span * mp.sinpi((k + 0.5) / GRID_POINTS / 2) ** 2 for k in range(GRID_POINTS)
    )
    samples = [Sample(x, fit.target(x), abs(fit.weight(x))) for x in grid]
    rounded = [float_type(coefficient) for coefficient in remez(samples, fit.terms[width])]
    return rounded, max(map(abs, errors_of([float(c) for c in rounded], samples)))


def render(fit: Fit) -> str:
    lines = [f"# {fit.identity}", f"{fit.name} = ("]
    for width in range(2):
        coefficients, error = solve(fit, width)
        lines.append(f"    (  # relative error 2^{float(mp.log(error, 2)):.1f}")
        lines += [f"        {float(str(coefficient))!r}," for coefficient in coefficients]
        lines.append("    ),")
    return "\n".join([*lines, ")", ""])


HEADER = '''"""Minimax coefficients, lowest power first, for float32 and for float64.

Written by `ci/fit_polynomials.py`; change that and run it again instead of editing this file.
"""
'''


def source() -> str:
    return "\n".join([HEADER, *map(render, FITS)])


if __name__ == "__main__":
    OUTPUT.write_text(source())
