"""Lets the native launcher send a repeated call on NumPy arrays straight to its NumPy ufunc."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpukern.jit.entry import device_settings
from gpukern.jit.launcher import is_built, the_launcher
from gpukern.locks import compiler_lock
from gpukern.ufunc.layout import Layout
from gpukern.ufunc.operands import LARGE
from gpukern.ufunc.resolution import TypedLoop
from gpukern.ufunc.vectorcall import redirect

_PLANS = 16
_KINDS = frozenset({np.ndarray, bool, int, float, complex, *np.sctypeDict.values()})


class Shortcuts:
    """The plans of one `redirectable` object. A call that fits none goes to its `__call__`."""

    def __init__(self, owner: Any, layout: Layout | None) -> None:
        self._owner, self._layout = owner, layout
        self._table: list[Any] = [owner.__call__, ()]
        self._launch: Callable[..., Any] | None = None
        self._plans: dict[object, object] = {}
        self._calls = 0

    def add(
        self,
        loop: TypedLoop,
        ufunc: np.ufunc,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        settings_before: object,
    ) -> None:
        """`settings_before` is the `device_settings()` under which the CPU was chosen."""
        values = [*args, *kwargs.values()]
        if set(kwargs) - {"out"} or not _KINDS.issuperset(map(type, values)):
            return
        # Python looks for overlap in a generalised ufunc, and for a better way for a large call.
        cores = self._layout.inputs if self._layout else [()] * len(values)
        is_bounded = not self._layout and any(
            isinstance(x, np.ndarray) and (x.ndim > 1 or x.dtype != dtype)
            for x, dtype in zip(values, loop.dtypes, strict=False)
        )
        if len(values) > len(cores) or (is_bounded and max(map(np.size, values)) >= LARGE):
            return
        # Building the launcher takes as long as a compile, so it waits for a call to be repeated.
        self._calls += 1
        if (self._calls == 1 and not is_built()) or (launcher := the_launcher()) is None:
            return
        from gpukern.jit import steps
        from gpukern.jit.plan_writer import NoPlanError, PlanWriter
        from gpukern.jit.plans import test_ambient_state

        plan = PlanWriter(launcher)
        try:
            first = plan.registers(len(values))
            for register, (value, core) in enumerate(zip(values, cores, strict=True), first):
                if isinstance(value, np.ndarray):
                    words = plan.registers(1 + 2 * value.ndim)
                    kind, dtype = plan.keep(np.ndarray), plan.keep(value.dtype)
                    plan.add(steps.ndarray, register, words, kind, dtype, value.ndim)
                    extents = range(words + 1, words + 1 + value.ndim)
                    for axis in range(-len(core), 0):
                        plan.add(steps.between, extents[axis], 0, *[value.shape[axis]] * 2)
                    if is_bounded:
                        plan.inequality(((LARGE - 1, ()), (-1, tuple(extents))))
                elif type(value) is int:
                    if value.bit_length() > 63:
                        return
                    plan.integer(register, plan.registers())
                else:
                    plan.expect_type(register, type(value))
            if kwargs:
                plan.expect(steps.Register.NAMES, tuple(kwargs))
            test_ambient_state(plan, loop.captures)
        except NoPlanError:
            return
        if device_settings() != settings_before:
            return
        packed = plan.finish(len(args), len(values), ufunc)
        forms = (
            (x.dtype, x.ndim, x.shape[x.ndim - len(core) :])
            if type(x) is np.ndarray
            else (type(x),)
            for x, core in zip(values, cores, strict=True)
        )
        key = loop, settings_before, len(args), *forms
        self._plans = dict([(key, packed), *self._plans.items()][:_PLANS])
        self._table[1] = tuple(self._plans.values())
        with compiler_lock:
            if self._launch is None:
                self._launch, _ = launcher.bind(self._table)
                redirect(self._owner, self._launch)
