"""A launch as a differentiable step of PyTorch's autograd.

A launch is taken as a pure function `F`, from the *blocks* of memory that its tensors view to the
new contents of those that it writes. `gk.vjp` and `gk.jvp` give two families of its derivatives:

    T(x; u1 ... uk)      the derivative of F(x) along k directions
    R(x, c; u1 ... uk)   that of the gradient of c · F(x)

Mixed derivatives commute, so the gradients of each member are other members. PyTorch can therefore
go to any order, though gpukern never takes the reverse of a reverse. For a first gradient on the
host, which needs no copies of the blocks, the launch's own pullback is used.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gpukern.arrays import DeviceArray
from gpukern.errors import GradientError, users_line
from gpukern.gradients import memory
from gpukern.gradients.calls import Flow, KernelCall
from gpukern.gradients.pullback import Pullback, launch_for_pullback, needs_before
from gpukern.gradients.saving import block_of
from gpukern.gradients.transforms import jvp, vjp
from gpukern.jit import transfer
from gpukern.jit.foreign import view_or_array
from gpukern.runtime.device import Device
from gpukern.runtime.tensors import view_of_tensor
from gpukern.runtime.views import View
from gpukern.torch.registration import can_vary, untracked

_Arrays = tuple[DeviceArray, ...]


def launch_as_step(
    name: str, call: KernelCall, found: Flow, blocks: Sequence[Tensor], written: int, order: int
) -> None:
    """The launch writes the first of its blocks, and autograd goes through it `order` times."""
    if order == 1 and (step := _Step.of(call, found, blocks)):
        _InPlace.apply(step, written, *blocks)
        return
    launch = _Launch(name, call, blocks, written, order > 1)
    values = (_flat(each).clone() if launch.repeats else _flat(each) for each in blocks)
    results = _Member.apply(launch, False, 0, *values)
    for block, result in zip(blocks[:written], results, strict=True):
        _flat(block).copy_(result)


def require_same(name: str, first: Sequence[Any], again: Sequence[Any]) -> None:
    """A derivative that is taken of a second run is right only if that repeats the first."""
    if not all(map(_is_same, first, again)):
        raise GradientError(
            f"{name} gave another result when it was run again for its derivative",
            users_line(),
            "Its result must follow from its arguments, and be written in full. Pass random "
            "numbers or their seed as arguments, and sort what an atomic counter has ordered.",
        )


def _is_same(first: Tensor | None, again: Tensor | None) -> bool:
    """Sums that are made with atomics differ by their rounding."""
    if first is None or again is None:
        return first is again
    first, again = first.detach(), again.detach()
    if first.shape != again.shape or first.dtype != again.dtype:
        return False
    if torch.equal(first, again):
        return True
    if not can_vary(first):
        return False
    share = torch.finfo(first.dtype).eps ** (1 / 3)
    largest = float(first.abs().nan_to_num(0, 0, 0).max())
    return bool(torch.allclose(first, again, rtol=0, atol=share * largest, equal_nan=True))


def base_of(view: View) -> Any:
    """The tensor of which an array is a view, if it is a tensor's."""
    if not isinstance(owner := view.owner, Tensor):
        return None
    return owner if owner._base is None else owner._base


def is_block(base: Tensor | None) -> bool:
    return base is not None and can_vary(base) and view_or_array(base).is_dense()


def _flat(block: Tensor) -> Tensor:
    """A view of its real numbers, in the order of their addresses."""
    real = torch.view_as_real(block) if block.is_complex() else block
    return real.permute(sorted(range(real.ndim), key=real.stride, reverse=True)).view(-1)


def _copied(view: View) -> View:
    source = block_of(view)
    copy = memory.room_for(source)
    memory.copy(copy, source)
    return _moved(view, copy, view.address - source.address)


def _moved(view: View, block: View, offset: int) -> View:
    return memory.laid_out(block, offset, (view.shape, view.strides, view.dtype))


