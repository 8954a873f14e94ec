"""What a run found: Markdown tables for the reader, and the same figures as JSON."""

import dataclasses
import importlib.metadata
import json
import math
import os
import platform
import re
import statistics
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.worker import FailedError, MissingError

Figures = dict[str, dict[str, float]]
"""Numbers by column, then by row. A measurement that failed has no entry."""

_PACKAGES = (
    "numpy llvmlite numba numba-cuda taichi warp-lang pyopencl intel-opencl-rt cupy-cuda13x triton"
    " numexpr jax torch"
)


@dataclass
class Report:
    """Prints results as they come, and keeps them for `save`."""

    machine: str
    versions: dict[str, str]
    json_file: Path | None = None
    tables: dict[str, Figures] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def attempt(self, peer: str, subject: str) -> Iterator[None]:
        """Note a missing peer or a failed measurement, and carry on after the block."""
        try:
            yield
        except MissingError as error:
            self.skipped[peer] = str(error)
        except FailedError as error:
            self.failed[f"{peer}, {subject}"] = str(error)
            print(f"FAILED {peer}, {subject}: {str(error).splitlines()[0]}", file=sys.stderr)

    def note(self, name: str, text: str) -> None:
        self.details[name] = text
        print(f"{name}: {text}\n")

    def table(self, title: str, figures: Figures, unit: float = 1) -> None:
        """Print the figures as multiples of `unit`."""
        figures = {
            name: {row: value / unit for row, value in column.items()}
            for name, column in figures.items()
            if column
        }
        if figures:
            self.tables[title] = figures
            print(f"{title}:\n\n{_markdown(figures)}\n", flush=True)

    def ratios(
        self,
        title: str,
        pairs: Mapping[str, tuple[str, str]],
        figures: Figures,
        groups: Mapping[str, Sequence[str]] | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        worst: Callable[[Iterable[float]], float] | None = None,
        unit: float = 1,
    ) -> None:
        """Print a column for each pair: the first's figures over the second's.

        Each group of rows (by default, all) gets a mean, and what `worst` picks from it.
        """
        columns: Figures = {}
        summaries = {"geometric mean": statistics.geometric_mean, "worst": worst}
        for name, pair in pairs.items():
            top, bottom = (figures.get(side, {}) for side in pair)
            ratios = {row: top[row] / bottom[row] for row in top if row in bottom}
            columns[name] = {(labels or {}).get(row, row): ratio for row, ratio in ratios.items()}
            for suffix, rows in (groups or {"": _rows(figures)}).items():
                # A mean that left out a failed workload would pass for the mean of them all.
                if len(rows) > 1 and all(row in ratios for row in rows):
                    columns[name] |= {
                        f"**{label}{suffix}**": summarise([ratios[row] for row in rows])
                        for label, summarise in summaries.items()
                        if summarise
                    }
        self.table(title, columns, unit)

    def print_problems(self) -> None:
        for peer, reason in self.skipped.items():
            print(f"Skipped {peer}: {reason}")
        shown = set()
        for subject, reason in self.failed.items():
            summary, _, rest = reason.partition("\n")
            print(f"Failed {subject}: {summary}")
            if rest not in shown:
                shown.add(rest)
                print(textwrap.indent(rest, "    "))

    def save(self) -> None:
        """Write all that has been found so far to the JSON file, if there is one."""
        if self.json_file:
            contents = dataclasses.asdict(self)
            del contents["json_file"]
            self.json_file.write_text(json.dumps(contents, indent=1) + "\n")


def _rows(figures: Figures) -> list[str]:
    fullest_first = sorted(figures.values(), key=len, reverse=True)
    return list(dict.fromkeys(row for column in fullest_first for row in column))


def _markdown(figures: Figures) -> str:
    lines = [["", *figures]]
    for row in _rows(figures):
        cells = (_number(column[row]) if row in column else "" for column in figures.values())
        lines.append([row, *cells])
    first, *widths = (max(3, *map(len, cells)) for cells in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |"
        for name, *cells in lines
    )


def _number(value: float) -> str:
    """Three significant digits, with no exponent."""
    if value == round(value):
        return str(round(value))
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def describe_machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            processor = found[1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = [processor, f"{cores} cores", platform.system(), f"Python {platform.python_version()}"]
    if hasattr(os, "getloadavg"):
        parts.append(f"load {os.getloadavg()[0]:.1f} at the start")
    return ", ".join(parts)


def installed_versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES.split():
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
