"""Puts a host function that returns a flat row of tensors into PyTorch's dispatcher."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gpukern.runtime.tensors import skipping_launches


class FlatOperator(torch.library.CustomOpDef):  # type: ignore[misc]
    """As a `CustomOpDef`, it is understood by `opcheck` and the rest of `torch.library`."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Sequence[Any]],
        parameters: Sequence[inspect.Parameter],
        count: int,
        mutates: Sequence[str] = (),
    ) -> None:
        names = [parameter.name for parameter in parameters]

        def run(*args: Any, **kwargs: Any) -> Any:
            # PyTorch itself would drop the tangents, and report a derivative of zero.
            if torch.autograd.forward_ad._current_level >= 0:
                raise NotImplementedError(f"{name} has no forward-mode derivative")
            row = function(*args, **kwargs)
            return row[0] if count == 1 else tuple(row) or None

        def run_watched(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(zip(names, args, strict=False))
            versions = [
                (parameter, tensor, tensor._version)
                for parameter, tensor in tensors_in(arguments)
                if parameter not in mutates and not tensor.is_inference()
            ]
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
    name: str, parameters: Sequence[inspect.Parameter], count: int, mutates: Sequence[str]
) -> str:
    def prototype() -> None: ...

    row: Any = tuple
    returns = None if count == 0 else Tensor if count == 1 else row[(Tensor,) * count]
    vars(prototype)["__signature__"] = inspect.Signature(parameters, return_annotation=returns)
    try:
        return str(torch.library.infer_schema(prototype, mutates_args=mutates))
    except ValueError as error:
        reason = str(error).removeprefix("infer_schema(func): ").partition(" The valid types")[0]
        raise TypeError(f"{name} has no PyTorch schema: {reason}") from None
