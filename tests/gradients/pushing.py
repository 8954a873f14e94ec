"""Launches one kernel with tangents, with no tape."""

import numpy as np

import gpukern as gk
from gpukern.gradients.calls import KernelCall, flow
from gpukern.gradients.pushforward import launch_with_tangents
from gpukern.jit.geometry import read_configuration


def kernel_call(kernel, configuration, *arguments):
    """The `configuration` is a `forall`'s length, or else what `kernel[...]` takes."""
    is_length = isinstance(configuration, int)
    geometry = (configuration,) if is_length else read_configuration(configuration)[0]
    return KernelCall(
        kernel._versions, "auto", kernel._parameters.call(arguments, {}), geometry, None
    )


def push(function, configuration, arguments, tangents):
    """The last argument after the launch, and its tangent. `tangents` are by position."""
    given = [gk.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments]
    kernel = function if isinstance(function, gk.Kernel) else gk.kernel(function)
    call = kernel_call(kernel, configuration, *given)
    shadows = {
        at: gk.to_device(np.asarray(tangents.get(at, np.zeros_like(arguments[at]))))
        for at in flow(call, frozenset(tangents)).active
    }
    launch_with_tangents(call, {at: shadow._view for at, shadow in shadows.items()})
    last = shadows.get(len(given) - 1)
    return np.asarray(given[-1]), np.zeros_like(arguments[-1]) if last is None else np.asarray(last)


def slope(function, x, step=1e-4):
    """A central difference of the fourth order."""
    near, far = (function(x + h) - function(x - h) for h in (step, 2 * step))
    return (8 * near - far) / (12 * step)
