"""A launch as a pure function, from the *blocks* of memory that its arrays view to the new
contents of those that it writes. Each block is one JAX array.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.errors import CompileError, GradientError, Span
from gpukern.gradients.calls import Flow, KernelCall, flow
from gpukern.gradients.coverage import has_floats
from gpukern.jax.bodies import BatchedBody
from gpukern.jit.geometry import Geometry
from gpukern.jit.ordering import Shape
from gpukern.jit.versions import rebound
from gpukern.locks import compiling
from gpukern.runtime.device import Device
from gpukern.runtime.views import View, c_strides
from gpukern.types import DType, element_of, scalars_in

_SHORT_GRID = 2**16 - 1
"""CUDA's limit on a grid's second and third axes."""


class Start(enum.Enum):
    """What a block holds before the launch."""

    GIVEN = enum.auto()
    ZEROS = enum.auto()
    ANYTHING = enum.auto()


class Block(NamedTuple):
    shape: Shape
    dtype: DType
    start: Start
    is_written: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, device: Device, address: int, owner: Any = None) -> View:
        strides, buffer = c_strides(self.shape, self.dtype.itemsize), owner and owner.buffer
        return View(device, address, self.shape, strides, self.dtype, True, owner, buffer)


class Place(NamedTuple):
    """Where an array of the launch lies."""

    block: int
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType


class Launch:
    """It refers to no JAX array. Two are equal if they do the same, so JAX lowers them once."""

    def __init__(
        self,
        kernel_call: KernelCall,
        device: Device,
        blocks: Sequence[Block],
        places: Mapping[int, Place],
    ) -> None:
        """`places` are by leaf. They take the place of the call's own arrays."""
        self.blocks, self.places, self.device = tuple(blocks), places, device
        self.given = tuple(at for at, each in enumerate(blocks) if each.start is Start.GIVEN)
        self.written = tuple(at for at, each in enumerate(blocks) if each.is_written)
        self.name = kernel_call.call.kernel
        self._call = kernel_call
        self._call = self.on([x.view(device, at + 1 << 48) for at, x in enumerate(blocks)])
        self._flow = flow(self._call, frozenset())
        signature, frame = self._call.example()
        self._key = kernel_call.versions, id(self._flow), signature, tuple(frame), self.blocks
        self._hash = hash(self._key)
        self._receivers: dict[tuple[int, ...], tuple[int, ...]] = {}

    def __repr__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Launch) and self._key == other._key

    def on(self, blocks: Sequence[View]) -> KernelCall:
        """The call, with a view for each block."""
        views = {}
        for leaf, (block, offset, shape, strides, dtype) in self.places.items():
            whole = blocks[block]
            address = whole.address + offset
            views[leaf] = whole._replace(address=address, shape=shape, strides=strides, dtype=dtype)
        return self._call._replace(call=self._call.call.with_arrays(views))

    def require_current(self) -> None:
        """The kernel is compiled when JAX lowers it, which may be long after it was traced."""
        for capture in self._flow.captures:
            if not rebound(capture).holds():
                raise CompileError(
                    f"{self.name} reads '{getattr(capture, 'name', 'an array')}' from outside, "
                    "which has changed since JAX traced the launch",
                    self._span(),
                    "Pass it as an argument. To trace again, call jax.clear_caches().",
                )

    def batched(self, size: int, chosen: Collection[int]) -> Launch:
        """One launch that does this for each index of a new first axis of the `chosen` blocks."""
        self.require_current()
        blocks, places = list(self.blocks), dict(self.places)
        for at in chosen:
            blocks[at] = blocks[at]._replace(shape=(size, *blocks[at].shape))
        arrays = frozenset(leaf for leaf, place in places.items() if place.block in chosen)
        for leaf in arrays:
            old = places[leaf]
            strides = self.blocks[old.block].nbytes, *old.strides
            places[leaf] = old._replace(shape=(size, *old.shape), strides=strides)
        own, geometry = self._call.versions, self._call.geometry
        if isinstance(geometry, Geometry):
            grid = list(geometry.grid)
            free = (axis for axis in (1, 2) if grid[axis] == 1 and size <= _SHORT_GRID)
            axis = 0 if grid[0] == 1 else next(free, 0)
            body = BatchedBody(own.body, arrays, axis, grid[axis])
            grid[axis] *= size
            geometry = geometry._replace(grid=(grid[0], grid[1], grid[2]))
        else:
            body, geometry = BatchedBody(own.body, arrays), (size, *geometry)
        call = self._call._replace(versions=body.versions(own), geometry=geometry)
        return Launch(call, self.device, blocks, places)

    def flow(self, call: KernelCall, varying: Collection[int]) -> Flow:
        """What follows from derivatives of some blocks, in a call that `on` has given."""
        places = ((leaf, x) for leaf, x in self.places.items() if x.block in varying)
        return flow(call, frozenset(leaf for leaf, x in places if has_floats(x.dtype)))

    def receivers(self, varying: tuple[int, ...]) -> tuple[int, ...]:
        """The written blocks that depend on some given ones. Raises if that has no derivative."""
        if varying not in self._receivers:
            self.require_current()
            found = self.flow(self._call, varying)
            places = (self.places[leaf] for leaf in found.active & found.written)
            receiving = {place.block for place in places if has_floats(place.dtype)}
            blocks = {*varying, *receiving}
            for place in self.places.values():
                if place.block in blocks:
                    self._require_floats(place)
            if receiving:
                self._require_repeatable(found)
            self._receivers[varying] = tuple(at for at in self.written if at in blocks)
        return self._receivers[varying]

    def _require_floats(self, place: Place) -> None:
        held = self.blocks[place.block].dtype
        if scalars_in(element_of(place.dtype)) != scalars_in(element_of(held)):
            raise GradientError(
                f"{self.name} takes memory that needs a derivative as {place.dtype}, and JAX holds "
                f"it as {held}",
                self._span(),
                "Keep each type in an array of its own, or take the view of gk.stop_gradient(x).",
            )

    @compiling()
    def _require_repeatable(self, found: Flow) -> None:
        """The values and the derivative come from two launches, which must decide alike."""
        from gpukern.autodiff.arguments import analyse, order_dependent
        from gpukern.frontend.translation import translating

        function, signature = self._call.translated()
        with translating(function.span, "kernel"):
            function = analyse(function, signature, found.active).function
        if op := order_dependent(function):
            raise GradientError(
                f"{self.name} has an atomic operation whose result depends on the "
                "order of the threads, so JAX's derivative of it could be of another order",
                op.span,
                "Take the slots in a launch that stores only integers, and move the floats in "
                "a second.",
            )

    def require_symmetry(self) -> None:
        self._call.require_symmetry("Use jax.jvp of jax.grad, or jax.hessian.")

    def _span(self) -> Span:
        code = self._call.versions.function.__code__
        return Span(code.co_filename, code.co_firstlineno)


