"""A device array as NumPy prints it, from only the elements that are shown."""

from __future__ import annotations

import numpy as np

from gpukern.jit import transfer
from gpukern.runtime import recording
from gpukern.runtime.views import View


class _Text(str):
    """A number that has a derivative, in writing. `float` must not take it back as a constant."""

    __slots__ = ("view",)
    view: View

    def __float__(self) -> float:
        recording.leave("making a Python float, even by way of text,", "", [self.view])
        return float(str.__str__(self))

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str.__str__(self),)


def guarded(text: str, view: View) -> str:
    """The text of a view's one element."""
    if view.shape or not recording.has_derivative(view):
        return text
    result = _Text(text)
    result.view = view
    return result


def text_of(view: View) -> str:
    options = np.get_printoptions()
    if view.size <= options["threshold"] or not view.shape:
        return guarded(str(transfer.inspected(view)), view)
    # A long axis becomes two: its start and its end, each one longer than NumPy will show.
    kept = options["edgeitems"] + 1
    axes: list[tuple[int, int]] = []
    for extent, stride in zip(view.shape, view.strides, strict=True):
        if extent > 2 * kept:
            axes += (2, (extent - kept) * stride), (kept, stride)
        else:
            axes.append((extent, stride))
    shape, strides = zip(*axes, strict=True)
    ends = transfer.inspected(view._replace(shape=shape, strides=strides))
    with np.printoptions(threshold=0):
        return str(ends.reshape([min(extent, 2 * kept) for extent in view.shape]))
