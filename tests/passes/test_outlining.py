"""The code for a library function does not grow with the number of its uses."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.passes import outlining
from tests.frontend.test_limits import define


def sum_of(expression, uses):
    terms = (f" total += {expression.replace('K', str(k + 2))}" for k in range(uses))
    lines = "def kernel(a):", " i = gk.grid(1)", " x = total = a[i]", *terms, " a[i] = total"
    return gk.kernel(define("import math", *lines))


def compiled(expression, uses, target="cpu"):
    return sum_of(expression, uses).compile(np.zeros(64), target=target, grid=1, block=64)


@pytest.mark.parametrize("target", ["cpu", "ptx", "amdgpu"])
@pytest.mark.parametrize("expression", ["math.ldexp(x, i + K)", "gk.random.uniform(K, i)"])
def test_a_further_use_adds_a_few_instructions(monkeypatch, target, expression):
    monkeypatch.setattr(outlining, "_REPEATED_STATEMENTS", 0)
    few, more = (compiled(expression, uses, target).llvm.count("\n") for uses in (10, 60))
    assert 0 < more - few < 50 * 12


def test_hundreds_of_sines():
    code = compiled("math.sin(x * K)", 300)
    assert code.ir.count("= invoke[sin]") > 250
    assert code.llvm.count("\n") < 25 * 300  # an inlined sine takes over a hundred lines


@pytest.mark.parametrize("expression", ["math.sin(x * K)", "gk.random.uniform(K, i)"])
def test_a_few_uses_are_all_inlined(expression):
    assert compiled(expression, 4).ir.count("def ") == 1