class Derivative(NamedTuple):
    """The launch `F`, or one of its derivatives. Its fields list blocks by their numbers.

    The number `c · DᵏF(x)[u1 ... uk]` is linear in the cotangent `c` and in each direction. A
    derivative leaves one of those open, and its `results` are the gradient by that one. With `c`
    open and no directions, they are those of `F` itself. Mixed derivatives commute, so to transpose
    is only to leave another open, and JAX can go to any order with one launch in reverse.

    An open direction is the first to be taken, and the `directions` follow in their order.
    """

    launch: Launch
    results: tuple[int, ...]
    directions: tuple[tuple[int, ...], ...] = ()
    cotangent: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        reverse = "" if self.cotangent is None else "_vjp"
        return f"{self.launch.name}{reverse}{'_jvp' * len(self.directions)}"

    @property
    def groups(self) -> list[tuple[int, ...]]:
        """The blocks of the operands: `x`, each direction, and then `c` unless it is open."""
        last = [] if self.cotangent is None else [self.cotangent]
        return [self.launch.given, *self.directions, *last]

    def split(self, operands: Sequence[Any]) -> list[dict[int, Any]]:
        """Something for each operand, by group and by block."""
        rest = iter(operands)
        return [{block: next(rest) for block in group} for group in self.groups]


def storage_for(view: View, nbytes: int) -> tuple[Shape, DType]:
    """The shape and the dtype of a block that is first used through a view."""
    dtype, scalars = view.dtype, scalars_in(element_of(view.dtype))
    if dtype.names is not None:
        dtype = next(iter(scalars)).dtype if len(scalars) == 1 else np.dtype(np.uint8)
    elif is_whole(view, nbytes):
        return view.shape, dtype
    dtype = np.dtype(np.uint8) if nbytes % dtype.itemsize else dtype
    return (nbytes // dtype.itemsize,), dtype


def is_whole(view: View, nbytes: int) -> bool:
    """Whether a view has all of a block's bytes, in C order."""
    steps = zip(view.shape, view.strides, c_strides(view.shape, view.dtype.itemsize), strict=True)
    is_dense = not nbytes or all(extent == 1 or own == dense for extent, own, dense in steps)
    return is_dense and view.size * view.dtype.itemsize == nbytes
