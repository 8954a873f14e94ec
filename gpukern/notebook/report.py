"""A profile as a table with a bar for each row, and as plain text for a terminal."""

from __future__ import annotations

from collections.abc import Mapping

from gpukern.display.markup import Html, element, format_bytes, table
from gpukern.runtime.profiling import COMPILATION, COPY, KERNEL, Activity, Total

_HEADER = "kind", "name", "device", "calls", "total", "mean", "moved"
_NUMERIC = range(3, len(_HEADER))
_COLOURS = {KERNEL: "#2a78d6", COPY: "#eb6834", COMPILATION: "#999999"}
_EMPTY = "No kernel ran, and nothing was copied."
_BAR_EMS = 16


class Report:
    def __init__(self, totals: Mapping[Activity, Total]) -> None:
        self._rows = sorted(totals.items(), key=lambda row: -row[1].seconds)

    def __repr__(self) -> str:
        if not self._rows:
            return _EMPTY
        rows = [_HEADER, *(_cells(*row) for row in self._rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        formats = [f"{{:{'<>'[at in _NUMERIC]}{width}}}" for at, width in enumerate(widths)]
        return "\n".join("  ".join(formats).format(*row).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        if not self._rows:
            return element("div", _EMPTY)
        whole = sum(total.seconds for _, total in self._rows) or 1
        rows = (
            (*_cells(activity, total), _bar(total.seconds / whole, _COLOURS[activity.kind]))
            for activity, total in self._rows
        )
        return table((*_HEADER, "share of the time"), rows, _NUMERIC)


def _cells(activity: Activity, total: Total) -> tuple[str, ...]:
    kind, name, device = activity
    times = map(_format_seconds, (total.seconds, total.seconds / total.calls))
    moved = format_bytes(total.nbytes) if total.nbytes else ""
    return kind, name, f"{device.target}:{device.index}", str(total.calls), *times, moved


def _bar(share: float, colour: str) -> Html:
    size = f"height:.9em;min-width:1px;width:{_BAR_EMS * share:.2f}em"
    style = f"display:inline-block;vertical-align:middle;{size};background:{colour}"
    return element("span", element("span", style=style), f" {share:.0%}")


def _format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"
