"""Runs one operation on device arrays. One that has been seen before goes straight to its plan."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.descriptors import Descriptor
from gpukern.fusion import node_rules
from gpukern.fusion.function import call_traced
from gpukern.fusion.functions import RULES, assign
from gpukern.fusion.graph import Kind, in_order
from gpukern.fusion.plans import Plan, Planner
from gpukern.fusion.steps import items_at
from gpukern.fusion.trace import CONVERSION_ERRORS, Run, Trace
from gpukern.fusion.values import NUMBERS
from gpukern.jit import devices
from gpukern.jit.ordering import identity_of
from gpukern.structs import dataclass

_KEPT = 4096
_SAME_START, _APART, _OVERLAPPING = range(3)
"""In a key, for each two arrays."""
_OPTIONS = frozenset(
    {bool, int, str, type(None), type, *(type(np.dtype(c)) for c in "?bBhHiIlLefdFD")}
)
_REALS = NUMBERS - {complex, np.complex64, np.complex128}
"""But for the zeros, two of these that are equal are the same number."""
_WITH_OPERANDS = frozenset({*node_rules.UFUNCS, np.where, np.clip, assign})
"""The functions whose numbers are operands, and not exponents, axes or other options."""
_KNOWN = _WITH_OPERANDS | {*RULES, np.matmul, np.power, operator.pow, operator.ipow}


@dataclass(eq=False, slots=True)
class _Shortcut:
    plan: Plan
    constants: tuple[Any, ...]
    inputs: Callable[[Sequence[Any]], Sequence[Any]]
    """Picks the plan's inputs from the call's values, which the constants follow."""
    numbers: tuple[tuple[int, type], ...]
    """Each value that is a number, and the type that the kernel takes it in."""
    result: int
    """Its slot in the plan's run."""


_planner = Planner()
_shortcuts: dict[object, _Shortcut] = {}


def evaluate(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a function as if it were fused. Its kernels are kept for the whole process."""
    values, key = [*args], [function]
    if kwargs:
        for name, value in kwargs.items():
            key.append(name)
            values += value if name == "out" and type(value) is tuple else (value,)
    has_operands = function in _WITH_OPERANDS
    arrays: tuple[tuple[Descriptor, int], ...] = ()
    for value in values:
        if (kind := type(value)) is DeviceArray:
            own, address = value._descriptor or value._described(), value._view.address
            key.append(own)
            for other, at in arrays:  # The plan depends on which are the same, and which overlap.
                gap = address - at
                do_meet = other.below - own.above < gap < other.above - own.below
                key.append(_APART if not do_meet else _OVERLAPPING if gap else _SAME_START)
            arrays += ((own, address),)
        elif has_operands and kind in NUMBERS:
            key.append(kind)
        elif kind in _OPTIONS or (kind in _REALS and value) or _are_axes(value):
            key += kind, value
        else:
            return call_traced(Trace(_planner, devices.AUTO), function, args, kwargs)
    if shortcut := _shortcuts.get(found := tuple(key)):
        try:
            for at, kind in shortcut.numbers:
                values[at] = kind(values[at])
        except CONVERSION_ERRORS:
            return call_traced(Trace(_planner, devices.AUTO), function, args, kwargs)
        values += shortcut.constants
        return shortcut.plan.run(shortcut.inputs(values))[shortcut.result]

    events: list[Run | str] = []
    trace = Trace(_planner, devices.AUTO)
    trace.observer = events.append
    answer = call_traced(trace, function, args, kwargs)
    is_repeatable = function in _KNOWN and devices.override() in (None, trace.home)
    if is_repeatable and len(events) == 1 and isinstance(events[0], Run):
        given = [at for at, each in enumerate(values) if has_operands and type(each) in NUMBERS]
        is_in_order = all(at < len(args) for at in given)
        if is_in_order and (shortcut := _learn(events[0], values, given, answer)):
            if len(_shortcuts) >= _KEPT:
                _shortcuts.clear()
            _shortcuts[found] = shortcut
    return answer


def combine(ufunc: np.ufunc, a: DeviceArray, b: DeviceArray) -> Any:
    """`evaluate(ufunc, (a, b), {})`, with the key for arrays that are apart made more quickly."""
    key = ufunc, a._descriptor, b._descriptor, _APART
    if a._view.owner is b._view.owner or (shortcut := _shortcuts.get(key)) is None:
        return evaluate(ufunc, (a, b), {})
    # Foreign arrays may overlap after all, which is no matter to a plan that only reads them.
    return shortcut.plan.run(shortcut.inputs((a, b, *shortcut.constants)))[shortcut.result]


def _are_axes(value: Any) -> bool:
    return type(value) is tuple and all(type(each) is int for each in value)


def _learn(
    run: Run, values: Sequence[Any], numbers: Sequence[int], answer: Any
) -> _Shortcut | None:
    """How to repeat a call that was one run, if its inputs and its result can be told.

    A rule makes its scalars of the call's `numbers`, in order. Without any, they are constants.
    """
    roots = [root for stage in run.plan.stages for root in stage.roots]
    nodes = [node for node in in_order(roots) if node.slot >= 0]
    scalars = sorted(node.slot for node in nodes if node.kind is Kind.SCALAR)
    if numbers and len(scalars) != len(numbers):
        return None
    positions = dict(zip(scalars, numbers, strict=False))
    arrays = {at: value for at, value in enumerate(values) if type(value) is DeviceArray}
    places = {identity_of(array._view): at for at, array in arrays.items()}
    for slot in {node.slot for node in nodes}.difference(scalars):
        positions[slot] = places.get(identity_of(memory.view_of(run.inputs[slot])), -1)
    if -1 in positions.values():  # a view that the rule took
        return None
    constants = [value if slot in scalars else None for slot, value in enumerate(run.inputs)]
    picks = [positions.get(slot, len(values) + slot) for slot in range(len(run.inputs))]
    match run.plan.results:
        case [(slot, descriptor)] if getattr(answer, "_descriptor", None) is descriptor:
            result = slot
        case [] if answer is None:
            result = len(picks)
            picks.append(len(values) + len(constants))
        case [] if answer is values[-1]:  # `out`
            result = len(picks)
            picks.append(len(values) - 1)
        case _:
            return None
    kinds = [(at, type(run.inputs[slot])) for slot, at in zip(scalars, numbers, strict=False)]
    return _Shortcut(run.plan, (*constants, None), items_at(picks), tuple(kinds), result)
