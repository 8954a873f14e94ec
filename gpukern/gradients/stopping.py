"""`gk.stop_gradient`, where it is called on the host."""

from __future__ import annotations

import sys
from typing import Any

from gpukern.gradients import operands, trees
from gpukern.jit import transfer
from gpukern.jit.foreign import is_jax
from gpukern.jit.objects import is_plain_object, own_attributes
from gpukern.runtime import recording
from gpukern.runtime.tensors import is_tensor
from gpukern.runtime.views import Resident


def stop_gradient(value: Any) -> Any:
    """The value, with a plain number for each recorded one and a copy of each device array."""
    result = trees.mapped(_constant, value)
    for owner, name, extra in trees.extras(result):
        object.__setattr__(owner, name, stop_gradient(extra))
    return result


def _constant(leaf: Any) -> Any:
    if isinstance(leaf, recording.Recorded):
        return leaf.value
    if isinstance(leaf, Resident):
        # It is a copy with or without a derivative, so that writing to it always means the same.
        return operands.array_like(leaf, transfer.detached(leaf._view))
    if is_jax(leaf):
        return sys.modules["jax"].lax.stop_gradient(leaf)
    if is_tensor(leaf):
        with sys.modules["torch"]._C.DisableTorchFunction():  # An operator refuses a plain detach.
            return leaf.detach().clone()
    if is_plain_object(leaf) and any(map(_may_vary, trees.leaves(own_attributes(leaf)))):
        raise TypeError(
            f"gk.stop_gradient cannot copy a {type(leaf).__name__}; make its class a dataclass, or "
            "apply it to each attribute"
        )
    return leaf


def _may_vary(value: Any) -> bool:
    return isinstance(value, Resident | recording.Recorded)
