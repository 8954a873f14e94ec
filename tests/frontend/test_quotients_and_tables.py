"""What the front end leaves for the passes: cheap quotients, and tables that can be named."""

import numpy as np
import pytest

import gpukern as gk

WEIGHTS = np.array([0.1, 0.2])
SINGLES = np.zeros(64, np.float32)


def test_a_quotient_of_small_ints_has_no_long_division():
    @gk.kernel
    def of_indices(out, n):
        out[gk.grid(1)] = gk.grid(1) / len(out)

    @gk.kernel
    def of_any_ints(out, n):
        out[gk.grid(1)] = int(n[gk.grid(1)]) / len(out)

    def loops(kernel):
        listing = kernel.compile(np.zeros(64), np.ones(64, int), target="cpu", forall=64).ir
        return listing.count("loop with")

    assert (loops(of_indices), loops(of_any_ints)) == (0, 1)


@pytest.mark.parametrize("weight", [lambda i: WEIGHTS[i % 2], lambda i: WEIGHTS[1]])
def test_a_captured_float64_table_is_named(weight):
    @gk.kernel
    def scale(a):
        a[gk.grid(1)] *= weight(gk.grid(1))

    with pytest.warns(gk.PerformanceWarning, match="captured array 'WEIGHTS' is float64.*float32"):
        scale.compile(SINGLES, target="ptx", arch="sm_80")


@pytest.mark.filterwarnings("error")
def test_a_table_that_is_converted_at_once_is_harmless():
    @gk.kernel
    def scale(a):
        a[gk.grid(1)] *= np.float32(WEIGHTS[gk.grid(1) % 2])

    assert "mul.f32" in scale.compile(SINGLES, target="ptx", arch="sm_80").asm
