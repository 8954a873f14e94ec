"""What tuning found, as `kern.tunings` shows it."""

from __future__ import annotations

from typing import Any, NamedTuple

from gpukern.jit.devices import label
from gpukern.runtime.device import Device
from gpukern.tuning.configurations import describe


class Trial(NamedTuple):
    """The time of one configuration, or else the `problem` for which it was passed over."""

    configuration: dict[str, Any]
    seconds: float | None
    problem: str | None
    is_cached: bool
    """Whether this came from the disk cache."""


class Tuning(NamedTuple):
    """The choice for one device, signature and class of sizes. It prints as a table."""

    device: Device
    arguments: str
    """Those of the launch that was tuned."""
    best: dict[str, Any]
    trials: tuple[Trial, ...]

    def __repr__(self) -> str:
        trials = sorted(self.trials, key=lambda each: (each.seconds is None, each.seconds))
        rows = [
            (_time(each.seconds), describe(each.configuration), each.problem) for each in trials
        ]
        lines = [f"{time:>12}  {name}" + (f": {why}" if why else "") for time, name, why in rows]
        return "\n".join([f"{self.arguments} on {label(self.device)}", *lines])


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "does not fit"
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