class _Step:
    """A launch of which only the gradient is wanted. It works in the tensors' own memory."""

    _pullback: Pullback
    _values: dict[int, View]

    def __init__(self, call: KernelCall, places: dict[int, tuple[int, int, Any]]) -> None:
        self._call, self._device = call, call.device
        self._places = places
        """For each active leaf: its block, its offset there, and its layout."""

    @staticmethod
    def of(call: KernelCall, found: Flow, blocks: Sequence[Tensor]) -> _Step | None:
        """There is none unless the blocks are dense, on the host, and hold all active arrays."""
        if not call.device.is_host or not all(x.is_cpu and is_block(x) for x in blocks):
            return None
        numbers, places = {id(block): number for number, block in enumerate(blocks)}, {}
        for leaf, view in call.views().items():
            if leaf in found.active:
                if (number := numbers.get(id(base_of(view)))) is None or not view.size:
                    return None
                places[leaf] = number, view.address - blocks[number].data_ptr(), view[2:5]
        if found.written <= found.active:  # `_InPlace` tells autograd of all writes.
            own = call.call.with_arguments()
            own.views = [_on(call.device, view) or view for view in own.views]
            own.tensors = []
            call = call._replace(call=own)
        return _Step(call, places)

    def launch(self) -> None:
        active, views = frozenset(self._places), self._call.views()
        self._values = {
            leaf: _copied(views[leaf]._replace(device=self._device))
            for leaf in needs_before(self._call, active)
        }
        self._pullback = launch_for_pullback(self._call, active)
        del self._call

    def reverse(self, adjoints: Sequence[Tensor]) -> None:
        blocks = [view_of_tensor(each)._replace(device=self._device) for each in adjoints]
        shadows = {
            leaf: memory.laid_out(blocks[number], offset, layout)
            for leaf, (number, offset, layout) in self._places.items()
        }
        self._pullback.run(shadows, self._values)


class _InPlace(torch.autograd.Function):  # type: ignore[misc]
    """A `_Step`, which writes the first of its blocks."""

    @staticmethod
    def forward(ctx: Any, step: _Step, written: int, *blocks: Tensor) -> Any:
        ctx.step, ctx.layouts = step, [(x.shape, x.stride(), x.dtype) for x in blocks]
        ctx.mark_dirty(*blocks[:written])
        step.launch()
        return blocks[:written]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        adjoints = [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            for shape, strides, dtype in ctx.layouts
        ]
        for adjoint, given in itertools.zip_longest(adjoints, gradients):
            if given is None:
                adjoint.zero_()
            else:
                adjoint.copy_(given)
        ctx.step.reverse(adjoints)
        return None, None, *adjoints


