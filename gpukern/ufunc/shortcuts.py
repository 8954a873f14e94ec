"""Lets the native launcher send a repeated call on NumPy arrays straight to its NumPy ufunc."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpukern.jit.entry import surroundings
from gpukern.jit.launcher import Register, is_built, the_launcher
from gpukern.runtime.device import NativeEntry
from gpukern.ufunc.resolution import Loop

_PLANS = 16
_NUMBERS = (bool, int, float, complex, *np.sctypeDict.values())


class Shortcuts:
    """`call` is `through_python` at first, and a native function once there is a plan."""

    def __init__(self, through_python: Callable[..., Any]) -> None:
        self.call = through_python
        self._table: list[Any] = [through_python, ()]
        self._plans: dict[object, object] = {}
        self._calls = 0

    def add(
        self,
        loop: Loop,
        ufunc: np.ufunc,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        chosen_in: object,
    ) -> None:
        """`chosen_in` is the `surroundings()` in which the call was found to belong on the CPU."""
        values = [*args, *kwargs.values()]
        if set(kwargs) - {"out"} or not all(type(x) in (np.ndarray, *_NUMBERS) for x in values):
            return
        # Building the launcher takes as long as a compile, so it waits for a call to be repeated.
        self._calls += 1
        if (self._calls == 1 and not is_built()) or (launcher := the_launcher()) is None:
            return
        from gpukern.jit.plans import test_surroundings
        from gpukern.jit.steps import Steps, UnsupportedError

        steps = Steps(launcher)
        try:
            for register, value in enumerate(values, steps.registers(len(values))):
                if isinstance(value, np.ndarray):
                    words = steps.registers(1 + 2 * value.ndim)
                    kind, dtype = steps.pointer(np.ndarray), steps.pointer(value.dtype)
                    steps.add("ndarray", register, words, kind, dtype, value.ndim)
                else:
                    steps.add("has_type", register, 0, steps.pointer(type(value)))
            if kwargs:
                steps.expect(Register.NAMES, tuple(kwargs))
            test_surroundings(steps, loop.captures)
        except UnsupportedError:
            return
        if surroundings() != chosen_in:
            return
        rows = steps.finish(len(args), len(values), NativeEntry(launcher.steps["forward"], 0))
        forms = ((type(x), getattr(x, "dtype", None), getattr(x, "ndim", 0)) for x in values)
        key = loop, chosen_in, len(args), *forms
        self._plans = dict([(key, (rows, ufunc, steps.kept)), *self._plans.items()][:_PLANS])
        self._table[1] = tuple(self._plans.values())
        if self.call is self._table[0]:
            self.call, _ = launcher.bind(self._table)
