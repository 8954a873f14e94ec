"""A launch that its caller repeats with the same sizes, strides and types.

Only addresses and the values of numbers change, so its native plan reads nothing else.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpukern.jit.entry import LaunchEntry, can_plan, device_settings
from gpukern.jit.launcher import the_launcher
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident

if TYPE_CHECKING:
    from gpukern.jit.plan_writer import PackedPlan

_PLANS = 8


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
        self._arguments, self._is_brief = arguments, is_brief
        self._plans: dict[object, PackedPlan | None] = {}
        self._table: list[Any] = [self._through_python, ()]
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
        if not (launched and can_plan(launched)):
            return
        kinds = (type(x._view.owner if isinstance(x, Resident) else x) for x in operands)
        key = launched.version, launched.version.captures, settings, *kinds
        if key in self._plans or (launcher := the_launcher()) is None:
            return
        from gpukern.jit.plan_writer import NoPlanError
        from gpukern.jit.plans import make_repeated_plan

        try:
            plan = make_repeated_plan(launcher, launched, operands, self._is_brief)
        except NoPlanError:
            plan = None
        if device_settings() != settings:
            return
        self._plans = dict([(key, plan), *self._plans.items()][:_PLANS])
        self._table[1] = tuple(filter(None, self._plans.values()))
        self.start, _ = launcher.bind(self._table)
