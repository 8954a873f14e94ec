"""Native plans for the launches that a level makes, which a loop repeats with the same layouts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gpukern.jit.entry import device_settings
from gpukern.jit.launch import Launched
from gpukern.jit.launcher import is_built
from gpukern.jit.repeats import RepeatedPlans
from gpukern.runtime.views import Resident, View


class Repeat:
    """One kernel on one geometry, whose leaves differ only in their addresses and values."""

    def __init__(self) -> None:
        self._plans = RepeatedPlans(_decline, is_trackers=True)
        self._start: Callable[..., Any] = _decline

    def launch(self, leaves: Sequence[Any], through_python: Callable[[], Launched | None]) -> None:
        operands = [
            leaf if type(leaf) is not View else Resident(leaf) if leaf.device else leaf.as_numpy()
            for leaf in leaves
        ]
        if not self._start(*operands):
            return
        settings = device_settings()
        launched = through_python()
        # Building the launcher takes as long as a compile, so it waits for a launch to be repeated.
        if launched and launched.version.launches > 2 - is_built():
            self._start = self._plans.add(launched, operands, settings) or self._start


def _decline(*operands: Any) -> bool:
    return True
