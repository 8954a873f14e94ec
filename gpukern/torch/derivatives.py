"""The derivatives of an operator, of any order and in both modes.

They all come from one more operator, so that torch.compile can trace them. That one runs the
function again with autograd on, where `launches.py` makes each launch a differentiable step, and
then takes the derivatives that its *recipe* lists.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gpukern.torch.registration import (
    FlatOperator,
    as_row,
    can_vary,
    mentions_tensor,
    tangents_are_followed,
)

Row = Sequence[Tensor | None]


class _Step(NamedTuple):
    """One derivative of a function of a row of tensors. Its seeds are appended to that row."""

    is_reverse: bool
    inputs: tuple[int, ...]
    """The positions by which it is taken. In forward mode each has a seed."""
    outputs: tuple[int, ...] = ()
    """In reverse mode, the results that have seeds."""

    @property
    def seeds(self) -> int:
        return len(self.outputs if self.is_reverse else self.inputs)


_Recipe = tuple[_Step, ...]


class DifferentiableOperator(FlatOperator):
    """An operator that has derivatives, unless it writes to its arguments or takes no tensor."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Row],
        parameters: Sequence[inspect.Parameter],
        count: int,
        mutates: Sequence[str] = (),
    ) -> None:
        super().__init__(name, function, parameters, count, mutates)
        self._full_name, self._function, self._count = name, function, count
        self._signature = inspect.Signature(parameters)
        self._is_differentiable = not mutates and any(
            mentions_tensor(each.annotation) for each in parameters
        )
        if not self._is_differentiable:
            return
        annotations = {f"argument_{at}": each.annotation for at, each in enumerate(parameters)}
        annotations |= {"seeds": list[Tensor], "results": list[Tensor | None], "recipe": str}
        flat = [
            inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
            for each, annotation in annotations.items()
        ]
        self._derivative = FlatOperator(f"{name}_derivative", self._derive, flat, None)
        self._derivative.register_fake(_shapes_of_derivative)
        self.register_autograd(self._propagate, setup_context=self._save)

    @property
    def has_own_gradient(self) -> bool:
        return bool(self._backward_fn != self._propagate and self._backward_fn)

    def transformed(self, *args: Any, **kwargs: Any) -> Row:
        """A call for forward mode and torch.func, which cannot follow the dispatcher's formula."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = list(bound.arguments.values())
        return _Call.apply(_Form.of(self, arguments), *_tensors_in(arguments))  # type: ignore[no-any-return]

    def call_with(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Row:
        """Calls the function or the dispatcher, with a value for each parameter."""
        values: Any = dict(zip(self._signature.parameters, arguments, strict=True))
        bound = inspect.BoundArguments(self._signature, values)
        return as_row(function(*bound.args, **bound.kwargs))

    # The dispatcher's autograd formula

    def _save(
        self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None
    ) -> None:
        arguments = [*inputs, *(keyword_only_inputs or {}).values()]
        _Call.setup_context(
            ctx, (_Form.of(self, arguments), *_tensors_in(arguments)), as_row(output)
        )

    def _propagate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        needs = [each is not None and each.requires_grad for each in saved]
        filled = ctx.form.filled(_pull(ctx, saved, needs, gradients))
        return tuple(
            value if _has_slots(slot) else None
            for slot, value, _ in zip(
                ctx.form.arguments, filled, ctx.needs_input_grad, strict=False
            )
        )

    # The operator of the derivatives

    def _derive(self, *args: Any) -> list[Tensor]:
        from gpukern.torch.launches import require_same
        from gpukern.torch.recorder import Recorder, require_closed

        *arguments, seeds, results, text = args
        form, recipe = _Form.of(self, arguments), _parse(text)

        def evaluate(steps: _Recipe, tensors: Sequence[Tensor]) -> Row:
            if steps:
                step, own = steps[-1], tensors[: len(tensors) - steps[-1].seeds]
                take = _pull_back if step.is_reverse else _push_forward
                return take(
                    step, own, evaluate(steps[:-1], own), tensors[len(own) :], steps != recipe
                )
            if self.has_own_gradient:
                again = self.call_with(self._overload, form.filled(tensors))
            else:
                with Recorder(self._full_name, order=sum(2 - each.is_reverse for each in recipe)):
                    again = self.call_with(self._function, form.filled(tensors))
                require_closed(self._full_name, tensors, again)
            require_same(self._full_name, results, again)
            return again

        varied = {position for step in recipe for position in step.inputs}
        with _autograd_on():
            given = enumerate([*_tensors_in(arguments), *seeds])
            found = evaluate(recipe, [_variable(each, at in varied) for at, each in given])
        return [
            seeds[0].new_empty(0)
            if each is None
            else each.detach().clone(memory_format=torch.contiguous_format)
            for each in found
        ]


def is_transformed() -> bool:
    """Whether forward mode, or a derivative of torch.func's, may be following what is called."""
    if forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled():
        return True
    functorch = torch._C._functorch
    levels = functorch.get_interpreter_stack() or ()
    return any(level.key() == functorch.TransformType.Grad for level in levels)


