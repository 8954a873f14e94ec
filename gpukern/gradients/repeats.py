"""Native plans for the launches that a level makes, which a loop repeats with the same layouts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gpukern.jit.entry import can_plan, device_settings
from gpukern.jit.launch import Launched
from gpukern.jit.launcher import is_built, the_launcher
from gpukern.runtime.views import Resident, View

if TYPE_CHECKING:
    from gpukern.jit.plan_writer import PackedPlan

_PLANS = 8


class Repeat:
    """One kernel on one geometry, whose leaves differ only in their addresses and values."""

    def __init__(self) -> None:
        self._plans: dict[object, PackedPlan | None] = {}
        self._table: list[Any] = [_decline, ()]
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
        if launched and launched.version.launches > 2 - is_built() and can_plan(launched):
            self._plan(launched, operands, settings)

    def _plan(self, launched: Launched, operands: Sequence[Any], settings: object) -> None:
        kinds = (type(x._view.owner if type(x) is Resident else x) for x in operands)
        key = launched.version, launched.version.captures, settings, *kinds
        if key in self._plans or not operands or (launcher := the_launcher()) is None:
            return
        from gpukern.jit.plan_writer import NoPlanError
        from gpukern.jit.plans import make_repeated_plan

        try:
            plan = make_repeated_plan(launcher, launched, operands, False, is_trackers=True)
        except NoPlanError:
            plan = None
        if device_settings() == settings:
            self._plans = dict([(key, plan), *self._plans.items()][:_PLANS])
            self._table[1] = tuple(filter(None, self._plans.values()))
            self._start, _ = launcher.bind(self._table)


def _decline(*operands: Any) -> bool:
    return True
