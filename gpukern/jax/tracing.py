"""Turns the launches of an operator's function into JAX's operations, as the function runs.

An array that the function makes is a variable, which holds a new JAX array after each write.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from gpukern.errors import DeviceError, users_line
from gpukern.gradients import memory
from gpukern.gradients.calls import KernelCall, flow
from gpukern.jax import primitive
from gpukern.jax.bodies import LoadingBody
from gpukern.jax.launches import Block, Launch, Place, Start, is_whole, storage_for
from gpukern.jit import devices, transfer
from gpukern.jit.foreign import is_jax
from gpukern.jit.geometry import Geometry
from gpukern.runtime import recording
from gpukern.runtime.device import Device, recorder
from gpukern.runtime.recording import Placeholder, Recorded
from gpukern.runtime.views import View, c_strides, view_of_numpy
from gpukern.signature import ScalarArgument

_WEAK = {np.dtype(np.int32): 0, np.dtype(np.int64): 0, np.dtype(np.float64): 0.0}
"""The Python number that a weak array stands for. A float32 has no more precision to adapt to."""
_COPY_FIRST = "Write to a copy that the function makes with gk.to_device(x), and return that"


class _Variable:
    """The contents of a block."""

    def __init__(self, owner: Placeholder, value: Any = None) -> None:
        self.owner, self.value = owner, value
        self.start = Start.ANYTHING if value is None else Start.GIVEN
        self.scope = get_opaque_trace_state()
        """The transformation that was innermost when it was made."""


class Tracer:
    """A `recording.Tracer`, while its `with` block runs."""

    defers, is_symbolic = False, True

    def __init__(self, name: str) -> None:
        self.name, self.device = name, _device()
        self.thread: int | None = None
        self._outer = recording.tracing()
        self._variables: dict[object, _Variable] = {}
        self._views: dict[int, tuple[Any, View]] = {}
        """Each JAX array that has been looked at, by its id."""

    def __enter__(self) -> Self:
        self.thread, self._token = threading.get_ident(), recorder.set(self)
        self.device.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.device.__exit__()
        recorder.reset(self._token)
        self.thread = None

    # From JAX's arrays to views, and back

    def view_of(self, array: Any) -> View:
        if id(array) not in self._views:
            if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
                raise TypeError("a kernel cannot take a JAX key; pass jax.random.key_data(key)")
            self._views[id(array)] = array, self._holding(array)._replace(writable=False)
        return self._views[id(array)][1]

    def as_number(self, value: Any) -> Recorded | None:
        if not is_jax(value) or value.shape:
            return None
        cell = self.view_of(value)
        strong = cell.dtype.type(0)
        return Recorded(_WEAK.get(cell.dtype, strong) if value.weak_type else strong, cell)

    def value_of(self, view: View) -> Any:
        """The elements that a view has now, as a JAX array."""
        if view.dtype.names is not None:
            raise TypeError(
                f"JAX has no arrays of records, and {self.name} gives it one of {view.dtype}; "
                "give it the fields, as x['name']"
            )
        view = self._own(view)
        variable = self._variables[view.owner]
        if variable.value is None:
            return jnp.zeros(view.shape, jax.dtypes.canonicalize_dtype(view.dtype))
        if not self._is_all_of(view):
            view = transfer.copy(view, self.device, view.dtype, "C")
            return self.value_of(view)
        return jax.lax.reshape(variable.value, view.shape)

    def result_of(self, view: View) -> Any:
        """As `value_of`, with at most 32 bits unless JAX has been asked for 64."""
        return self.value_of(view).astype(jax.dtypes.canonicalize_dtype(view.dtype))

    def _holding(self, value: Any) -> View:
        """A new array that starts with a value."""
        shape, dtype = value.shape, np.dtype(value.dtype)
        if not all(isinstance(extent, int) for extent in shape):
            raise TypeError(f"a kernel is compiled for known sizes, and not for the shape {shape}")
        owner = Placeholder(value.size * dtype.itemsize)
        self._variables[owner] = _Variable(owner, value)
        address, strides = owner.buffer.address, c_strides(shape, dtype.itemsize)
        return View(self.device, address, shape, strides, dtype, True, owner, owner.buffer, owner)

    def _is_all_of(self, view: View) -> bool:
        value = self._variables[view.owner].value
        is_same_type = value is not None and value.dtype == view.dtype
        return is_same_type and is_whole(view, self._nbytes(view))

    def _nbytes(self, view: View) -> int:
        return self._variables[view.owner].owner.buffer.nbytes

    def _is_own(self, view: View) -> bool:
        return type(view.owner) is Placeholder and view.owner in self._variables

    def _own(self, view: View) -> View:
        """A view of this function's memory. Any other becomes a constant, as it is now."""
        if self._is_own(view):
            return view._replace(device=self.device)
        if type(view.owner) is Placeholder and isinstance(self._outer, Tracer):
            with _recording(self._outer):
                return self._holding(self._outer.value_of(view))._replace(writable=False)
        with _recording(None):
            spanned = self._holding(transfer.to_host(transfer.spanned_bytes(view)))
        layout = view.shape, view.strides, view.dtype
        constant = memory.laid_out(spanned, view.address - view.span()[0], layout)
        return constant._replace(writable=False)

    # The recorder's part

    def is_recording(self) -> bool:
        return self.thread == threading.get_ident()

    def allocate(self, device: Device, nbytes: int) -> Any:
        owner = Placeholder(nbytes)
        self._variables[owner] = _Variable(owner)
        return owner

    def launch(self, *arguments: Any) -> None:
        kernel_call = KernelCall(*arguments)._replace(stream=None)
        geometry = kernel_call.geometry
        if 0 in (geometry.grid if isinstance(geometry, Geometry) else geometry):
            return
        kernel_call = self._on_own_memory(kernel_call)
        views, written = kernel_call.views(), flow(kernel_call, frozenset()).written
        self._check_writes(kernel_call, written)

        # The view that first writes a block decides its type.
        firsts: dict[object, View] = {}
        for leaf in sorted(views, key=lambda leaf: leaf not in written):
            firsts.setdefault(views[leaf].owner, views[leaf])
        targets = {views[leaf].owner for leaf in written}
        blocks = [self._block(view, owner in targets) for owner, view in firsts.items()]
        variables = [self._variables[owner] for owner in firsts]
        places = {}
        for leaf, view in views.items():
            at = [*firsts].index(view.owner)
            places[leaf] = Place(at, view.address - variables[at].owner.buffer.address, *view[2:5])
        launch = Launch(kernel_call, self.device, blocks, places)
        with _recording(None):
            given = {at: variables[at].value for at in launch.given}
            results = primitive.bind(launch, launch.written, given)
        for at, value in results.items():
            variables[at].value, variables[at].start = value, Start.GIVEN

    def _on_own_memory(self, kernel_call: KernelCall) -> KernelCall:
        """The call, with each traced number as an array.

        Where JAX runs each operation as it comes, so are Python's numbers, or each new value would
        be compiled.
        """
        call, own = kernel_call.call, kernel_call.versions
        views = {leaf: self._own(view) for leaf, view in kernel_call.views().items()}
        cells = {leaf: x.cell for leaf, x in call.numbers if self._is_own(x.cell)}
        values = (self._variables[each.owner].value for each in (views | cells).values())
        if not any(
            isinstance(x, jax.core.Tracer) and x.to_concrete_value() is None for x in values
        ):
            for leaf, number in enumerate(call.scalars):
                if number is not None and leaf not in cells:
                    cells[leaf] = self._own(view_of_numpy(np.asarray(number)))
        if cells:
            leaves = kernel_call.example()[0].leaves()
            types = {leaf: leaves[leaf].argument for leaf in cells}
            numbers = {leaf: x for leaf, x in types.items() if isinstance(x, ScalarArgument)}
            own = LoadingBody(own.body, numbers).versions(own)
        return kernel_call._replace(versions=own, call=call.with_arrays(views | cells))

    def _check_writes(self, kernel_call: KernelCall, written: frozenset[int]) -> None:
        call = kernel_call.call
        for (leaf, view), name in zip(kernel_call.views().items(), call.view_names, strict=True):
            if leaf in written and not view.writable:
                raise ValueError(
                    f"{call.describe(name)} is read-only, and the kernel writes to it: {self.name} "
                    f"may not change JAX's arrays, or any from outside. {_COPY_FIRST}"
                )
            if leaf in written:
                self._require_local(view)
        if not written:
            raise ValueError(
                f"{call.kernel} writes no array, so JAX would leave it out of {self.name}; have it "
                "write one that is used"
            )

    def _require_local(self, target: View) -> None:
        """JAX traces the body of a loop or a branch once, and would not see this write repeat."""
        if self._variables[target.owner].scope != get_opaque_trace_state():
            raise ValueError(
                f"{self.name} writes to an array in a function that JAX transforms, as the body of "
                "a lax.scan, and the array was made outside that function. Call an operator there"
            )

    def _block(self, view: View, is_written: bool) -> Block:
        variable = self._variables[view.owner]
        if (value := variable.value) is not None:
            return Block(value.shape, np.dtype(value.dtype), variable.start, is_written)
        return Block(*storage_for(view, self._nbytes(view)), variable.start, is_written)

    def assign(self, target: View, source: View) -> bool:
        """The first values of an array need no launch, if they are zeros or another's."""
        if not self._is_own(target):
            raise ValueError(f"{self.name} may not change an array from outside. {_COPY_FIRST}")
        self._require_local(target)
        variable = self._variables[target.owner]
        is_new, given = variable.start is Start.ANYTHING, source
        if source.device is None:
            values = np.empty(source.shape, target.dtype)
            values[...] = source.as_numpy()
            if is_new and values.size == 1 and not any(values.tobytes()):
                variable.start = Start.ZEROS
                return True
            is_jaxs = not values.dtype.names and _is_canonical(values.dtype)
            source = self._holding(values) if is_jaxs else view_of_numpy(values)
        own = self._own(source)
        is_alike = (own.shape, own.dtype) == (target.shape, target.dtype)
        if is_new and is_alike and is_whole(target, self._nbytes(target)) and self._is_all_of(own):
            variable.value, variable.start = self._variables[own.owner].value, Start.GIVEN
            return True
        if own.owner is given.owner and given.device is target.device:
            return False
        transfer.assign(target._replace(device=self.device), own)
        return True

    def multiply(self, a: View, b: View) -> View:
        return self._holding(jnp.matmul(self.value_of(a), self.value_of(b), precision="highest"))

    def detached(self, view: View) -> View:
        return self._holding(jax.lax.stop_gradient(self.value_of(view)))

    def has_values(self, view: View) -> bool:
        return False

    def has_derivative(self, view: View) -> bool:
        return type(view.owner) is Placeholder

    def element(self, view: View) -> Any:
        return self.result_of(view)

    def leave(self, action: str, remedy: str, views: Sequence[View] | None) -> None:
        if not views or any(map(self.has_derivative, views)):
            self._refuse(action)

    def note_use(self, view: View, writes: bool) -> None:
        self.leave("reading an array's values on the host", "", [view])

    note_other_thread = note_use

    def _refuse(self, action: str) -> NoReturn:
        span = users_line()
        lines = (
            f"{action} cannot be part of {self.name}, whose arrays have no values yet",
            span.excerpt() if span else "",
            "Use a kernel or gpukern.numpy. For jax.numpy, return the array, and go on outside.",
        )
        raise TypeError("\n".join(filter(None, lines)))


@contextlib.contextmanager
def _recording(other: Tracer | None) -> Iterator[None]:
    token = recorder.set(other)
    try:
        yield
    finally:
        recorder.reset(token)


def _is_canonical(dtype: np.dtype[Any]) -> bool:
    """Whether JAX would take a NumPy array as it is, and not with 32 bits for 64."""
    return bool(jax.dtypes.canonicalize_dtype(dtype) == dtype)


def _device() -> Device:
    """The one for which array operations choose their kernels. Those run wherever JAX puts them."""
    gpus = devices.devices_of("ptx") if jax.default_backend() == "gpu" else []
    device = gpus[0] if gpus else devices.required_devices("cpu")[0]
    if (forced := devices.override()) and forced.target != device.target:
        raise DeviceError(
            f"GPUKERN_TARGET asks for {devices.label(forced)}, which JAX cannot use. To run there, "
            "call the operator's __wrapped__ function on NumPy arrays"
        )
    return forced or device
