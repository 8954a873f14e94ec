"""Long chains of shared values. An optimiser that expands them as trees would never finish."""

import runpy

import numpy as np
import pytest

import gpukern as gk

RECURRENCES = {
    "sum": ("x, y = x + y, x", 60),
    "difference": ("x, y = x - y, x", 150),
    "remainder": ("x = x * 48271 % 2147483647", 24),
    "remainder by a variable": ("x = x * 48271 % (n + 2147483644)", 24),
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_recurrence_that_feeds_a_comparison(target, name, tmp_path):
    step, count = RECURRENCES[name]
    lines = ["def recur(i, n):", "x, y = i, 1", *[step] * count, "return x if x < 10**13 else y"]
    path = tmp_path / "recurrence.py"
    path.write_text("\n    ".join(lines))
    recur = runpy.run_path(str(path))["recur"]

    @gk.kernel
    def apply(out, n):
        i = gk.grid(1)
        out[i] = recur(i, n)

    out = np.zeros(64, np.int64)
    apply[2, 32](out, 3)
    assert out.tolist() == [recur(i, 3) for i in range(64)]
