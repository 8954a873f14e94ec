"""Compares both modes with central differences of the same function, run on NumPy's arrays."""

import numpy as np

import gpukern as gk
import gpukern.numpy as xp

STEP = 1e-6


def numeric_gradients(f, args):
    gradients = []
    for position, argument in enumerate(args):
        gradient = np.zeros(np.shape(argument))
        for index in np.ndindex(gradient.shape):
            for sign in 1, -1:
                moved = [np.array(each) for each in args]
                moved[position][index] += sign * STEP
                plain = (each if each.ndim else float(each) for each in moved)
                gradient[index] += sign * f(*plain) / (2 * STEP)
        gradients.append(gradient)
    return gradients


def assert_derivatives(f, args, expected, modes=("forward", "reverse")):
    """`expected` has the gradient by each argument. The arguments must not change."""
    before = [np.array(each) for each in args]
    if "reverse" in modes:
        for found, wanted in zip(gk.grad(f, range(len(args)))(*args), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)
    if "forward" in modes:
        random = np.random.default_rng(0)
        tangents = [random.normal(size=np.shape(each)) for each in args]
        wanted = sum(map(np.vdot, tangents, expected))
        np.testing.assert_allclose(gk.jvp(f, args, tangents)[1], wanted, rtol=1e-5, atol=1e-6)
    for argument, old in zip(args, before, strict=True):
        np.testing.assert_array_equal(argument, old)


def check(f, *args, **options):
    """For a function that takes the namespace first."""
    expected = numeric_gradients(lambda *given: f(np, *given), args)
    assert_derivatives(lambda *given: f(xp, *given), args, expected, **options)
