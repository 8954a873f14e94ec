"""How an array's elements are distributed: counts in bins, and quantiles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpukern.algorithms import search
from gpukern.arrays import DeviceArray
from gpukern.fusion import fuse
from gpukern.numpy.creation import empty
from gpukern.numpy.operands import ArrayLike, Axes, array_of, arrays_of
from gpukern.numpy.sorting import searchsorted, sort
from gpukern.numpy.views import moveaxis


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> DeviceArray:
    """How often each integer from 0 occurs in a vector, or the sum of its weights.

    >>> import gpukern.numpy as xp
    >>> print(xp.bincount(xp.asarray([2, 0, 2]), minlength=4))
    [1 0 2 0]
    """
    if weights is None:
        return search.bincount(array_of(x), None, minlength)
    array, terms = arrays_of(x, weights)
    return search.bincount(array, terms, minlength)


def histogram(
    x: ArrayLike,
    /,
    bins: int | ArrayLike = 10,
    range: tuple[float, float] | None = None,
    *,
    weights: ArrayLike = None,
    density: bool = False,
) -> tuple[DeviceArray, DeviceArray]:
    """The count in each bin, and the bins' edges. `bins` is their number, or those edges."""
    if isinstance(bins, str):
        raise NotImplementedError(f"bins={bins!r} is not supported; give their number or edges")
    array = array_of(x)
    if not np.ndim(bins):
        ends = [array.min().item(), array.max().item()] if range is None and array.size else []
        bins = np.histogram_bin_edges(np.array(ends, array.dtype), bins, range)
    _, edges = arrays_of(array, bins)
    if edges.ndim != 1 or not edges.size or (edges[1:] < edges[:-1]).any():
        raise ValueError("bins must be a vector that increases monotonically")
    if weights is not None and (weights := arrays_of(array, weights)[1]).shape != array.shape:
        raise ValueError("weights should have the same shape as the array")
    # The first and the last place are for what lies outside. The last bin has both its edges.
    places = searchsorted(edges, array, "right")
    places = np.where(array == edges[-1, ...], edges.size - 1, places).ravel()  # type: ignore[assignment]
    terms = None if weights is None else weights.ravel()
    counts = bincount(places, terms, edges.size + 1)[1:-1]
    if density:
        return counts / (edges[1:] - edges[:-1]).astype(np.float64) / counts.sum(), edges
    return counts.astype(counts.dtype if terms is None else terms.dtype, copy=False), edges


def quantile(x: ArrayLike, q: Any, /, axis: Axes = None, *, keepdims: bool = False) -> DeviceArray:
    """The values below which fractions `q` of the elements lie, interpolated linearly."""
    array, fractions = array_of(x), np.asarray(q)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError("quantiles must be in the range [0, 1]")
    if array.dtype.kind == "c":
        raise TypeError("complex numbers have no order; take their abs or their real parts")
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    kept = [extent for at, extent in enumerate(array.shape) if at not in axes]
    length = math.prod(array.shape[at] for at in axes)
    dtype = np.result_type(array.dtype, 1.0, 1.0 if isinstance(q, int | float) else fractions)
    result = empty((*fractions.shape, *kept), dtype, device=array.device)
    lines = sort(moveaxis(array, [*axes], range(len(kept), array.ndim)).reshape(*kept, length))
    for at, fraction in np.ndenumerate(fractions):
        below, part = divmod(float(fraction) * (length - 1), 1)
        if length:
            ends = lines[..., int(below)], lines[..., int(below) + (part > 0)], lines[..., -1]
            _interpolate(result[(*at, ...)], *ends, part)
        else:
            result[(*at, ...)] = np.nan
    ones = [1 if at in axes else extent for at, extent in enumerate(array.shape)]
    return result.reshape((*fractions.shape, *ones)) if keepdims else result


def percentile(
    x: ArrayLike, q: Any, /, axis: Axes = None, *, keepdims: bool = False
) -> DeviceArray:
    """As `quantile`, with `q` from 0 to 100."""
    fractions = q / 100 if isinstance(q, int | float) else np.asarray(q) / 100
    return quantile(x, fractions, axis, keepdims=keepdims)


def median(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> DeviceArray:
    """The middle element in order, or the mean of the middle two."""
    return quantile(x, 0.5, axis, keepdims=keepdims)


@fuse
def _interpolate(result: Any, below: Any, above: Any, last: Any, part: float) -> None:
    """A NaN is sorted last, and makes every quantile NaN."""
    below, above = below.astype(result.dtype), above.astype(result.dtype)
    between = np.where(below == above, below, below * (1 - part) + above * part)
    result[...] = np.where(last != last, np.nan, between)