_SLOT = object()
"""Stands for a tensor among the arguments."""


def _tensors_in(arguments: Sequence[Any]) -> list[Tensor]:
    items = (item for each in arguments for item in _as_list(each))
    return [item for item in items if isinstance(item, Tensor)]


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else (value,)


def _has_slots(value: Any) -> bool:
    return any(item is _SLOT for item in _as_list(value))


def _mapped(arguments: Sequence[Any], change: Callable[[Any], Any]) -> list[Any]:
    return [[*map(change, x)] if isinstance(x, list | tuple) else change(x) for x in arguments]


class _Form:
    """An operator, or a derivative of it, as a function of a row of tensors.

    The row has the arguments' tensors and the seeds. A derivative's ends with the operator's
    results, which are only compared.
    """

    def __init__(
        self, operator: DifferentiableOperator, arguments: Sequence[Any], recipe: _Recipe = ()
    ) -> None:
        self.operator, self.arguments, self.recipe = operator, arguments, recipe

    @staticmethod
    def of(operator: DifferentiableOperator, arguments: Sequence[Any]) -> _Form:
        return _Form(operator, _mapped(arguments, lambda x: _SLOT if isinstance(x, Tensor) else x))

    def filled(self, tensors: Row) -> list[Any]:
        rest = iter(tensors)
        return _mapped(self.arguments, lambda item: next(rest) if item is _SLOT else item)

    def split(self, row: Row) -> tuple[Row, Row]:
        """The tensors that may vary, and the operator's results."""
        end = len(row) - self.operator._count
        return row[:end], row[end:]

    def __call__(self, row: Row) -> Row:
        operator = self.operator
        if not self.recipe:
            return operator.call_with(operator._overload, self.filled(row))
        tensors, results = self.split(row)
        seeds = tensors[len(tensors) - sum(step.seeds for step in self.recipe) :]
        text = repr([*map(tuple, self.recipe)])
        return tuple(operator._derivative(*self.filled(tensors), [*seeds], [*results], text))

    def derivative(self, step: _Step, saved: Row, seeds: Row) -> Row:
        tensors, results = self.split(saved)
        form = _Form(self.operator, self.arguments, (*self.recipe, step))
        return _Call.apply(form, *tensors, *seeds, *results)  # type: ignore[no-any-return]


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """It saves the row that a derivative of its form takes, but for that one's seeds."""

    @staticmethod
    def forward(form: _Form, *row: Tensor | None) -> Row:
        token = tangents_are_followed.set(True)
        try:
            return form(row)
        finally:
            tangents_are_followed.reset(token)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Row) -> None:
        ctx.form, *row = inputs
        ctx.varies = [each is not None and can_vary(each) for each in output]
        # The results are copied, so that the caller may change them in place.
        copies = (None if each is None else each.detach().clone() for each in output)
        saved = row if ctx.form.recipe else (*row, *copies)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Row:
        needs = ctx.needs_input_grad[1:]
        return None, *_pull(ctx, ctx.saved_tensors, needs, gradients)[: len(needs)]

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], form: _Form, *row: Any) -> tuple[Row, int]:
        """One call for each item of the batch."""
        pairs = list(zip(row, axes[1:], strict=True))
        items = (
            _Call.apply(form, *(x if axis is None else x.select(axis, index) for x, axis in pairs))
            for index in range(info.batch_size)
        )
        return tuple(torch.stack(column) for column in zip(*items, strict=True)), 0

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Row:
        inputs = tuple(at for at, each in enumerate(tangents) if each is not None)
        # PyTorch has turned forward mode off, which would hide this call from an outer jvp.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [
                x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors
            ]
            found = ctx.form.derivative(
                _Step(False, inputs), saved, [tangents[at] for at in inputs]
            )
        return tuple(
            each if varies else None for each, varies in zip(found, ctx.varies, strict=True)
        )


