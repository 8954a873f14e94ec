"""The `@op` decorator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np

from gpukern.jax.tracing import Tracer
from gpukern.jit.objects import is_kernel
from gpukern.runtime import recording
from gpukern.runtime.views import Resident

_Parameters = ParamSpec("_Parameters")


def op(function: Callable[_Parameters, Any]) -> Callable[_Parameters, Any]:
    """Makes a JAX function of one that launches kernels, on its arguments and on arrays that it
    makes with `gk.empty`, `gk.zeros` or their `_like` forms. It returns those as JAX arrays.

    >>> import jax, gpukern as gk
    >>> @gk.kernel
    ... def power_kernel(x, n, out):
    ...     i = gk.grid(1)
    ...     out[i] = x[i] ** n
    >>> @gk.jax.op
    ... def power(x, n):
    ...     out = gk.empty_like(x)
    ...     power_kernel.forall(x.shape)(x, n, out)
    ...     return out
    >>> x = jax.numpy.arange(4.0)
    >>> jax.jit(power)(x, 2).tolist()
    [0.0, 1.0, 4.0, 9.0]
    >>> jax.grad(lambda x: power(x, 2).sum())(x).tolist()
    [0.0, 2.0, 4.0, 6.0]
    """
    if is_kernel(function) or not callable(function):
        raise TypeError(
            "@gk.jax.op needs a Python function that makes arrays, launches kernels and returns "
            f"the arrays, not {function!r}"
        )
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function, updated=())
    def operator(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
        if (outer := recording.tracing()) is None:
            recording.leave("a JAX operator", "Call the function that it decorates.", None)

        def given(leaf: Any) -> Any:
            if isinstance(leaf, Resident) and isinstance(outer, Tracer):
                return outer.value_of(leaf._view)
            is_numeric = type(leaf) is np.ndarray and leaf.dtype.names is None
            return jnp.asarray(leaf) if is_numeric else leaf

        def result(leaf: Any) -> Any:
            return tracer.result_of(leaf._view) if isinstance(leaf, Resident) else leaf

        positional, named = jax.tree.map(given, (args, kwargs))
        with Tracer(name) as tracer:
            return jax.tree.map(result, function(*positional, **named))

    return operator
