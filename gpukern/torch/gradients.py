"""Registers an operator's gradient, as a second operator so that torch.compile can trace it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from torch import Tensor

from gpukern.torch.derivatives import DifferentiableOperator
from gpukern.torch.registration import as_row, mentions_tensor, shares_memory
from gpukern.torch.results import Nesting

_OUTPUT = "output"


class Gradient:
    """Its operator takes the result's gradients, then the inputs and the results asked for."""

    def __init__(
        self,
        name: str,
        parameters: Mapping[str, Parameter],
        result: Nesting,
        function: Callable[..., Any],
    ) -> None:
        self._name, self._result, self._function = name, result, function
        self._names = list(parameters)
        self._tensors = _tensor_parameters(name, parameters)
        asked = _requests(name, parameters, function)
        self._inputs = [each for each in asked if each in parameters]
        self._wants_output = len(asked) > len(self._inputs)

        results = range(result.count)
        annotations = {f"grad_{position}": Tensor | None for position in results}
        annotations |= {f"input_{each}": parameters[each].annotation for each in self._inputs}
        if self._wants_output:
            annotations |= {f"output_{position}": Tensor for position in results}
        flat = [
            Parameter(each, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
            for each, annotation in annotations.items()
        ]
        count = len(self._tensors)
        self._operator = DifferentiableOperator(f"{name}_backward", self._run, flat, count)

    def save(
        self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None
    ) -> None:
        given = dict(zip(self._names, inputs, strict=False)) | (keyword_only_inputs or {})
        values = [given[each] for each in self._inputs]
        if self._wants_output:
            values += as_row(output)
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in values))
        ctx.plain_values = [None if isinstance(value, Tensor) else value for value in values]

    def propagate(self, ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved = zip(ctx.saved_tensors, ctx.plain_values, strict=True)
        values = (plain if tensor is None else tensor for tensor, plain in saved)
        found = dict(zip(self._tensors, as_row(self._operator(*gradients, *values)), strict=True))
        needs = zip(self._names, ctx.needs_input_grad, strict=False)
        return tuple(found[each] if is_needed else None for each, is_needed in needs)

    def _run(self, *args: Any) -> list[Tensor | None]:
        result = self._result
        requested = dict(zip(self._inputs, args[result.count :], strict=False))
        if self._wants_output:
            requested[_OUTPUT] = result.build(args[-result.count :])
        row = as_row(self._function(result.build(args), **requested))
        if len(row) != len(self._tensors) or not all(isinstance(x, Tensor | None) for x in row):
            raise TypeError(
                f"the gradient of {self._name} must return a tensor or None for each of "
                f"({', '.join(self._tensors)}), not ({', '.join(type(x).__name__ for x in row)})"
            )
        # An operator's results must be new, yet a sum's gradient is just what it was given.
        fresh: list[Tensor | None] = []
        for tensor in row:
            others = (other for other in (*args, *fresh) if isinstance(other, Tensor))
            is_shared = tensor is not None and any(shares_memory(tensor, x) for x in others)
            fresh.append(tensor.clone() if is_shared else tensor)
        return fresh


def _tensor_parameters(name: str, parameters: Mapping[str, Parameter]) -> list[str]:
    found = [each for each, item in parameters.items() if mentions_tensor(item.annotation)]
    for each in found:
        if parameters[each].annotation not in (Tensor, Tensor | None):
            raise TypeError(f"{name} cannot have a gradient, as '{each}' is a list of tensors")
    if not found:
        raise TypeError(f"{name} cannot have a gradient, as it takes no tensor")
    return found


def _requests(
    name: str, parameters: Mapping[str, Parameter], function: Callable[..., Any]
) -> list[str]:
    own = list(inspect.signature(function).parameters.values())
    if not own or own[0].kind > Parameter.POSITIONAL_OR_KEYWORD:
        raise TypeError(f"the gradient of {name} must take the gradient of the result first")
    known = dict.fromkeys([*parameters, _OUTPUT])
    for item in own[1:]:
        if item.name not in known:
            raise TypeError(
                f"the gradient of {name} asks for '{item.name}', which is not among: "
                f"{', '.join(known)}"
            )
    return [item.name for item in own[1:]]
