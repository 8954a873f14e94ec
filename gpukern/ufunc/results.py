"""The outputs of a call: what the function sees of them, and what the caller gets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.types import DType
from gpukern.ufunc.resolution import OBJECT, TypedLoop


def as_seen_by_function(out: Any, dtype: DType) -> Any:
    """An output of a generalised ufunc, or a copy with its contents if the loop cannot use it."""
    if isinstance(out, DeviceArray):
        return out if out.dtype == dtype else out.astype(dtype)
    if out.dtype == dtype and out.flags.aligned:
        return out
    with np.errstate(all="ignore"):  # It may be uninitialised.
        return (out if dtype.kind == "c" else out.real).astype(dtype)


def call_generalised(ufunc: np.ufunc, loop: TypedLoop, /, *inputs: Any, **keywords: Any) -> Any:
    """NumPy would let an output be its input, and would not show the function a cast one."""
    given, casting = keywords.get("out", ()), keywords.get("casting", "same_kind")
    for out in (out for out in given if out is not None):
        inputs = tuple(x.copy() if np.may_share_memory(x, out) else x for x in inputs)
    seen = [
        as_seen_by_function(out, dtype) if _takes_results(out, dtype, casting) else out
        for out, dtype in zip(given, loop.outputs, strict=False)
    ]
    returned = ufunc(*inputs, **(keywords | {"out": tuple(seen)} if given else keywords))
    for out, array in zip(given, seen, strict=True):
        if array is not out:
            out[...] = array
    return returned


def _takes_results(out: Any, dtype: DType, casting: Any) -> bool:
    return out is not None and out.dtype.kind in "biufcV" and np.can_cast(dtype, out.dtype, casting)


def unboxed(result: Any) -> Any:
    return result[()] if type(result) is np.ndarray and not result.shape else result


def presented(results: list[Any], given: Sequence[Any], operands: Sequence[Any]) -> Any:
    """What a call gives: each output that it was given, and new ones of the operands' kind."""
    owners = [each._view.owner for each in operands if isinstance(each, DeviceArray)]
    if owners and all(map(memory.is_cupy, owners)):
        results = [*map(memory.as_cupy, results)]
    for position, out in enumerate(given):
        if out is not None:
            results[position] = out
    return results[0] if len(results) == 1 else tuple(results)


def narrowed(result: Any) -> Any:
    """What Python made, as an array of the type that all its elements promote to."""
    if not isinstance(result, np.ndarray) or result.dtype != OBJECT:
        return result
    if not all(
        isinstance(item, int | float | complex | np.number | np.bool) for item in result.flat
    ):
        return result
    samples = {type(item): item for item in result.flat}.values()
    return result.astype(np.result_type(*samples) if samples else float)
