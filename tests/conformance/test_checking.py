"""The suite's own checker notices each way in which a kernel can be wrong."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked

pytestmark = [pytest.mark.usefixtures("target"), pytest.mark.only_on("cpu")]


def negate(a):
    a[gk.grid(1)] = -a[gk.grid(1)]


def loses_the_sign_of_zero(a):
    a[gk.grid(1)] = 0 - a[gk.grid(1)]


def strays(a):
    negate(a)
    a[a.size] = 1


@pytest.mark.parametrize(
    ("wrong", "checks", "complaint"),
    [
        (loses_the_sign_of_zero, True, r"\[0\] is 0.0, not -0.0"),
        (strays, False, "stray write"),
        (strays, True, "raised IndexError.* where Python raised None"),
    ],
)
def test_a_wrong_kernel_is_caught(wrong, checks, complaint):
    subject = checked(negate)
    subject.kernel = gk.kernel(checks=checks)(wrong)
    with pytest.raises(AssertionError, match=complaint):
        subject[1, 4](np.arange(4.0))


def test_a_missing_error_is_caught():
    with pytest.raises(AssertionError, match="raised None where Python raised IndexError"):
        checked(strays, checks=False)[1, 4](np.arange(4.0))


def test_nan_equals_only_nan():
    assert_same([np.nan], [np.nan])
    for tolerance in (0, 0.1):
        with pytest.raises(AssertionError, match="1 of 1 differ"):
            assert_same([np.nan], [1.0], tolerance)
