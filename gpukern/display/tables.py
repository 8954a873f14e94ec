"""Devices and device arrays as tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpukern.display.markup import Html, caption, element, format_bytes, table
from gpukern.runtime.device import Device

_EDGE = 5
"""A long axis shows so many elements at each end."""
_GAP = "…"


def devices_html(devices: Iterable[Device]) -> Html:
    header = "device", "name", "GPU", "threads a block", "shared memory"
    rows = (
        (
            element("code", f"{device.target}:{device.index}"),
            device.name,
            "yes" if device.is_gpu else "no",
            device.max_threads_per_block,
            format_bytes(device.max_shared_bytes),
        )
        for device in devices
    )
    return table(header, rows, numeric=(3, 4))


def array_html(array: Any, device_label: str) -> Html:
    """The corners of a device array, which are all that is copied to the host."""
    facts = [str(array.shape), str(array.dtype), format_bytes(array.nbytes), device_label]
    if not array.size:
        return caption("DeviceArray", *facts)
    if array.ndim > 2:
        facts.append(f"showing [{'0, ' * (array.ndim - 2)}:, :]")
    plane = array[(0,) * (array.ndim - 2) if array.ndim > 2 else (None,) * (2 - array.ndim)]
    row_ends, column_ends = map(_ends, plane.shape)
    corners = np.block([[plane[r, c].numpy() for c in column_ends] for r in row_ends])
    cells = [_with_gap(map(_format, row), column_ends) for row in corners]
    labels = _with_gap(_indices(row_ends), row_ends)
    if len(row_ends) > 1:
        cells.insert(_EDGE, [_GAP] * len(cells[0]))
    header = _with_gap(_indices(column_ends), column_ends)
    if array.ndim > 1:
        header = ["", *header]
        cells = [[element("b", label), *row] for label, row in zip(labels, cells, strict=True)]
    values = table(header if array.ndim else (), cells, numeric=range(len(header)))
    return element("div", caption("DeviceArray", *facts), values, style="overflow-x:auto")


def _ends(extent: int) -> list[slice]:
    if extent <= 2 * _EDGE:
        return [slice(0, extent)]
    return [slice(0, _EDGE), slice(extent - _EDGE, extent)]


def _indices(ends: list[slice]) -> list[int]:
    return [index for end in ends for index in range(end.start, end.stop)]


def _with_gap(items: Iterable[object], ends: list[slice]) -> list[object]:
    shown = list(items)
    return [*shown[:_EDGE], _GAP, *shown[_EDGE:]] if len(ends) > 1 else shown


def _format(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, np.inexact) else str(value)
