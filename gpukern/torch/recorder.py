"""Follows an operator that is run again under autograd, and hands each launch to it as a step."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gpukern.errors import GradientError, users_line
from gpukern.gradients.calls import KernelCall, flow
from gpukern.gradients.coverage import has_floats
from gpukern.jit import transfer
from gpukern.runtime.device import Device, recorder
from gpukern.runtime.memory import lender
from gpukern.runtime.tensors import view_of_tensor
from gpukern.runtime.views import View
from gpukern.torch.launches import base_of, is_block, launch_as_step
from gpukern.torch.registration import can_vary, untracked

_WAY_OUT = "Use gk.stop_gradient(x) if it needs no gradient, or give the operator a .backward."
_READING = frozenset({"item", "tolist", "numpy", "__array__", "__float__", "__complex__"})
_OWN_READER = view_of_tensor.__code__
_MAKING = re.compile(r"\w+_like|new|new_(?!tensor)\w+")
"""The functions that take only a shape or a type from their first tensor."""


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    """A `recording.Tracker` for the tensors that require grad. It refuses what would lose that."""

    defers = False

    def __init__(self, name: str, order: int) -> None:
        """`order` is how many times autograd will go through the launches."""
        super().__init__()
        self.name, self.order = name, order
        self.thread: int | None = None

    def __enter__(self) -> None:
        self.thread = threading.get_ident()
        self._token = recorder.set(self)
        super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        recorder.reset(self._token)
        self.thread = None

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is torch._C._set_grad_enabled and not args[0] and torch.is_grad_enabled():
            self.refuse("torch.no_grad()")
        name = _name_of(function)
        if torch.is_inference_mode_enabled():
            self.refuse("torch.inference_mode()")
        sources = args[1:2] if name == "new_tensor" else args[:1]
        if not (sources and isinstance(sources[0], Tensor)):
            sources = tree_leaves(sources)
        is_active = any(map(_requires_grad, sources))
        if is_active and (
            name in _READING or (name == "view" and isinstance(args[-1], torch.dtype))
        ):
            self.refuse(f"{name}()")
        if is_active and name == "data_ptr" and sys._getframe(1).f_code is not _OWN_READER:
            self.refuse("handing its address to other code")
        result = function(*args, **(kwargs or {}))
        is_constant = isinstance(result, Tensor) and can_vary(result) and not result.requires_grad
        if is_active and is_constant and not _MAKING.fullmatch(name):
            self.refuse(f"{name}()")
        return result

    def refuse(self, action: str, remedy: str = _WAY_OUT) -> NoReturn:
        problem = f"{self.name} is being differentiated, and {action} would lose a gradient"
        raise GradientError(problem, users_line(), remedy)

    def is_recording(self) -> bool:
        return self.thread == threading.get_ident()

    def allocate(self, device: Device, nbytes: int) -> Any:
        return lender(device, nbytes)()

    def has_values(self, view: View) -> bool:
        return True

    def has_derivative(self, view: View) -> bool:
        return bool(view.size) and _requires_grad(view.owner)

    def leave(self, action: str, remedy: str, views: Sequence[View] | None) -> None:
        if views is None or any(map(self.has_derivative, views)):
            self.refuse(action)

    def element(self, view: View) -> NoReturn:
        self.refuse("taking a number from a tensor")

    def assign(self, target: View, source: View) -> bool:
        self.leave("a copy that PyTorch does not make", "", (target, source))
        with untracked():
            transfer.assign(target, source)
        return True

    def note_use(self, view: View, writes: bool) -> None:
        """What a launch needs later has been copied, so no use matters."""

    note_other_thread = note_use

    def launch(self, *arguments: Any) -> None:
        call = KernelCall(*arguments)
        views = call.views()
        given = frozenset(leaf for leaf, view in views.items() if self.has_derivative(view))
        with untracked(), torch._C.DisableTorchFunction():
            found = flow(call, given) if given else None
            receivers = sorted(found.active & found.written) if found else []
            receivers = [x for x in receivers if views[x].size and has_floats(views[x].dtype)]
            if not (found and receivers):
                with torch.no_grad():  # No gradient is lost, so there is none to warn of.
                    call.launch()
                return
            for leaf, name in zip(views, call.call.view_names, strict=True):
                if leaf in receivers and not is_block(base_of(views[leaf])):
                    self.refuse(
                        f"writing to {call.call.describe(name)}",
                        "Make that a dense tensor of floats, as torch.empty does.",
                    )
            written = _distinct(base_of(views[leaf]) for leaf in receivers)
            blocks = _distinct([*written, *(base_of(views[leaf]) for leaf in sorted(given))])
            launch_as_step(self.name, call, found, blocks, len(written), self.order)


def require_closed(name: str, arguments: Sequence[Tensor], results: Sequence[Any]) -> None:
    """Autograd asks an operator only for the gradients of its arguments."""
    pending, seen = [each.grad_fn for each in results if each is not None], {None}
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        pending += (earlier for earlier, _ in node.next_functions)
        if (leaf := getattr(node, "variable", None)) is not None and all(
            leaf is not each for each in arguments
        ):
            raise GradientError(
                f"{name} uses a tensor that requires grad and is not one of its arguments, so "
                f"a parameter of shape {tuple(leaf.shape)} would lose a gradient",
                users_line(),
                "Pass it as an argument, or use gk.stop_gradient(x) if it needs no gradient.",
            )


def _name_of(function: Any) -> str:
    """That of a function, or of the property that it reads."""
    name = getattr(function, "__name__", "")
    return getattr(function.__self__, "__name__", name) if name == "__get__" else name


def _requires_grad(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()


def _distinct(tensors: Any) -> list[Tensor]:
    return [*{id(each): each for each in tensors}.values()]
