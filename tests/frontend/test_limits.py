"""Large kernels compile up to the stated limits, and are refused by name beyond them."""

import itertools
import linecache

import numpy as np
import pytest

import gpukern as gk
from gpukern.frontend import limits

NUMBERS = itertools.count()


def define(*lines):
    """The function `kernel` of a generated file."""
    name, namespace = f"<generated {next(NUMBERS)}>", {"gk": gk, "np": np}
    text = "\n".join(lines) + "\n"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), namespace)
    return namespace["kernel"]


def run(function, value=0, target="sanitizer"):
    a = np.array([value])
    gk.kernel(target=target)(function)[1, 1](a)
    return a[0]


def unrolled(count):
    return define(f"T = tuple(range({count}))", "def kernel(a):", " for x in T: a[0] += x")


def chain_of_calls(depth, calls=1):
    helpers = (f"def f{n}(x): return 1{f' + f{n + 1}(x)' * calls}" for n in range(1, depth))
    return define(*helpers, f"def f{depth}(x): return x", "def kernel(a): a[0] = f1(a[0])")


def nested_cases(count):
    """A chain whose tests assign is not flattened."""
    cases = (f" elif (y := x) == {n}: a[0] = {2 * n} // (y or 1) * x" for n in range(1, count))
    return define("def kernel(a):", " x = a[0]", " if x == 0: pass", *cases)


def test_unrolling():
    assert run(unrolled(limits.UNROLLED_ITEMS)) == sum(range(limits.UNROLLED_ITEMS))
    with pytest.raises(gk.CompileError, match=r"(?s)limit of 1024 for unrolling.*NumPy array"):
        run(unrolled(limits.UNROLLED_ITEMS + 1))


def test_depth_of_calls():
    assert run(chain_of_calls(limits.CALL_DEPTH), 5) == 5 + limits.CALL_DEPTH - 1
    with pytest.raises(gk.CompileError, match="calls are nested deeper than the limit of 32"):
        run(chain_of_calls(limits.CALL_DEPTH + 1))


def test_size_once_inlined():
    with pytest.raises(gk.CompileError, match="exceeds the limit of 200000 expressions"):
        run(chain_of_calls(30, calls=2))


@pytest.mark.parametrize("target", ["sanitizer", "cpu"])
def test_depth_of_branches(target):
    assert run(nested_cases(limits.NESTING - 1), 90, target) == 180
    with pytest.raises(gk.CompileError, match="nested deeper than the limit of 100"):
        run(nested_cases(limits.NESTING + 1))


def test_local_memory():
    line = f" t = gk.local.array({limits.LOCAL_BYTES // 16}, np.int64); t[-1] = 3; a[0] += t[-1]"
    assert run(define("def kernel(a):", line, line)) == 6
    with pytest.raises(gk.CompileError, match=r"local arrays take \d+ bytes, more than the limit"):
        run(define("def kernel(a):", line, line, line))


@pytest.mark.parametrize("expression", ["2 ** 10 ** 10", "1 << 10 ** 12", "pow(7, 10 ** 9)"])
def test_huge_integers(expression):
    with pytest.raises(gk.CompileError, match="more than the limit of 8192 bits"):
        run(define(f"def kernel(a): a[0] = {expression}"))


def test_a_long_row_of_early_returns():
    exits = (f" if x == {n}: return {3 * n}" for n in range(1500))
    kernel = define("def f(x):", *exits, " return -1", "def kernel(a): a[0] = f(a[0])")
    assert run(kernel, 1400) == 4200


def test_a_long_sum():
    assert run(define("def kernel(a):", " x = a[0]", " a[0] = x" + " + x" * 499), 2) == 1000
