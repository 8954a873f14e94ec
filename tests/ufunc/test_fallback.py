"""A ufunc that cannot be compiled is an error, or runs in Python."""

from fractions import Fraction

import numpy as np
import pytest

import gpukern as gk
from tests.ufunc.samples import MARKS, same

pytestmark = MARKS


def exact(x, y):
    if y < 0:
        raise KeyError(y)
    return float(Fraction(int(x), int(y))) if x else 0


def test_what_cannot_be_compiled_is_an_error_or_runs_in_python_with_one_warning():
    with pytest.raises(gk.CompileError, match="Fraction"):
        gk.vectorize(exact)([1], [2])
    f = gk.vectorize(exact, fallback="python")
    with pytest.warns(gk.FallbackWarning, match=r"(?s)exact runs in Python.*Fraction") as caught:
        first, second = f([[0], [1]], [2, 4]), f(np.float32([3]), 2)
    same(first, np.array([[0, 0], [0.5, 0.25]]))
    same(second, np.array([1.5]))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert f.reduce([12, 2, 3]) == 2
    assert f([1, 3], 2, out=np.ones(2), where=[False, True]).tolist() == [1, 1.5]
    same(f(["3"], 4), np.array([0.75]))
    same(f(gk.to_device([1]), 4).numpy(), np.array([0.25]))
    with pytest.raises(KeyError):
        f([1], [-1])


@pytest.mark.filterwarnings("ignore::gpukern.FallbackWarning")
def test_fallback_with_declared_types_several_outputs_and_cores():
    same(gk.vectorize("f4(i8, i8)", fallback="python")(exact)([1], 4), np.float32([0.25]))
    halves = gk.vectorize(lambda x: (len(str(x)), x / 2), fallback="python")
    assert [each.tolist() for each in halves([5, 50])] == [[1, 2], [2.5, 25]]

    @gk.guvectorize("(n),()->()", fallback="python")
    def ranked(x, rank, out):
        out[0] = sorted(x)[rank]

    same(ranked(np.float32([[3, 1, 2], [6, 5, 4]]), 1), np.float32([2, 5]))
