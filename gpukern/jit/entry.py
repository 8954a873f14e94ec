"""What `kern[...]` and `kern.forall(...)` call: Python at first, then the native launcher."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from gpukern import config
from gpukern.errors import CompileError, KernelError
from gpukern.jit import devices
from gpukern.jit.arguments import BoundCall, Parameters
from gpukern.jit.compiled import find_attributes
from gpukern.jit.geometry import Geometry, read_configuration, read_shape
from gpukern.jit.launch import Launched, launch
from gpukern.jit.launcher import Launcher, is_built, the_launcher
from gpukern.jit.layouts import IS_FREE_THREADED
from gpukern.jit.versions import Versions
from gpukern.runtime import profiling, recording
from gpukern.runtime.device import entered
from gpukern.runtime.tensors import check_constant, is_being_traced, skipping_launches, untraced

if TYPE_CHECKING:
    from gpukern.jit.plan_writer import PackedPlan

_PLANS = 32


class LaunchEntry:
    """The launches of one kernel over a grid, or over a shape.

    `configure` takes what was in the brackets, and gives the function for the arguments.
    """

    def __init__(
        self, versions: Versions, parameters: Parameters, target: str, is_forall: bool
    ) -> None:
        self._versions = versions
        self._parameters = parameters
        self._target = target
        self._is_forall = is_forall
        self._plans: dict[object, tuple[tuple[bool, int], PackedPlan | None]] = {}
        self._table: list[Any] = [self.through_python, ()]
        self._native: Callable[..., None] | None = None
        self.configure: Callable[[object], Callable[..., None]] = self._configure

    def _configure(self, configuration: object) -> Callable[..., None]:
        return functools.partial(self._begin, configuration)

    def configure_for_python(self, configuration: object) -> Callable[..., None]:
        """As `configure`, for torch.compile, which cannot read the native launcher."""
        return functools.partial(self.through_python, configuration)

    def _begin(self, /, *args: object, **kwargs: object) -> None:
        # A launch that was saved before the native launcher was bound still comes here.
        try:
            (self._native or self.through_python)(*args, **kwargs)
        except (CompileError, KernelError) as error:
            raise error.with_traceback(None) from None

    def through_python(self, configuration: object, /, *args: object, **kwargs: object) -> None:
        """Launches with no native help, and makes a plan for the next call like this one."""
        if is_being_traced():
            untraced(self._begin)(configuration, *args, **kwargs)
            return
        if skipping_launches.get():
            check_constant([*args, *kwargs.values()])
            return  # Sizes may be symbolic, and looking at one would fix its value.
        if recording.tracking():  # No plan can come of it.
            self.run(configuration, args, kwargs)
            return
        settings_before = device_settings()
        call, launched = self.run(configuration, args, kwargs)
        if call.numbers:
            return
        # Building the launcher takes as long as a compile, so it waits for a launch to be repeated.
        if launched and (is_built() or launched.version.launches > 1) and can_plan(launched):
            form = self._form(configuration, call), len(args), *kwargs
            self._plan(launched, call, form, settings_before, configuration, args, kwargs)

    def run(
        self, configuration: object, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[BoundCall, Launched | None]:
        geometry: Geometry | tuple[int, ...]
        try:
            if self._is_forall:
                geometry, stream = read_shape("the shape of a forall", configuration), None
            else:
                geometry, stream = read_configuration(configuration)
            run = functools.partial(self._launch, geometry, stream)
            return self._parameters.using(args, kwargs, run)
        except (CompileError, KernelError) as error:
            raise error.with_traceback(None) from None

    def _launch(
        self, geometry: Geometry | tuple[int, ...], stream: object, call: BoundCall
    ) -> tuple[BoundCall, Launched | None]:
        selection = self._parameters.selection
        if not selection.is_settled:
            # The attributes may choose the device, so they are found before anything is copied.
            find_attributes(self._versions, call, geometry)
            selection.settle()
        return call, launch(self._versions, self._target, call, geometry, stream)

    def _form(self, configuration: Any, call: BoundCall) -> object:
        """What else tells apart the plans for one version."""
        return None if self._is_forall else (len(configuration), *map(type, configuration[2:3]))

    def _write_plan(
        self,
        launcher: Launcher,
        launched: Launched,
        call: BoundCall,
        configuration: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> PackedPlan:
        from gpukern.jit.plans import make_plan

        function = self._versions.function
        return make_plan(
            launcher, launched, function, self._parameters, configuration, args, kwargs
        )

    def _plan(
        self,
        launched: Launched,
        call: BoundCall,
        form: object,
        settings_before: object,
        configuration: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> None:
        """Adds a plan for a launch that has run, unless there is one or there can be none.

        `form` tells apart ways of writing the call, such as by position and by keyword.
        """
        version = launched.version
        function = self._versions.function
        owners = (type(view.owner) for view in call.views)
        kinds = *call.kinds, *owners, *_identities_of_defaults(function)
        key = version, version.captures, launched.tiling, form, kinds, settings_before
        if key in self._plans or (launcher := the_launcher()) is None:
            return
        from gpukern.jit.plan_writer import NoPlanError

        plan: PackedPlan | None
        try:
            plan = self._write_plan(launcher, launched, call, configuration, args, kwargs)
        except NoPlanError:
            plan = None
        # The plan must watch the settings under which the device was chosen, not later ones.
        if device_settings() != settings_before:
            return
        # Specialised code goes before code that would take its launches too.
        generality = version.program.artifact.signature.block is None, version.generality
        self._plans = dict([(key, (generality, plan)), *self._plans.items()][:_PLANS])
        ordered = sorted(self._plans.values(), key=lambda item: item[0])
        self._table[1] = tuple(plan for _, plan in ordered if plan)
        if plan and not self._native:
            self._native, self.configure = launcher.bind(self._table)


def can_plan(launched: Launched) -> bool:
    """Whether native code could make such a launch."""
    program = launched.version.program
    if launched.has_copied or program.artifact.prints or profiling.active.cell_contents:
        return False
    # Only the GIL keeps two threads from setting a driver's arguments at once.
    return bool(program.native) and (launched.device.is_host or not IS_FREE_THREADED)


def _identities_of_defaults(function: FunctionType) -> list[int]:
    keywords = function.__kwdefaults__
    return [id(each) for each in (function.__defaults__, keywords, *(keywords or {}).values())]


def device_settings() -> object:
    """A value that changes when the current device or the environment's choice of one does.

    Plans test these by identity. The ids are of objects that the value keeps alive.
    """
    environment, keys = config.launch_settings(devices.has_fallen_back())
    settings = tuple(map(environment.get, keys))
    default = devices.process_default.cell_contents
    return entered.get(), default, settings, tuple(map(id, settings))
