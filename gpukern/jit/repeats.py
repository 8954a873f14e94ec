"""A launch that its caller repeats with the same sizes, strides and types.

Only addresses and the values of numbers change, so its native plan reads nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gpukern.jit.entry import LaunchEntry, can_plan, device_settings
from gpukern.jit.launch import Launched
from gpukern.jit.launcher import the_launcher
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident

if TYPE_CHECKING:
    from gpukern.jit.plan_writer import PackedPlan

_PLANS = 8


class RepeatedPlans:
    """The native plans of one such launch. A call that none of them takes goes to `miss`."""

    def __init__(
        self, miss: Callable[..., Any], is_brief: bool = False, is_trackers: bool = False
    ) -> None:
        """The flags are those of `make_repeated_plan`."""
        self._flags = is_brief, is_trackers
        self._plans: dict[object, PackedPlan | None] = {}
        self._table: list[Any] = [miss, ()]

    def add(
        self, launched: Launched, operands: Sequence[Any], settings: object
    ) -> Callable[..., Any] | None:
        """Plans a launch that has run under some `device_settings()`.

        It gives the native function that tries the plans, or `None` if nothing has changed.
        """
        if not (operands and can_plan(launched)):
            return None
        kinds = (type(x._view.owner if isinstance(x, Resident) else x) for x in operands)
        key = launched.version, launched.version.captures, settings, *kinds
        if key in self._plans or (launcher := the_launcher()) is None:
            return None
        from gpukern.jit.plan_writer import NoPlanError
        from gpukern.jit.plans import make_repeated_plan

        try:
            plan = make_repeated_plan(launcher, launched, operands, *self._flags)
        except NoPlanError:
            plan = None
        if device_settings() != settings:
            return None
        self._plans = dict([(key, plan), *self._plans.items()][:_PLANS])
        self._table[1] = tuple(filter(None, self._plans.values()))
        return launcher.bind(self._table)[0]


class RepeatedLaunch:
    """`start(*operands)` launches. The operands are the last numbers and arrays of the kernel's
    arguments, and `arguments` makes all of those from them, as Python is to launch with them.
    """

    def __init__(
        self,
        entry: LaunchEntry,
        configuration: object,
        device: Device,
        arguments: Callable[..., tuple[Any, ...]],
        is_brief: bool,
    ) -> None:
        """A launch that `is_brief` is over before a second core would be of use."""
        self._entry, self._configuration, self._device = entry, configuration, device
        self._arguments = arguments
        self._plans = RepeatedPlans(self._through_python, is_brief)
        self._is_repeated = False
        self.start: Callable[..., None] = self._through_kernel

    def _through_kernel(self, *operands: Any) -> None:
        """The kernel's own plans take any sizes, so they serve a launch that is made only once."""
        if self._is_repeated:
            self._through_python(*operands)
            return
        with self._device:
            self._entry.configure(self._configuration)(*self._arguments(*operands))
        self._is_repeated = True

    def _through_python(self, *operands: Any) -> None:
        settings = device_settings()
        with self._device:
            _, launched = self._entry.run(self._configuration, self._arguments(*operands), {})
        if launched and (start := self._plans.add(launched, operands, settings)):
            self.start = start