class _Launch:
    """The function `F` of a launch. The first `written` of its blocks are also its results."""

    _results: _Arrays
    _pullback: Callable[[_Arrays], _Arrays]

    def __init__(
        self, name: str, call: KernelCall, blocks: Sequence[Tensor], written: int, repeats: bool
    ) -> None:
        self.name, self.call, self.blocks, self.written = name, call, len(blocks), written
        self.repeats = repeats
        """Whether it may be run again, for a derivative of a higher order."""
        self._like = [(each.dtype, each.device) for each in map(_flat, blocks)]
        self._places: dict[int, tuple[int, int]] = {}
        """By the position of each array that is in a block: which one, and its offset there."""
        numbers = {id(block): number for number, block in enumerate(blocks)}
        self._others: dict[int, View] = {}
        """If it `repeats`, what the rest of its arrays held beforehand."""
        for position, view in enumerate(call.call.views):
            if view.size and (number := numbers.get(id(base_of(view)))) is not None:
                self._places[position] = number, view.address - blocks[number].data_ptr()
            elif view.size and repeats:
                self._others[position] = _copied(view)

    def _run(self, is_repeat: bool, *blocks: DeviceArray) -> _Arrays:
        call = self.call.call.with_arguments()
        for position, (number, offset) in self._places.items():
            call.views[position] = _moved(call.views[position], blocks[number]._view, offset)
        for position, view in self._others.items() if is_repeat else ():
            with untracked():
                call.views[position] = _copied(view)
        call.tensors = [at for at in call.tensors if isinstance(call.views[at].owner, Tensor)]
        self.call._replace(call=call).launch()
        return blocks[: self.written]

    def evaluate(
        self, blocks: Sequence[Tensor], cotangents: Sequence[Tensor], directions: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        """`R` if there are cotangents, and else `T`. The first call is for `F` itself."""
        x, c = self._arrays(blocks), self._arrays(cotangents)
        if directions:
            again = functools.partial(self._run, True)
            function: Any = functools.partial(_with_gradient, again, c)
            for start in range(0, len(directions), self.blocks):
                along = self._arrays(directions[start : start + self.blocks])
                function = functools.partial(_along, function, along)
            values, found = function(*x)
            require_same(self.name, self._tensors(self._results), self._tensors(values))
        elif c:
            found = self._pullback(c)
        else:
            found, self._pullback = vjp(functools.partial(self._run, False), *x)
            self._results = found if self.repeats else ()
        return self._tensors(found)

    def _arrays(self, tensors: Sequence[Tensor]) -> _Arrays:
        """For `gk.vjp` and `gk.jvp`, which only copy them."""
        device, views = self.call.device, map(view_or_array, tensors)
        return tuple(
            DeviceArray(_on(device, view) or transfer.copy(view, device, view.dtype))
            for view in views
        )

    def _tensors(self, arrays: _Arrays) -> tuple[Tensor, ...]:
        tensors = []
        for array, (dtype, device) in zip(arrays, self._like, strict=False):
            tensors.append(torch.empty(array.shape, dtype=dtype, device=device))
            view = view_or_array(tensors[-1])
            if target := _on(self.call.device, view):
                transfer.assign(target, array._view)
            else:
                view.as_numpy()[...] = transfer.to_host(array._view)
        return tuple(tensors)


def _on(device: Device, view: View) -> View | None:
    """A tensor's memory as the device's own, if that reaches it."""
    if view.device is None:
        return view._replace(device=device) if device.is_host else None
    return view


def _with_gradient(run: Callable[..., _Arrays], cotangents: _Arrays, *x: DeviceArray) -> Any:
    """`F`'s value, and beside it `R` or, without cotangents, `T`."""
    if not cotangents:
        return (run(*x),) * 2
    values, pullback = vjp(run, *x)
    return values, pullback(cotangents)


def _along(function: Callable[..., Any], direction: _Arrays, *x: DeviceArray) -> Any:
    (values, _), (_, found) = jvp(function, x, direction)
    return values, found


class _Member(torch.autograd.Function):  # type: ignore[misc]
    """`R` or `T`, along `depth` directions. It takes the blocks, any cotangents, and those."""

    @staticmethod
    def forward(ctx: Any, launch: _Launch, is_reverse: bool, depth: int, *row: Tensor) -> Any:
        ctx.launch, ctx.is_reverse, ctx.depth = launch, is_reverse, depth
        if launch.repeats:
            ctx.save_for_backward(*row)
        return launch.evaluate(*_split(ctx, row))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        launch, depth = ctx.launch, ctx.depth
        if not launch.repeats:
            return None, None, None, *launch.evaluate((), gradients, ())
        x, c, u = _split(ctx, ctx.saved_tensors)
        # The new gradients are cotangents of T, or one more direction for R.
        c, extra = (c, gradients) if ctx.is_reverse else (gradients, ())

        def member(cotangents: Sequence[Tensor], *directions: Tensor) -> Sequence[Tensor]:
            count = len(directions) // len(x)
            return _Member.apply(launch, bool(cotangents), count, *x, *cotangents, *directions)  # type: ignore[no-any-return]

        nodes = (node for node, _ in ctx.next_functions[: len(x)] if node)
        is_wanted = any(map(torch._C._will_engine_execute_node, nodes))
        if is_wanted and (ctx.is_reverse or depth):
            launch.call.require_symmetry("Use gk.jvp of gk.grad, or give the operator a .backward.")
        found = [*member(c, *u, *extra)] if is_wanted else [None] * len(x)
        if ctx.is_reverse:
            found += member((), *u, *extra)
        for start in range(0, depth * len(x), len(x)):
            found += member(c, *u[:start], *u[start + len(x) :], *extra)
        return None, None, None, *found


def _split(ctx: Any, row: Sequence[Tensor]) -> tuple[Sequence[Tensor], ...]:
    blocks = ctx.launch.blocks
    end = blocks + (ctx.launch.written if ctx.is_reverse else 0)
    return row[:blocks], row[blocks:end], row[end:]
