"""Launches one kernel and its reverse, with no tape."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.gradients.calls import flow
from gpukern.gradients.plans import plan_for
from gpukern.gradients.pullback import launch_for_pullback
from tests.gradients.pushing import kernel_call

# The sanitizer also finds races, and compiles nothing. A few tests run on every target.
interpreted = pytest.mark.only_on("sanitizer")
compiled_too = pytest.mark.only_on("sanitizer", "cpu")


class Pulled:
    """A launch that differentiates the arguments at some positions, and writes the last."""

    def __init__(self, function, configuration, arguments, positions):
        self.given = [gk.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments]
        self.arguments, self.positions = arguments, positions
        kernel = function if isinstance(function, gk.Kernel) else gk.kernel(function)
        call = kernel_call(kernel, configuration, *self.given)
        self.active = flow(call, frozenset(positions)).active
        self.plan = plan_for(call, self.active)
        self.values = {at: self.given[at].copy()._view for at in self.plan.needs}
        self.pullback = launch_for_pullback(call, self.active)
        self.output = np.asarray(self.given[-1])

    def gradients(self, cotangent):
        shadows = {at: np.zeros_like(self.arguments[at]) for at in self.active}
        shadows[len(self.given) - 1][...] = cotangent
        shadows = {at: gk.to_device(each) for at, each in shadows.items()}
        self.pullback.run({at: each._view for at, each in shadows.items()}, self.values)
        return [np.asarray(shadows[at]) for at in self.positions]


def pull(function, configuration, arguments, positions=(0,), cotangent=1):
    return Pulled(function, configuration, arguments, positions).gradients(cotangent)


def check(function, configuration, reference, *inputs, fixed=()):
    """Compares `function(*inputs, *fixed, out)` with central differences of a NumPy reference."""
    expected = np.asarray(reference(*inputs))
    weights = np.random.default_rng(1).uniform(0.5, 1.5, expected.shape)
    arguments = *inputs, *fixed, np.zeros_like(expected)
    pulled = Pulled(function, configuration, arguments, range(len(inputs)))
    np.testing.assert_allclose(pulled.output, expected, rtol=1e-9, atol=1e-12)
    for at, found in enumerate(pulled.gradients(weights)):
        slopes = np.zeros(np.shape(inputs[at]))
        for index in np.ndindex(slopes.shape):
            step = np.zeros_like(slopes)
            step[index] = 1e-6
            above, below = (
                reference(*inputs[:at], inputs[at] + each, *inputs[at + 1 :])
                for each in (step, -step)
            )
            slopes[index] = np.sum(weights * (np.asarray(above) - below)) / 2e-6
        np.testing.assert_allclose(found, slopes, rtol=1e-5, atol=1e-6)
    return pulled.plan


def numbers(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape)
