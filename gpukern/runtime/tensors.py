"""Reads PyTorch's tensors, and keeps autograd informed of writes. It never imports PyTorch.

`__dlpack__` will not do: it is slow, refuses what requires grad, and loses the negation bit.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

import numpy as np

from gpukern.errors import GradientError, users_line, warn
from gpukern.runtime.views import View
from gpukern.types import BFLOAT16

_Function = TypeVar("_Function", bound=Callable[..., Any])

skipping_launches = ContextVar("skipping_launches", default=False)
"""Whether an operator is being run on fake tensors, for the shapes of its results alone."""

constant_operator = ContextVar[str | Literal[False]]("constant_operator", default=False)
"""The name of the operator that is running, if autograd is on and takes its result as constant."""

_NOT_IN_A_GRAPH = (
    "a gpukern launch cannot be part of a graph; move it into a function decorated with "
    "@gk.torch.op, or compile without fullgraph=True"
)
_NUMPY_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 "
    "complex64 complex128"
)


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_plain(tensor: object) -> bool:
    """Whether a tensor is of one of PyTorch's own classes, which override none of its methods."""
    torch = sys.modules["torch"]
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def view_of_tensor(tensor: Any) -> View:
    """The tensor's memory, with no device filled in."""
    torch = sys.modules["torch"]
    if tensor.is_meta or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise _without_memory(tensor)
    if not (tensor.is_cpu or tensor.is_cuda):
        raise TypeError(f"it is on {tensor.device}, which no target reaches")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("a sparse or nested tensor has no strides; pass the dense tensors in it")
    if tensor.is_neg():
        raise ValueError("its memory has yet to be negated; pass x.resolve_neg()")
    if tensor.is_conj():
        raise ValueError("its memory has yet to be conjugated; pass x.resolve_conj()")
    dtype = _dtype_of(tensor.dtype)
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        raise _without_memory(tensor) from None
    # A storage that has been freed, as sharded training does, starts at address zero.
    if address == tensor.storage_offset() * dtype.itemsize and tensor.numel():
        raise _without_memory(tensor)
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    return View(None, address, tuple(tensor.shape), strides, dtype, True, tensor)


def is_recorded(tensor: Any) -> bool:
    """Whether autograd would record an operation on the tensor."""
    return tensor.requires_grad and sys.modules["torch"].is_grad_enabled()  # type: ignore[no-any-return]


def check_constant(values: Iterable[Any]) -> None:
    """For what a `constant_operator` launches a kernel on, or returns."""
    if (name := constant_operator.get()) and any(is_tensor(x) and is_recorded(x) for x in values):
        raise GradientError(
            f"{name} uses a tensor that requires grad and is not one of its arguments, which "
            "would lose a gradient",
            users_line(),
            "Pass it as an argument. If it needs no gradient, use gk.stop_gradient(x), or call the "
            "operator under torch.no_grad().",
        )


def warn_of_lost_gradient(description: str, what: str) -> None:
    warn(
        f"{description} requires grad, and the gradient stops here: autograd does not record "
        f"{what}. If that is meant, pass x.detach() or use torch.no_grad(); if not, launch from a "
        "@gk.torch.op that returns new tensors",
        UserWarning,
    )


def check_write(tensor: Any, description: str) -> None:
    """PyTorch's rule for its own in-place operations."""
    if is_recorded(tensor) and (tensor.is_leaf or _base_of(tensor).is_leaf):
        raise ValueError(
            f"{description} is a leaf that requires grad, or a view of one, and the kernel writes "
            "to it; launch under torch.no_grad(), or pass a copy"
        )


def announce_write(tensor: Any, description: str) -> None:
    """Tells autograd that the tensor's value is gone, and that its history no longer gives it."""
    if is_recorded(tensor):
        _overwritten().apply(_base_of(tensor), description)
    else:
        version_mover()((tensor,))


def version_mover() -> Callable[[tuple[Any, ...]], None]:
    """The function that tells autograd that what it saved of some tensors is gone."""
    # The public torch.autograd.graph.increment_version only wraps this, at twice the cost.
    return sys.modules["torch"]._C._increment_version  # type: ignore[no-any-return]


def _base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


@functools.cache
def _overwritten() -> Any:
    class Overwritten(sys.modules["torch"].autograd.Function):  # type: ignore[misc]
        """An in-place operation that has no gradient."""

        @staticmethod
        def forward(ctx: Any, tensor: Any, description: str) -> Any:
            ctx.mark_dirty(tensor)
            ctx.description = description
            return tensor

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> None:
            raise RuntimeError(
                f"{ctx.description} was written by a kernel, and autograd cannot follow that; "
                "launch from a @gk.torch.op, or under torch.no_grad() if the write should not "
                "change the gradient"
            )

    return Overwritten


def stream_reader(ordinal: int) -> Callable[[], int]:
    """A function that gives the handle of PyTorch's current stream on a GPU."""
    # The public torch.cuda.current_stream costs more than a launch. Triton calls this one too.
    return functools.partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, ordinal)


def is_being_traced() -> bool:
    """Whether torch.compile is reading the caller's bytecode instead of running it."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def traced_as(substitute: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Has torch.compile read another function in the place of this one, at no cost to a call."""

    def decorate(function: _Function) -> _Function:
        vars(function)["_torchdynamo_inline"] = substitute
        return function

    return decorate


def untraced(function: Callable[..., None]) -> Any:
    """The function, with torch.compile kept out of it and of all that it calls."""
    sys.modules["torch"]._dynamo.graph_break(msg=_NOT_IN_A_GRAPH)  # for fullgraph=True
    return sys.modules["torch"].compiler.disable(function)


@functools.cache
def _dtype_of(dtype: object) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if name == BFLOAT16.name:
        return BFLOAT16.dtype
    if name not in _NUMPY_NAMES.split():
        raise TypeError(f"kernels do not support {dtype}")
    return np.dtype(name)


def _without_memory(tensor: Any) -> TypeError:
    return TypeError(
        f"this {type(tensor).__name__} has no memory of its own; for torch.compile, torch.export, "
        "torch.vmap and the meta device, launch from a function decorated with @gk.torch.op"
    )
