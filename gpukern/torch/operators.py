"""The `@op` decorator, and the object that it makes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from gpukern.runtime import recording
from gpukern.runtime.tensors import check_constant, constant_operator, warn_of_lost_gradient
from gpukern.torch.derivatives import DifferentiableOperator, is_transformed
from gpukern.torch.gradients import Gradient
from gpukern.torch.registration import as_row, tensors_in
from gpukern.torch.results import NOTHING, annotations_of, nesting_of

_Gradient = TypeVar("_Gradient", bound=Callable[..., Any])


class Operator(DifferentiableOperator):
    """A PyTorch operator that is called as its function was. `@op` makes one."""

    def __init__(self, name: str, function: FunctionType, mutates: tuple[str, ...]) -> None:
        scope = _closure_of(function)
        hints = annotations_of(function, scope)
        parameters = {
            each: parameter.replace(annotation=hints.get(each, parameter.empty))
            for each, parameter in inspect.signature(function).parameters.items()
        }
        for each in mutates:
            if each not in parameters:
                raise ValueError(f"mutates names '{each}', which is not a parameter of {name}")
        if "return" not in hints:
            raise TypeError(f"{name} needs a return annotation, such as -> torch.Tensor")
        path = f"the result of {name}"
        if hints["return"] is not NOTHING.kind:
            result = nesting_of(hints["return"], path, scope)
        elif mutates:
            result = NOTHING
        else:
            raise TypeError(f"{name} returns nothing, so it must name what it writes in mutates=")

        def flattened(*args: Any, **kwargs: Any) -> list[torch.Tensor]:
            # What PyTorch does in the function would be done once, and not at each replay.
            recording.leave("a PyTorch operator", "Capture it with torch.cuda.graph instead.")
            if mutates or not _is_constant(args):
                return list(result.flatten(function(*args, **kwargs), path))
            token = constant_operator.set(name)
            try:
                with torch._C._InferenceMode(False):  # The dispatcher has turned autograd off.
                    row = list(result.flatten(function(*args, **kwargs), path))
                check_constant(row)
            finally:
                constant_operator.reset(token)
            return row

        super().__init__(name, flattened, list(parameters.values()), result.count, mutates)
        functools.update_wrapper(self, function, updated=())
        self._parameters = parameters
        self._mutated = tuple((list(parameters).index(each), each) for each in mutates)
        if mutates:  # So torch.compile gives the warning as it traces. This imports its tracer.
            torch.compiler.assume_constant_result(_warn_of_write)
        self._floats = tuple(
            (position, each)
            for position, (each, parameter) in enumerate(parameters.items())
            if parameter.annotation in (float, float | None)
        )
        self._result = result

    def __repr__(self) -> str:
        return f"<gpukern operator {self._overload._schema}>"

    def __reduce__(self) -> str:
        """A model that holds an operator can be copied, and pickled as if it held a function."""
        return str(self.__qualname__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for position, name in self._floats:
            value = args[position] if position < len(args) else kwargs.get(name)
            if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
                raise TypeError(
                    f"argument '{name}' of {self._full_name} requires grad, and as a float it "
                    "would get none; annotate it as a Tensor, or pass it detached"
                )
        if not torch.compiler.is_dynamo_compiling():
            if isinstance(recording.tracking(), TorchFunctionMode) and not self.has_own_gradient:
                # It is part of an operator that is being differentiated, launch by launch.
                return self._result.build(self._function(*args, **kwargs))
            if self._is_differentiable and is_transformed():
                return self._result.build(self.transformed(*args, **kwargs))
        for position, name in self._mutated:
            value = args[position] if position < len(args) else kwargs.get(name)
            for _, tensor in tensors_in({name: value}):
                if tensor.requires_grad and torch.is_grad_enabled():
                    raise ValueError(
                        f"argument '{name}' of {self._full_name} requires grad, and autograd "
                        "cannot follow a write to it; call the operator under torch.no_grad()"
                    )
        if self._mutated and torch.is_grad_enabled():
            for name, tensor in tensors_in(
                dict(zip(self._parameters, args, strict=False)) | kwargs
            ):
                if tensor.requires_grad:
                    _warn_of_write(name, self._full_name)
        return self._result.build(as_row(self._overload(*args, **kwargs)))

    def backward(self, function: _Gradient) -> _Gradient:
        """Registers the gradient, which may launch kernels as the operator does.

        Its first parameter gets the gradient of the result. Each further one has the name of one of
        the operator's, or is `output`; only these are saved. It returns a gradient, or `None`, for
        each tensor parameter.

        >>> import torch, gpukern as gk
        >>> @gk.torch.op("example::exp")
        ... def exp(x: torch.Tensor) -> torch.Tensor:
        ...     return x.exp()
        >>> @exp.backward
        ... def exp_gradient(grad, output):
        ...     return grad * output
        >>> x = torch.zeros(2, requires_grad=True)
        >>> exp(x).sum().backward()
        >>> x.grad
        tensor([1., 1.])
        """
        if self._mutated:
            raise TypeError(
                f"{self._full_name} writes to its arguments, so PyTorch allows it no gradient; "
                "return a new tensor instead"
            )
        gradient = Gradient(self._full_name, self._parameters, self._result, function)
        self.register_autograd(gradient.propagate, setup_context=gradient.save)
        return function


def op(name: str, *, mutates: str | Iterable[str] = ()) -> Callable[[Callable[..., Any]], Operator]:
    """Makes an operator of a function that allocates tensors and launches kernels.

    The schema comes from the annotations. `mutates` names the arguments that are written in place.

    >>> import torch, gpukern as gk
    >>> @gk.kernel
    ... def square_kernel(x, out):
    ...     i = gk.grid(1)
    ...     out[i] = x[i] * x[i]
    >>> @gk.torch.op("example::square")
    ... def square(x: torch.Tensor) -> torch.Tensor:
    ...     out = torch.empty_like(x)
    ...     square_kernel.forall(x.shape)(x, out)
    ...     return out
    >>> square(torch.arange(4.0))
    tensor([0., 1., 4., 9.])
    >>> square(torch.empty(7, device="meta")).shape
    torch.Size([7])
    """
    if not isinstance(name, str):
        raise TypeError('an operator needs a name: write @gk.torch.op("namespace::name")')
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"an operator's name is 'namespace::name', in ASCII, not {name!r}")
    written = (mutates,) if isinstance(mutates, str) else tuple(mutates)

    def decorate(function: Callable[..., Any]) -> Operator:
        if not isinstance(function, FunctionType):
            raise TypeError(
                "@gk.torch.op needs a Python function that launches kernels, "
                f"not {type(function).__name__}"
            )
        return Operator(name, function, written)

    return decorate


def _warn_of_write(parameter: str, operator: str) -> None:
    warn_of_lost_gradient(
        f"argument '{parameter}' of {operator}", "what an operator writes in place"
    )


def _is_constant(args: tuple[Any, ...]) -> bool:
    """Whether autograd is on, and yet will never ask for the gradient of a call."""
    is_followed = torch._C._any_requires_grad(*args) or recording.tracking()
    return torch.is_grad_enabled() and not is_followed and not torch.is_inference_mode_enabled()


def _closure_of(function: FunctionType) -> dict[str, Any]:
    """Where a postponed annotation finds a class that is local to another function."""
    scope = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            scope[name] = cell.cell_contents
    return scope
