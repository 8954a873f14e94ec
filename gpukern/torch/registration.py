"""Puts a host function that returns a flat row of tensors into PyTorch's dispatcher."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gpukern.runtime import recording
from gpukern.runtime.device import recorder
from gpukern.runtime.tensors import skipping_launches

tangents_are_followed = ContextVar("tangents_are_followed", default=False)
"""Whether the caller of an operator sees to its derivative in forward mode."""


class FlatOperator(torch.library.CustomOpDef):  # type: ignore[misc]
    """As a `CustomOpDef`, it is understood by `opcheck` and the rest of `torch.library`."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Sequence[Any]],
        parameters: Sequence[inspect.Parameter],
        count: int | None,
        mutates: Sequence[str] = (),
    ) -> None:
        """It gives `count` tensors or, if that is `None`, a list of them."""
        names = [parameter.name for parameter in parameters]

        def run(*args: Any, **kwargs: Any) -> Any:
            # PyTorch itself would drop the tangents, and report a derivative of zero.
            if torch.autograd.forward_ad._current_level >= 0 and not tangents_are_followed.get():
                where = "" if mutates else " when it is called through torch.ops"
                raise NotImplementedError(f"{name} has no forward-mode derivative{where}")
            row = function(*args, **kwargs)
            if count is None:
                return row
            return row[0] if count == 1 else tuple(row) or None

        def run_watched(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(zip(names, args, strict=False))
            versions = [
                (parameter, tensor, tensor._version)
                for parameter, tensor in tensors_in(arguments)
                if parameter not in mutates and not tensor.is_inference()
            ]
            if (tracker := recording.tracking()) and isinstance(tracker, TorchFunctionMode):
                # Another operator is being differentiated. Autograd takes this one as a whole.
                if mutates and any(tensor.requires_grad for _, tensor in tensors_in(arguments)):
                    tracker.leave(f"calling {name} through torch.ops", "", None)
                with untracked():
                    result = run(*args, **kwargs)
            else:
                result = run(*args, **kwargs)
            for parameter, tensor, version in versions:
                if tensor._version != version:
                    _explain_write(name, parameter, tensor, arguments, mutates)
            return result

        def run_for_shapes(*args: Any, **kwargs: Any) -> Any:
            token = skipping_launches.set(True)
            try:
                return run(*args, **kwargs)
            finally:
                skipping_launches.reset(token)

        namespace, _, short_name = name.partition("::")
        super().__init__(namespace, short_name, _schema(name, parameters, count, mutates), run)
        self.register_kernel(None, run_watched)
        self.register_fake(run_for_shapes)
        self._overload = getattr(getattr(torch.ops, namespace), short_name).default


@contextmanager
def untracked() -> Iterator[None]:
    token = recorder.set(None)
    try:
        yield
    finally:
        recorder.reset(token)


def can_vary(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def mentions_tensor(annotation: Any) -> bool:
    return annotation is Tensor or any(map(mentions_tensor, typing.get_args(annotation)))


def as_row(result: Any) -> tuple[Any, ...]:
    """What the dispatcher returned for an operator with at least one result, or `(None,)`."""
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def tensors_in(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for name, value in arguments.items():
        for item in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(item, Tensor):
                yield name, item


def shares_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage()


def _explain_write(
    name: str, parameter: str, tensor: Tensor, arguments: Mapping[str, Any], mutates: Sequence[str]
) -> None:
    """Raises, unless the version moved because a declared argument views the same tensor."""
    declared = (other for owner, other in tensors_in(arguments) if owner in mutates)
    if not any(shares_memory(tensor, other) for other in declared):
        raise RuntimeError(
            f"{name} wrote to its argument '{parameter}', which torch.compile would not know; "
            "write to a copy, or name the argument in mutates="
        )


def _schema(
    name: str, parameters: Sequence[inspect.Parameter], count: int | None, mutates: Sequence[str]
) -> str:
    def prototype() -> None: ...

    row: Any = tuple
    returns: Any = list[Tensor]
    if count is not None:
        returns = None if count == 0 else Tensor if count == 1 else row[(Tensor,) * count]
    vars(prototype)["__signature__"] = inspect.Signature(parameters, return_annotation=returns)
    try:
        return str(torch.library.infer_schema(prototype, mutates_args=mutates))
    except ValueError as error:
        reason = str(error).removeprefix("infer_schema(func): ").partition(" The valid types")[0]
        raise TypeError(f"{name} has no PyTorch schema: {reason}") from None
