"""`gk.checkpoint`: runs a function again in the backward pass, in place of keeping its steps.

The first run notes the memory from outside that the function uses. The second finds that memory as
the first did, and numbers its slots alike, so its steps fit between the others of the tape.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.errors import GradientError, Span, users_line
from gpukern.gradients import levels, memory, trees
from gpukern.gradients.bindings import Bindings
from gpukern.gradients.calls import Flow, Form, KernelCall
from gpukern.gradients.levels import Shadow, copy_with_shadows
from gpukern.gradients.saving import Saved, block_of, span_of
from gpukern.gradients.tape import Adjoints, Outcome, Tape, run_backward
from gpukern.jit import devices, transfer
from gpukern.jit.bodies import PythonBody
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident, View

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def checkpoint(g: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """`g`, of which reverse mode keeps only the inputs. It is run again in the backward pass.

    It must do the same work both times.

    >>> import numpy as np, gpukern as gk
    >>> twice = gk.checkpoint(lambda x: np.sin(np.sin(x)))
    >>> gk.grad(lambda x: twice(twice(x)).sum())(np.zeros(2)).tolist()
    [1.0, 1.0]
    """
    if not callable(g):
        raise TypeError(f"gk.checkpoint needs a function, not {type(g).__name__}")

    @functools.wraps(g, updated=())
    def checkpointed(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        tape = levels.current()
        if not isinstance(tape, Tape) or not tape.keeps_steps:
            return g(*args, **kwargs)
        return _run_first(tape, g, args, kwargs)  # type: ignore[no-any-return]

    return checkpointed


def _run_first(tape: Tape, g: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = [*map(_settled, args)], {name: _settled(x) for name, x in kwargs.items()}
    arguments = trees.mapped(_snapshot, (args, kwargs))
    bindings = Bindings([g, *args, *kwargs.values()])
    first, device, span = tape.slots, devices.device(None), users_line()
    journal = _Journal(tape, saves=True)
    tape.observers.append(journal)
    tape.keeps_steps, tape.outcomes = False, []
    try:
        result = g(*args, **kwargs)
    except Exception as error:
        tape.spoil(error)  # If it is caught, no step has what the function did before it.
        raise
    finally:
        tape.keeps_steps = True
        tape.observers.remove(journal)
    slots = range(first, tape.slots)
    inputs, digest = journal.inputs(), journal.digest
    outcomes, tape.outcomes = tape.outcomes, []
    tape.steps.append(_Rerun(g, arguments, bindings, device, span, inputs, digest, slots, outcomes))
    return result


def _settled(argument: Any) -> Any:
    """A fused function's stand-in would put off the work until after the checkpoint."""
    is_stand_in = isinstance(argument, Resident) and not issubclass(type(argument), Resident)
    return DeviceArray(argument._view) if is_stand_in else argument


def _snapshot(leaf: Any) -> Any:
    return leaf.copy("K") if type(leaf) is np.ndarray else leaf


class _Input(NamedTuple):
    """Memory from before a checkpoint, as its function first found it."""

    block: View
    saved: Saved
    shadow: Shadow | None


class _Journal:
    """A tape's `Observer` for one run. Its `digest` is equal for two runs that do the same work."""

    def __init__(self, tape: Tape, saves: bool) -> None:
        self.digest = 0
        self._tape, self._saves = tape, saves
        self._made: dict[int, int] = {}
        """By the id of its owner, the number of each allocation that the run has made."""
        self._count = 0
        self._kernels: dict[Form, tuple[Flow, int]] = {}
        self._inputs: dict[tuple[int, int, int], _Input] = {}

    def inputs(self) -> list[_Input]:
        return list(self._inputs.values())

    def allocate(self, owner: object) -> None:
        self._made[id(owner)] = self._count
        self._count += 1

    def launch(self, call: KernelCall, leaves: dict[int, View], found: Flow) -> None:
        form = call.form()
        if (known := self._kernels.get(form)) is None or known[0] is not found:
            known = self._kernels[form] = found, _digest_of(call, found)
        places = map(self._place, leaves.values())
        words = repr(call.call._words)  # Python gives -1 and -2 one hash.
        self.digest = hash((self.digest, known[1], words, *places))

    def use(self, view: View, writes: bool) -> None:
        self.digest = hash((self.digest, view[2:5], writes, self._place(view)))

    def _place(self, view: View) -> object:
        """What identifies the values of a view in either run."""
        owner: Any = view.owner
        if type(owner) not in memory.OWN:
            return zlib.crc32(transfer.inspected(view).tobytes())
        offset = view.address - owner.buffer.address
        if (number := self._made.get(id(owner))) is not None:
            return number, offset
        start, end = span_of(view)
        if self._saves and start < end and (key := (id(owner), start, end)) not in self._inputs:
            shadow = self._tape.allocation(view).shadow
            self._inputs[key] = _Input(block_of(view), self._tape.save(view, start, end), shadow)
        return id(owner), offset


class _Rerun(NamedTuple):
    """The step of a checkpoint."""

    function: Callable[..., Any]
    arguments: Any
    bindings: Bindings
    device: Device
    """The one that was current."""
    span: Span | None
    inputs: list[_Input]
    digest: int
    slots: range
    outcomes: list[Outcome]

    def reverse(self, adjoints: Adjoints) -> None:
        changed = [each for each in self.inputs if each.saved.block.owner is not each.block.owner]
        present = [Saved(each.block).move() for each in changed]
        try:
            # A block that was first used later may overlap an earlier one, and have its updates.
            for each in reversed(changed):
                copy_with_shadows(each.block, each.saved.block)
            run_backward(self._record(), adjoints)
        finally:
            for each, values in zip(changed, present, strict=True):
                copy_with_shadows(each.block, values.block)

    def _record(self) -> Any:
        args, kwargs = trees.mapped(_snapshot, self.arguments)
        with self.bindings.rewound(), self.device, Tape(self.slots.start, self.outcomes) as tape:
            for each in reversed(self.inputs):
                tape.allocation(each.block).shadow = each.shadow
            tape.observers.append(journal := _Journal(tape, saves=False))
            self.function(*args, **kwargs)
        tape.observers.clear()
        if journal.digest != self.digest:
            raise GradientError(
                "a checkpoint's function did other work when it was run again for the gradient",
                self.span,
                "Pass it as arguments the host arrays and other values that change, and draw "
                "random numbers outside it.",
            )
        return tape.steps


def _digest_of(call: KernelCall, found: Flow) -> int:
    """Of all but a launch's arguments. It is the same for a kernel that each run defines anew."""
    body = call.versions.body
    code = body.function.__code__ if isinstance(body, PythonBody) else body.key
    read = (getattr(capture, "value", None) for capture in found.captures)
    numbers = (repr(each) for each in read if isinstance(each, int | float | complex | np.number))
    return hash((code, call.form().digest, found.active, repr(call.call.arguments), *numbers))
