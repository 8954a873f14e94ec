"""A device array as NumPy prints it, from only the elements that are shown."""

from __future__ import annotations

import numpy as np

from gpukern.jit import transfer
from gpukern.runtime.views import View


def text_of(view: View) -> str:
    options = np.get_printoptions()
    if view.size <= options["threshold"] or not view.shape:
        return str(transfer.inspected(view))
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
