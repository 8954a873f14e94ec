"""`gk.grad`, `gk.value_and_grad`, `gk.vjp` and `gk.jvp`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukern.gradients import levels, operands, trees
from gpukern.gradients.numbers import plain
from gpukern.gradients.tangents import Tangents
from gpukern.gradients.tape import Adjoints, Place, Tape, refuse_second_order, run_backward
from gpukern.jit import ordering, transfer
from gpukern.jit.foreign import view_or_array
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.runtime.views import View

Function = Callable[..., Any]


def grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `f`, whose result is one float, by some arguments.

    Each gradient has the form of its argument. With `has_aux`, `f` gives a pair of the float and
    anything else, and the result is a pair of the gradient and that.

    >>> import numpy as np, gpukern as gk
    >>> gk.grad(lambda x: (x * x).sum())(np.array([1.0, 2.0])).tolist()
    [2.0, 4.0]
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def value_and_grad(
    f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """As `grad`, but the function gives a pair of what `f` gives and the gradient.

    >>> import gpukern as gk
    >>> gk.value_and_grad(lambda x, y: x * y, argnums=(0, 1))(2.0, 5.0)
    (10.0, (5.0, 2.0))
    """
    _require_function(f)
    is_one = not isinstance(argnums, Sequence)
    numbers = [*map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums])]

    @functools.wraps(f, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(numbers, len(args))

        def of_chosen(*chosen: Any) -> Any:
            given = dict(enumerate(args)) | dict(zip(positions, chosen, strict=True))
            return f(*given.values(), **kwargs)

        chosen = {f"argument {at}": args[at] for at in positions}
        arguments = _Arguments(chosen, operands.device_of((args, kwargs)))
        pullback = _Pullback(of_chosen, arguments, has_aux, is_kept=False)
        gradients = pullback(_one_for(pullback.result))
        value = (pullback.value, pullback.aux) if has_aux else pullback.value
        return value, gradients[0] if is_one else gradients

    return value_and_gradient


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Gives `f(*primals)`, and a function from a cotangent of that to one for each argument.

    That function may be called many times. With `has_aux`, the second part of what `f` gives
    comes third.

    >>> import numpy as np, gpukern as gk
    >>> y, pullback = gk.vjp(lambda x: x * x, np.array([1.0, 2.0]))
    >>> pullback(np.array([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    _require_function(f)
    pullback = _Pullback(f, _Arguments.of(primals), has_aux, is_kept=True)
    return (pullback.value, pullback, pullback.aux) if has_aux else (pullback.value, pullback)


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Gives `f(*primals)`, and its derivative in the direction of the `tangents`.

    With `has_aux`, the second part of what `f` gives comes third.

    >>> import gpukern as gk
    >>> gk.jvp(lambda x: x * x, (3.0,), (1.0,))
    (9.0, 6.0)
    """
    _require_function(f)
    for name, given in ("primals", primals), ("tangents", tangents):
        if not isinstance(given, tuple | list):
            raise TypeError(f"{name} must be a tuple or a list, not {type(given).__name__}")
    level = Tangents()
    arguments = _Arguments.of(primals)
    directions = trees.matching(primals, tangents, "tangents")
    for leaf, view, (name, given) in zip(*arguments.pairs(), directions, strict=True):
        if (seed := operands.seed(given, leaf, name)) and view:
            transfer.assign(level.tangent(view), seed)
    with level:
        result, aux = _split(f(*arguments.stand_ins()), has_aux)
        outputs = _Outputs(result)
        active = [view and level.is_active(view) for view in outputs.views]
        with level.outside():
            shadows = [
                view and (level.tangent(view) if is_active else operands.zeros_like(view))
                for view, is_active in zip(outputs.views, active, strict=True)
            ]
    found = (
        shadow and arguments.as_result(operands.in_kind_of(leaf, shadow))
        for leaf, shadow in zip(outputs.leaves, shadows, strict=True)
    )
    pair = (
        trees.mapped(arguments.as_result, result),
        trees.without_extras(trees.rebuilt(result, found)),
    )
    return (*pair, _finished(aux)) if has_aux else pair


class _Arguments:
    """The arguments that are differentiated, with a copy on a device of each float leaf."""

    def __init__(self, named: dict[str, Any], device: Device) -> None:
        for name, each in named.items():
            if not any(map(operands.is_float, trees.leaves(each))):
                kind = getattr(each, "dtype", type(each).__name__)
                raise TypeError(
                    f"{name} is of type {kind}, and has no derivative. It must be a float, an "
                    "array of floats, or a tuple or a dataclass that has some"
                )
        self.tree = trees.mapped(lambda leaf: leaf, tuple(named.values()))
        _drop_stale_attributes(self.tree)
        self.leaves = trees.leaves(self.tree)
        self._floats = [*filter(operands.is_float, self.leaves)]
        self._copies = [
            operands.stand_in(leaf, device) if operands.is_float(leaf) else (leaf, None)
            for leaf in self.leaves
        ]

    @staticmethod
    def of(primals: Sequence[Any]) -> _Arguments:
        named = {f"argument {at}": each for at, each in enumerate(primals)}
        return _Arguments(named, operands.device_of(primals))

    def pairs(self) -> tuple[list[Any], list[View | None]]:
        """The leaves, and the copy of each that has one."""
        return self.leaves, [view for _, view in self._copies]

    def stand_ins(self) -> Any:
        """Gives up the copies to the function."""
        copies, self._copies = self._copies, []
        return trees.rebuilt(self.tree, (stand_in for stand_in, _ in copies))

    def as_result(self, leaf: Any) -> Any:
        return operands.as_result(leaf, self._floats)


