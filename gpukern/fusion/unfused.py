"""Runs a call that no kernel covers, in NumPy or CuPy, on arrays that may be on a device."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gpukern.arrays.memory import as_cupy, from_cupy
from gpukern.arrays.nesting import leaves, mapped
from gpukern.arrays.through_host import call_on_host
from gpukern.fusion.elementwise import is_compiled
from gpukern.fusion.trace import Trace
from gpukern.runtime.views import Resident

_IN_CUPY = frozenset({"matmul", "dot", "einsum", "tensordot", "sort", "argsort", "cumsum"})
READ_ONLY = _IN_CUPY | {"argmax", "argmin", "concatenate", "stack", "getitem", "reshape", "outer"}
"""Functions that write to no operand, as long as they are not given `out`."""


def call(name: str, function: Callable[..., Any], args: Any, kwargs: Any, trace: Trace) -> Any:
    """Arrays in the result are on the trace's `home`, and are views where NumPy's are."""
    home = trace.home
    if home is None or is_compiled(getattr(function, "__self__", function)):
        return function(*args, **kwargs)
    arrays = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, np.ndarray | Resident)]
    if (
        home.ordinal >= 0
        and name in _IN_CUPY
        and "out" not in kwargs
        and all(isinstance(a, Resident) and a._view.dtype.kind != "V" for a in arrays)
    ):
        # CuPy loads cuBLAS on demand, and it may not be installed.
        with importlib.import_module("cupy").cuda.Device(home.ordinal), suppress(ImportError):
            operands, options = mapped(as_cupy, (args, kwargs))
            return from_cupy(function(*operands, **options))
    function = _matmul if function is np.matmul else function
    return call_on_host(function, args, kwargs, home, trace.mirrors)


def _matmul(*args: Any, **kwargs: Any) -> Any:
    """The product of two vectors is an array too, so that it goes back to the device."""
    return np.asanyarray(np.matmul(*args, **kwargs))
