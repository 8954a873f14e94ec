"""The launches of a tuned kernel: through Python at first, and then by native plans.

A plan has the chosen constants and block built in. It tests that each extent is in the class that
was tuned, and calls the grid's function if there is one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpukern.errors import CompileError, KernelError, PerformanceWarning, warn
from gpukern.jit.arguments import BoundCall, Parameters
from gpukern.jit.compiled import find_attributes
from gpukern.jit.entry import LaunchEntry
from gpukern.jit.geometry import Geometry, Tiling, cover, largest_grid
from gpukern.jit.launch import Launched, choose_device, launch
from gpukern.jit.launcher import Launcher
from gpukern.jit.versions import Versions
from gpukern.locks import compiler_lock
from gpukern.runtime.device import Device
from gpukern.signature import ArrayArgument
from gpukern.tuning.configurations import Brackets, Configuration
from gpukern.tuning.report import Tuning
from gpukern.tuning.search import Search, UntimedError
from gpukern.tuning.trials import Candidate

if TYPE_CHECKING:
    from gpukern.jit.plan_writer import PackedPlan

Choices = dict[object, tuple[Configuration, Tuning]]


class TunedEntry(LaunchEntry):
    def __init__(
        self,
        versions: Versions,
        parameters: Parameters,
        target: str,
        is_forall: bool,
        configurations: Sequence[Configuration],
        choices: Choices,
    ) -> None:
        super().__init__(versions, parameters, target, is_forall)
        self._configurations, self._choices = configurations, choices
        self._latest = configurations[0]
        """A call must be read with some configuration's constants, and this is the likeliest."""

    def run(
        self, configuration: object, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[BoundCall, Launched | None]:
        brackets, guess = Brackets.read(configuration, self._is_forall), self._latest
        self._refuse_constants(args, kwargs)
        run = functools.partial(self._launch_best, brackets, args, kwargs, guess)
        try:
            return self._parameters.using(args, kwargs | guess.constants, run)
        except (CompileError, KernelError) as error:
            raise error.with_traceback(None) from None

    def _refuse_constants(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        given = {*self._parameters.names[: len(args)], *kwargs}
        for name in self._latest.constants:
            if name in given:
                raise TypeError(
                    f"autotune chooses '{name}' for {self._versions.function.__name__}, so leave "
                    "it out, and pass any later parameters by keyword"
                )

    def _launch_best(
        self,
        brackets: Brackets,
        args: Sequence[object],
        kwargs: dict[str, object],
        guess: Configuration,
        call: BoundCall,
    ) -> tuple[BoundCall, Launched | None]:
        selection = self._parameters.selection

        def read(each: Configuration) -> BoundCall:
            if each is guess:
                return call
            return self._parameters.call(args, kwargs | each.constants, selection)

        if not selection.is_settled:
            for each in self._configurations:
                geometry = brackets.geometry(each)
                find_attributes(self._versions, read(each), geometry.shape or geometry)
            selection.settle()
        device = choose_device(call, self._target, brackets.stream)

        def candidate(each: Configuration) -> Candidate:
            return Candidate(each, read(each), _with_grid(brackets.geometry(each), device))

        key = self._key(call, device)
        if found := self._choices.get(key):
            best = candidate(found[0])
        else:
            best = self._tune(key, device, [*map(candidate, self._configurations)], brackets.stream)
        self._latest = best.configuration
        found = self._choices.get(self._key(best.call, device))
        launched = launch(self._versions, self._target, best.call, best.geometry, brackets.stream)
        # A stand-in for the best configuration must not get a plan.
        return best.call, launched if found and found[0] is best.configuration else None

    def _key(self, call: BoundCall, device: Device) -> object:
        tuned = self._latest.constants
        arguments = zip(call.names, call.arguments, strict=True)
        others = tuple(argument for name, argument in arguments if name not in tuned)
        return device, self._is_forall, others, _size_classes(call)

    def _tune(
        self, key: object, device: Device, candidates: list[Candidate], stream: object
    ) -> Candidate:
        if all(0 in each.geometry.grid for each in candidates):
            return candidates[0]
        sizes = _size_classes(candidates[0].call)
        # While it is held, no other thread's compile or trial disturbs the times either.
        with compiler_lock:
            if found := self._choices.get(key):
                return next(each for each in candidates if each.configuration is found[0])
            try:
                best, tuning = Search(self._versions, device, sizes, candidates).run(stream)
            except UntimedError as error:
                warn(
                    f"{error.stand_in.call.kernel} cannot be tuned here, as {error}. It is "
                    f"launched with {error.stand_in.configuration}; to tune it, launch it once "
                    "beforehand on arrays of these sizes",
                    PerformanceWarning,
                )
                return error.stand_in
            self._choices[key] = best.configuration, tuning
            return best

    def _form(self, configuration: Any, call: BoundCall) -> object:
        parts = Brackets.read(configuration, self._is_forall).parts
        return tuple(map(type, parts)), _size_classes(call)

    def _write_plan(
        self,
        launcher: Launcher,
        launched: Launched,
        call: BoundCall,
        configuration: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> PackedPlan:
        from gpukern.core.subset import LARGEST
        from gpukern.jit import steps
        from gpukern.jit.plan_writer import PlanWriter
        from gpukern.jit.plans import LaunchPlanner

        chosen, _ = self._choices[self._key(call, launched.device)]
        plan, function = PlanWriter(launcher), self._versions.function
        planner = LaunchPlanner(plan, launched)
        first = planner.expect_call(args, kwargs)
        planner.read_arguments(
            first + 1, function, self._parameters, args, kwargs, chosen.constants
        )
        for leaf in planner.signature.leaves():
            rank = leaf.argument.ndim if isinstance(leaf.argument, ArrayArgument) else 0
            for word in range(leaf.word + 1, leaf.word + 1 + rank):
                most = _size_class(launched.frame[word])
                plan.add(steps.between, word, 0, most and most // 2 + 1, min(most, LARGEST))

        parts = Brackets.read(configuration, self._is_forall).parts
        registers = [first]
        if len(parts) > 1:
            registers = [*plan.unpack(first, type(configuration), len(parts))]
        evaluate = operator.methodcaller("__call__", chosen.values)
        for at in range(0, len(parts), 2):  # the grid and the shared bytes
            if callable(parts[at]):
                registers[at] = plan.apply(evaluate, registers[at])
        stream = None
        if self._is_forall:
            planner.read_shape(registers[0], Tiling(chosen.block, 1, LARGEST))
        else:
            registers.insert(1, plan.constant(chosen.block))
            stream = planner.read_configuration(registers, (parts[0], chosen.block, *parts[1:]))
        return planner.finish_call(stream, args, kwargs)


def _with_grid(geometry: Geometry, device: Device) -> Geometry:
    if geometry.shape is None:
        return geometry
    return cover(geometry.shape, geometry.block, largest_grid(device, geometry.block)[0])


def _size_classes(call: BoundCall) -> tuple[int, ...]:
    return tuple(_size_class(extent) for view in call.views for extent in view.shape)


def _size_class(extent: int) -> int:
    """The extent, rounded up to a power of two."""
    return extent and 1 << (extent - 1).bit_length()
