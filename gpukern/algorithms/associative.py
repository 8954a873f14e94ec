"""`gk.reduce` and `gk.scan`, which take a user's function and arrays of any kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpukern.algorithms import folding
from gpukern.algorithms import reduce as reductions
from gpukern.algorithms import scan as scans
from gpukern.algorithms.combiner import Combiner, combiner_of
from gpukern.algorithms.operands import delivered, on_one_device
from gpukern.arrays import DeviceArray
from gpukern.errors import CompileError, KernelError
from gpukern.library.lines import Element
from gpukern.runtime.views import View
from gpukern.types import DType, identity_as


def reduce(
    f: Callable[[Any, Any], Any], a: Any, identity: Any, axis: int | tuple[int, ...] | None = None
) -> Any:
    """Combines the elements along some axes, by default all, with an associative function.

    `f` is in the kernel language, and need not commute. `a` may be a tuple of arrays of one shape;
    `f` then takes two tuples and gives one. NumPy arrays give NumPy arrays or numbers.

    >>> import numpy as np, gpukern as gk
    >>> a = np.array([3, 9, 2, 9])
    >>> @gk.func
    ... def first_largest(p, q):
    ...     return q if q[0] > p[0] else p
    >>> gk.reduce(first_largest, (a, np.arange(4)), (-np.inf, -1))
    (np.int64(9), np.int64(1))
    """

    def run(combiner: Combiner, views: list[View], seed: Element) -> list[View]:
        rank = len(views[0].shape)
        axes = normalize_axis_tuple(range(rank) if axis is None else axis, rank)
        return reductions.reduce(combiner, views, axes, seed, keepdims=False)

    return _call("gk.reduce", run, f, a, identity)


def scan(
    f: Callable[[Any, Any], Any],
    a: Any,
    identity: Any,
    axis: int | None = -1,
    exclusive: bool = False,
) -> Any:
    """The running totals along an axis, with `f` and `a` as for `reduce`.

    An `exclusive` total leaves out its own element, so the first is the identity.

    >>> import numpy as np, gpukern as gk
    >>> gk.scan(max, np.array([3, 1, 4, 1, 5]), 0)
    array([3, 3, 4, 4, 5])
    >>> gk.scan(np.add, np.array([3, 1, 4]), 0, exclusive=True)
    array([0, 3, 4])
    """

    def run(combiner: Combiner, views: list[View], seed: Element) -> list[View]:
        if axis is None:
            views = [DeviceArray(view).ravel()._view for view in views]
        along = normalize_axis_index(axis or 0, len(views[0].shape))
        return scans.scan_with(combiner, views, seed, along, bool(exclusive))

    return _call("gk.scan", run, f, a, identity)


def _call(
    name: str,
    run: Callable[[Combiner, list[View], Element], list[View]],
    f: Any,
    a: Any,
    identity: Any,
) -> Any:
    """Checks the arguments, brings them to a device, and takes the results back."""
    if not callable(f):
        raise TypeError(f"{name} takes a function first, not {type(f).__name__}")
    is_tuple = isinstance(a, tuple)
    if is_tuple and not (a and isinstance(identity, tuple) and len(identity) == len(a)):
        raise ValueError(
            f"{name}: a tuple holds one or more arrays, and needs a tuple with an identity for "
            f"each; there are {len(a)}, and the identity is {identity!r}"
        )
    if isinstance(a, list) and isinstance(identity, list | tuple):
        raise TypeError(f"{name}: a list is one array; give several, and the identity, as tuples")
    views, home = on_one_device(a if is_tuple else (a,))
    if len({view.shape for view in views}) > 1:
        shapes = " and ".join(str(view.shape) for view in views)
        raise ValueError(f"{name}: the arrays must have one shape, not {shapes}")
    pairs = zip(identity if is_tuple else (identity,), views, strict=True)
    seed = tuple([_read_identity(name, value, view.dtype) for value, view in pairs])
    combiner = combiner_of(f, folding.call_on_tuples if is_tuple else folding.call_on_numbers)
    try:
        results = [delivered(view, home) for view in run(combiner, views, seed)]
    except (CompileError, KernelError) as error:
        raise error.with_traceback(None) from None
    results = [each if home or each.ndim else each[()] for each in results]
    return tuple(results) if is_tuple else results[0]


def _read_identity(name: str, value: Any, dtype: DType) -> np.generic:
    if dtype.names:
        raise TypeError(f"{name} takes numbers; pass a record's fields as a tuple of arrays")
    if np.ndim(value) or np.asarray(value).dtype.kind in "OSU":
        raise TypeError(f"{name}: the identity for an array is one number, not {value!r}")
    seed: np.generic = identity_as(value, dtype)
    if dtype.kind in "iu" and seed != value and value not in (-1, np.inf, -np.inf):
        raise ValueError(f"{name}: the identity {value!r} does not fit an array of {dtype}")
    return seed
