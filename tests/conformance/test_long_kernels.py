"""Kernels as programs print them: long sums, and long chains of cases."""

import numpy as np
import pytest

from tests.conformance.checking import checked
from tests.frontend.test_limits import define

pytestmark = pytest.mark.usefixtures("target")

CASES = range(1, 201)
BODIES = {
    "sum": [" return " + " + ".join(f"{n % 7}*x**{n % 3}*y" for n in range(1000))],
    "elif": [
        " if x < 0: x = 0.5",
        *(f" elif x == {n}: x += y * {n}" for n in CASES),
        " else: x = -y",
        " return x",
    ],
    "returns": [*(f" if x == {n}: return y + {n}" for n in CASES), " return -1"],
    "conditional": [" return " + "".join(f"y - {n} if x < {n} else " for n in CASES) + "0"],
    "and": [" return " + " and ".join(f"x != {2 * n}" for n in CASES)],
    "or": [" return " + " or ".join(f"x == {2 * n} and y" for n in CASES)],
    "exits": [
        " total = 0",
        " for k in range(x, x + 3):",
        "  if k == 0: continue",
        *(
            f"  elif k == {n}: {('total += k', 'break', 'continue', 'return y')[n % 4]}"
            for n in range(40)
        ),
        "  elif False: total = undefined",
        "  elif k < 100: total += 2",
        "  elif True: total += 3",
        "  else: total = undefined",
        "  total *= 2",
        " return total",
    ],
}


@pytest.mark.parametrize("name", BODIES)
def test_a_long_function(name):
    kernel = define(
        "def f(x, y):",
        *BODIES[name],
        "def kernel(x, y, out):",
        " i = gk.grid(1)",
        " out[i] = f(x[i], y[i])",
    )
    x = np.array([*range(-2, 42), 99, 100, 101, 199, 200, 201, 400])
    checked(kernel).forall(len(x))(x, x % 11, np.zeros(len(x)))
