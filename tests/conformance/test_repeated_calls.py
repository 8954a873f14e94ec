"""Library functions that are called, as in a kernel with too many uses to inline them all."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.passes import outlining
from tests.conformance.checking import assert_same, checked
from tests.frontend.test_limits import define

pytestmark = pytest.mark.usefixtures("target", "no_budget")

USES = range(1, 6)
X = np.array([*np.linspace(0.1, 3, 37), 1e13, 1e300, 0.0])


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(outlining, "_REPEATED_STATEMENTS", 0)


def each_use(expression):
    """A store for each use, every other one under a branch that lanes disagree on."""
    return define(
        "import math",
        "def kernel(a, n, out):",
        " i = gk.grid(1)",
        " x = a[i]",
        *(
            f" {'if i % 3: ' if k % 2 else ''}out[i, {k - 1}] = {expression.replace('K', str(k))}"
            for k in USES
        ),
    )


@pytest.mark.parametrize(
    "expression",
    [
        "math.sin(x * K)",  # has a table, behind a branch
        "math.tan(n * K) + math.tan(x + K)",  # with operands that all threads share, and without
        "math.fmod(x, K + 0.3)",  # has loops
        "math.ldexp(x, i - K - 40) + math.gcd(i * 60, K)",
    ],
)
def test_results_are_pythons(expression):
    kernel = checked(each_use(expression), tolerance=1e-11)
    kernel.forall(X.size)(X, 7, np.zeros((X.size, len(USES))))


def test_a_call_gives_what_the_inlined_function_does():
    @gk.kernel
    def in_a_loop(out):
        i = gk.grid(1)
        for k in range(1, out.shape[1] + 1):
            if i % 3 or k % 2 == 0:
                out[i, k - 1] = gk.random.normal(k, i, np.float64)

    actual, expected = np.zeros((2, X.size, len(USES)))
    gk.kernel(each_use("gk.random.normal(K, i, np.float64)")).forall(X.size)(X, 0, actual)
    in_a_loop.forall(X.size)(expected)
    assert_same(actual, expected)