def _pull(ctx: Any, saved: Row, needs: Sequence[bool], gradients: Row) -> Row:
    """The gradient of each saved tensor that `needs` one."""
    inputs = tuple(at for at in range(len(ctx.form.split(saved)[0])) if needs[at])
    outputs = tuple(at for at, each in enumerate(gradients) if each is not None and ctx.varies[at])
    found = {}
    if inputs and outputs:
        seeds = [gradients[at] for at in outputs]
        row = ctx.form.derivative(_Step(True, inputs, outputs), saved, seeds)
        found = dict(zip(inputs, row, strict=True))
    return [found.get(at) for at in range(len(saved))]


def _parse(text: str) -> _Recipe:
    return tuple(_Step(*each) for each in ast.literal_eval(text))


def _shapes_of_derivative(*args: Any) -> list[Tensor]:
    *arguments, seeds, row, text = args
    tensors = [*_tensors_in(arguments), *seeds]
    for step in _parse(text):
        row = [tensors[at] for at in step.inputs] if step.is_reverse else row
    return [seeds[0].new_empty(0) if x is None else x.new_empty(x.shape) for x in row]


@contextmanager
def _autograd_on() -> Iterator[None]:
    """An operator's function runs below autograd, which leaving inference mode undoes."""
    with (
        torch.inference_mode(False),
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False),
        torch.enable_grad(),
        forward_ad._set_fwd_grad_enabled(False),
    ):
        yield


def _variable(tensor: Tensor, is_varied: bool) -> Tensor:
    """A tensor with no history. One that is varied is dense, as the blocks of launches are."""
    needs_copy = tensor.is_inference() or (is_varied and not tensor.is_contiguous())
    return (tensor.detach().clone() if needs_copy else tensor.detach()).requires_grad_(is_varied)


def _gradients(outputs: Row, inputs: Sequence[Tensor], seeds: Row, is_kept: bool) -> Row:
    pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y is not None]
    pairs = [(y, seed) for y, seed in pairs if y.requires_grad]
    if not pairs or not inputs:
        return [torch.zeros_like(each) for each in inputs]
    results, cotangents = zip(*pairs, strict=True)
    found = torch.autograd.grad(
        results, inputs, cotangents, retain_graph=True, create_graph=is_kept, allow_unused=True
    )
    return [torch.zeros_like(x) if dx is None else dx for x, dx in zip(inputs, found, strict=True)]


def _pull_back(step: _Step, tensors: Sequence[Tensor], row: Row, seeds: Row, is_kept: bool) -> Row:
    outputs, inputs = [row[at] for at in step.outputs], [tensors[at] for at in step.inputs]
    return _gradients(outputs, inputs, seeds, is_kept)


def _push_forward(
    step: _Step, tensors: Sequence[Tensor], row: Row, seeds: Row, is_kept: bool
) -> Row:
    """A gradient is linear in the cotangents, and its own gradient by those is the tangent."""
    varying = {at: y for at, y in enumerate(row) if y is not None and y.requires_grad}
    cotangents = [torch.zeros_like(each, requires_grad=True) for each in varying.values()]
    inputs = [tensors[at] for at in step.inputs]
    gradients = _gradients([*varying.values()], inputs, cotangents, True)
    found = dict(zip(varying, _gradients(gradients, cotangents, seeds, is_kept), strict=True))
    return [y if y is None else found.get(at, torch.zeros_like(y)) for at, y in enumerate(row)]