def _drop_stale_attributes(copied: Any) -> None:
    """What was computed from the fields before the call would be taken for a constant."""
    for owner, name, value in trees.extras(copied):
        if isinstance(getattr(type(owner), name, None), functools.cached_property):
            object.__delattr__(owner, name)
        elif any(map(operands.is_float, trees.leaves(value))):
            raise TypeError(
                f"{type(owner).__name__}.{name} is not a field, so its derivative would be lost. "
                "If it is computed from the fields, make it a property; if not, declare it with "
                "dataclasses.field(init=False)"
            )


class _Outputs:
    """The leaves of a function's result, and the memory of each that is a float."""

    def __init__(self, result: Any) -> None:
        self.leaves = trees.leaves(result)
        self.views = [view_or_array(x) if operands.is_float(x) else None for x in self.leaves]
        if not any(self.views):
            raise TypeError(
                "a function that is differentiated must give floats or arrays of floats, alone or "
                f"in tuples and dataclasses, and this one gave {result!r}"
            )


class _Pullback:
    """Runs a function on a tape. A call then takes a cotangent of its result to the arguments."""

    def __init__(self, f: Function, arguments: _Arguments, has_aux: bool, is_kept: bool) -> None:
        """Unless it `is_kept`, it is called once, before anything can change an array."""
        self._arguments, self._is_kept = arguments, is_kept
        with Tape() as tape:
            self._inputs = [view and tape.place(_real(view)) for view in arguments.pairs()[1]]
            result, aux = _split(f(*arguments.stand_ins()), has_aux)
            self.result = trees.mapped(lambda leaf: leaf, result)
            self._outputs = _places(tape, _Outputs(result).views)
            if is_kept:
                tape.move_saved()
        self._steps = tape.steps
        self.value, self.aux = trees.mapped(arguments.as_result, result), _finished(aux)

    def __repr__(self) -> str:
        return "<gpukern pullback>"

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        recording.leave("differentiation", "Do it outside the capture.")
        adjoints = Adjoints()
        given = trees.matching(self.result, cotangent, "the cotangent")
        for leaf, place, (name, each) in zip(
            trees.leaves(self.result), self._outputs, given, strict=True
        ):
            if seed := operands.seed(each, leaf, name):
                refuse_second_order(levels.current(), [seed])
                if place:
                    transfer.assign(adjoints.view(place), seed)
        run_backward(self._steps.copy() if self._is_kept else self._steps, adjoints)
        gradients = (
            place and operands.in_kind_of(leaf, adjoints.view(place))
            for leaf, place in zip(self._arguments.leaves, self._inputs, strict=True)
        )
        return trees.rebuilt(self._arguments.tree, gradients)  # type: ignore[no-any-return]


def _places(tape: Tape, outputs: Sequence[View | None]) -> list[Place | None]:
    """Where each cotangent is assigned. Outputs that may share elements are copied apart first."""
    places: list[Place | None] = []
    owners = set()
    for view in outputs:
        if view is None or not tape.is_active(_real(view)):
            places.append(None)
            continue
        if id(view.owner) in owners or ordering.may_overlap_itself(view):
            assert view.device
            places.append(tape.place(transfer.copy(view, view.device, view.dtype)))
        else:
            places.append(tape.place(view))
        owners.add(id(view.owner))
    return places


def _real(view: View) -> View:
    """Libraries disagree on whether the gradient by a complex number is conjugated."""
    if view.dtype.kind == "c":
        raise TypeError(
            "in reverse mode, arguments and results must be real; pass or return z.real and z.imag"
        )
    return view


def _one_for(result: Any) -> float:
    if not operands.is_float(result) or (view := view_or_array(result)).dtype.names:
        raise TypeError(
            f"a gradient is of one float, and the function gave a {type(result).__name__}. "
            "Use has_aux=True to give more beside it, or gk.vjp"
        )
    if view.shape:
        raise TypeError(
            f"a gradient is of one float, and the function gave an array of shape {view.shape}. "
            "Sum it, or use gk.vjp"
        )
    return np.float32(1)  # type: ignore[return-value]


def _split(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"with has_aux=True the function must give a pair, and it gave {result!r}")
    return result[0], result[1]


def _finished(aux: Any) -> Any:
    """Is the very same object, unless it holds recorded numbers."""
    has_numbers = any(isinstance(leaf, recording.Recorded) for leaf in trees.leaves(aux))
    return trees.mapped(plain, aux) if has_numbers else aux


def _positions(numbers: Sequence[int], count: int) -> list[int]:
    for number in numbers:
        if not -count <= number < count:
            raise TypeError(
                f"argnums has {number}, and the function was given {count} positional arguments"
            )
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums names an argument twice: {tuple(numbers)}")
    return positions


def _require_function(f: Any) -> None:
    if not callable(f) or hasattr(type(f), "forall"):
        raise TypeError(
            f"only a function can be differentiated, not {f!r}. For a kernel, write one that "
            "launches it and returns the result"
        )
