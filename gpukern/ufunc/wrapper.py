"""The object that the decorators make. It reads a call, and hands it to the host or a device."""

from __future__ import annotations

import dataclasses
import functools
import operator
import pickle
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.memory import type_of
from gpukern.arrays.through_host import call_on_host
from gpukern.errors import CompileError, KernelError
from gpukern.jit import devices
from gpukern.jit.entry import device_settings
from gpukern.jit.foreign import view_of
from gpukern.jit.ordering import may_overlap_itself
from gpukern.language.functions import Decorated, remember_source
from gpukern.runtime import recording, tensors
from gpukern.runtime.device import Device
from gpukern.signature import Options
from gpukern.types import DType, identity_as
from gpukern.ufunc import on_device
from gpukern.ufunc.definition import Definition, loop_dtype
from gpukern.ufunc.kernels import Kernels
from gpukern.ufunc.layout import core_sizes, fit
from gpukern.ufunc.on_host import numpy_ufunc
from gpukern.ufunc.operands import (
    as_operand,
    home_of,
    numpy_would_split,
    overriders,
    read_where,
    shape_of,
    take_outputs,
    warn_of_gradients,
)
from gpukern.ufunc.resolution import OBJECT, Operand, Resolver, TypedLoop, count_results
from gpukern.ufunc.results import call_generalised, narrowed, presented, unboxed
from gpukern.ufunc.shortcuts import Shortcuts
from gpukern.ufunc.vectorcall import redirectable

_DEVICE_KEYWORDS = {"out", "where", "casting", "dtype", "signature"}
_KEYWORDS = {*_DEVICE_KEYWORDS, "order", "subok"}
_CORE_KEYWORDS = {"axes", "axis", "keepdims"}
_PARAMETERS = {
    "reduce": ("array", "axis", "dtype", "out", "keepdims", "initial", "where"),
    "accumulate": ("array", "axis", "dtype", "out"),
    "reduceat": ("array", "indices", "axis", "dtype", "out"),
}
_NARROW_INTEGERS = frozenset(map(np.dtype, ("i1", "i2", "i4", "u1", "u2", "u4", "u8")))
_NOT_TAKEN = object()
_NO_DEFAULTS = (
    "a ufunc takes every input by position and uses no defaults, as in NumPy. Pass the value, or "
    "call the ufunc from a plain function that has the default"
)


def _refuse_defaults(ufunc: Ufunc, value: object) -> None:
    raise AttributeError(f"the defaults of {ufunc.__name__} cannot be set: {_NO_DEFAULTS}")


@redirectable
class Ufunc(Decorated):
    """A compiled function with the interface of `np.ufunc`."""

    __name__: str
    __qualname__: str
    __defaults__ = __kwdefaults__ = property(None, _refuse_defaults)

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        remember_source(definition.function)
        self._definition = definition
        self._resolver = Resolver(definition)
        self._kernels = Kernels(definition)
        self._shortcuts = Shortcuts(self, definition.layout)
        self.nin = definition.nin
        self.signature = str(definition.layout) if definition.layout else None
        self.identity = None if isinstance(definition.identity, str) else definition.identity

    def __repr__(self) -> str:
        return f"<gpukern ufunc {self.__name__!r}>"

    @functools.cached_property
    def nout(self) -> int:
        return count_results(self._definition)

    @property
    def nargs(self) -> int:
        return self.nin + self.nout

    @property
    def types(self) -> list[str]:
        """The declared loops, or else those that calls have asked for, as in `np.add.types`."""
        loops = [
            each if self.signature else self._resolver.resolve(each.inputs)
            for each in self._definition.declared
        ]
        sides = ((loop.inputs, loop.outputs or ()) for loop in loops or self._resolver.loops)
        codes = ("->".join("".join(x.char for x in side) for side in pair) for pair in sides)
        return list(dict.fromkeys(codes))

    @property
    def ntypes(self) -> int:
        return len(self.types)

    def reduce(self, /, *args: Any, **kwargs: Any) -> Any:
        """`reduce(array, axis=0, dtype=None, out=None, keepdims=False, initial=..., where=True)`

        >>> import numpy as np, gpukern as gk
        >>> widest = gk.vectorize(lambda x, y: max(abs(x), abs(y)), identity=0)
        >>> widest.reduce(np.array([[1, -7], [3, 2]]), axis=1).tolist()
        [7, 3]
        """
        return _with_short_traceback(self._fold, "reduce", args, kwargs)

    def accumulate(self, /, *args: Any, **kwargs: Any) -> Any:
        """`accumulate(array, axis=0, dtype=None, out=None)`

        >>> import gpukern as gk
        >>> gk.vectorize(lambda x, y: 10 * x + y).accumulate([1, 2, 3]).tolist()
        [1, 12, 123]
        """
        return _with_short_traceback(self._fold, "accumulate", args, kwargs)

    def reduceat(self, /, *args: Any, **kwargs: Any) -> Any:
        """`reduceat(array, indices, axis=0, dtype=None, out=None)`

        >>> import gpukern as gk
        >>> gk.vectorize(lambda x, y: 10 * x + y).reduceat([1, 2, 3, 4], [0, 3]).tolist()
        [123, 4]
        """
        return _with_short_traceback(self._fold, "reduceat", args, kwargs)

    def outer(self, a: Any, b: Any, /, **kwargs: Any) -> Any:
        """The function of every pair of an element of `a` and one of `b`.

        >>> import gpukern as gk
        >>> gk.vectorize(lambda x, y: 10 * x + y).outer([1, 2], [3, 4]).tolist()
        [[13, 14], [23, 24]]
        """
        self._require("outer", inputs=(2,))
        keywords = dict(kwargs)
        given = take_outputs(self.__name__, (), keywords)
        if (result := self._offer("outer", (a, b), given, keywords)) is not _NOT_TAKEN:
            return result
        a, b = map(_with_shape, (a, b))
        return self(a.reshape(*a.shape, *[1] * b.ndim) if a.ndim else a, b, **kwargs)

    def at(self, a: Any, indices: Any, /, *b: Any) -> None:
        """Applies the function in place to `a[indices]`, once for each time an index appears.

        >>> import numpy as np, gpukern as gk
        >>> a = np.ones(3, int)
        >>> gk.vectorize(lambda x, y: 10 * x + y).at(a, [0, 0, 2], 5); a.tolist()
        [155, 1, 15]
        """
        self._require("at", inputs=(1, 2))
        if len(b) != self.nin - 1:
            raise TypeError(f"{self.__name__}.at() takes {self.nin + 1} arguments")
        if self._offer("at", (a, indices, *b), (), {}) is not _NOT_TAKEN:
            return
        warn_of_gradients(f"{self.__name__}.at", b)
        target, *others = operands = [self._output(a), *map(as_operand, b)]
        loop = _with_short_traceback(self._resolver.resolve, [*map(type_of, operands)])

        def run(array: Any, indices: Any, *others: Any) -> None:
            # NumPy would take a Python number at its full width here, and then wrap it.
            values = map(np.asarray, others, loop.inputs[1:])
            self._numpy_ufunc(loop).at(array, indices, *values)

        if (view := view_of(indices)) and view.device:
            indices = np.asarray(memory.array_of(view))
        home = next((each.device for each in operands if isinstance(each, DeviceArray)), None)
        if home is None:
            recording.announce_host_result()
        call_on_host(run, (target, indices, *others), {}, home)

    def __gpukern_loop__(
        self, operands: Sequence[Operand]
    ) -> tuple[FunctionType, Options, TypedLoop]:
        """For a kernel or a fused function that calls this ufunc on operands of these types."""
        definition = self._definition
        if definition.layout:
            raise TypeError("it is a generalised ufunc")
        if len(operands) != self.nin:
            raise TypeError(f"it takes {self.nin} inputs, and got {len(operands)}")
        return definition.function, definition.options, self._resolver.resolve(operands)

    def __reduce__(self) -> str | tuple[Any, ...]:
        from gpukern.jit.pickling import is_importable, with_source

        if is_importable(self):
            return self.__qualname__
        fields = dataclasses.fields(self._definition)
        settings = {each.name: getattr(self._definition, each.name) for each in fields}
        return restore_ufunc, with_source(settings)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._call(args, kwargs)
        except (CompileError, KernelError) as error:
            raise error.with_traceback(None) from None

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, nin, layout = self.__name__, self.nin, self._definition.layout
        allowed = _KEYWORDS - {"where"} | _CORE_KEYWORDS if layout else _KEYWORDS
        if len(args) < nin:
            missing = self._definition.parameters[len(args) :]
            defaults = self._definition.function.__defaults__ or ()
            if kwargs.keys() & missing or len(defaults) >= len(missing):
                raise TypeError(f"{name}() is missing its input '{missing[0]}': {_NO_DEFAULTS}")
        if unknown := kwargs.keys() - allowed:
            raise TypeError(f"{name}() got an unexpected keyword argument '{min(unknown)}'")
        if len(args) < nin or (len(args) > nin and len(args) > self.nargs):
            raise TypeError(
                f"{name}() takes from {nin} to {self.nargs} positional arguments, "
                f"but {len(args)} were given"
            )
        absent = [None] * (self.nargs - len(args)) if len(args) > nin else []
        keywords = dict(kwargs)
        given = take_outputs(name, [*args[nin:], *absent], keywords)
        if (result := self._offer("__call__", args[:nin], given, keywords)) is not _NOT_TAKEN:
            return result

        warn_of_gradients(name, args[:nin])
        settings_before = device_settings()
        inputs, outputs = [*map(as_operand, args[:nin])], [*map(self._output, given)]
        casting = keywords.get("casting", "same_kind")
        wanted = self._wanted(keywords.pop("dtype", None), keywords.pop("signature", None))
        own = [each if each is None else each.dtype for each in outputs] if layout else []
        if outputs and len(outputs) != self.nout:
            raise ValueError(
                f"{name}: out must have exactly one entry for each of {self.nout} outputs"
            )
        sizes = {}
        if layout:
            operands = [*inputs, *(outputs or [None] * self.nout)]
            shapes = tuple(each if each is None else shape_of(each) for each in operands)
            sizes = core_sizes(layout, name, self._definition.parameters, shapes, keywords)
        loop = self._resolver.resolve([*map(type_of, inputs)], wanted, casting, own, sizes)
        outputs = outputs or [None] * len(loop.outputs)
        for position, span in loop.updated.items():
            if outputs[position] is None:
                output = self._definition.parameters[nin + position]
                problem = f"'{name}' updates its output '{output}', which starts uninitialised"
                raise CompileError(problem, span, "Set its elements first, or pass it as out=.")
        # NumPy takes the lone input of a call at its full width, and would then wrap it.
        is_narrowed = nin == 1 and type(inputs[0]) is int and loop.inputs[0] in _NARROW_INTEGERS
        if is_narrowed:
            inputs = [np.asarray(inputs[0], loop.inputs[0])]
        where = read_where(keywords)
        names = self._definition.operand_names(len(outputs))
        operands = [*inputs, *outputs]
        home, device = self._locate([*names, "where"], [*operands, where])

        if (
            keywords.keys() <= _DEVICE_KEYWORDS
            and _can_launch(loop, operands)
            and not any(may_overlap_itself(out) for out in outputs if out is not None)
            and (
                _is_beyond_numpy(home, device)
                or (not layout and numpy_would_split(operands, loop.dtypes))
            )
        ):
            kernel = self._kernels.broadcasting
            with device:
                results = on_device.call(
                    self._definition, kernel, loop, home, inputs, outputs, where, casting
                )
            return presented([*map(unboxed, results)], given, [*operands, where])

        if layout and keywords.keys().isdisjoint(_CORE_KEYWORDS):
            fit(layout, name, names, shapes)
        if "out" in kwargs and not given:  # tells NumPy that unset elements are intended
            keywords["out"] = (None,) * len(outputs)
        ufunc = self._numpy_ufunc(loop)
        if OBJECT in loop.outputs:
            keywords["casting"] = "unsafe"
        run = functools.partial(call_generalised, ufunc, loop) if layout else ufunc
        results = self._run_on_host(run, home, inputs, outputs, keywords)
        if home is None and not loop.in_python and not is_narrowed:
            self._shortcuts.add(loop, ufunc, args, kwargs, settings_before)
        return presented(results, given, [*operands, where])

    def _fold(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs `reduce`, `accumulate` or `reduceat`."""
        self._require(method, inputs=(2,))
        title, parameters = f"{self.__name__}.{method}", _PARAMETERS[method]
        required = parameters[: parameters.index("axis")]
        keywords = dict(zip(parameters, args, strict=False)) | kwargs
        if len(keywords) != len(args) + len(kwargs) or not {*required} <= {*keywords} <= {
            *parameters
        }:
            raise TypeError(f"{title}() takes the arguments ({', '.join(parameters)})")
        arguments = [keywords.pop(each) for each in required]
        given = take_outputs(title, (), keywords)
        if (result := self._offer(method, arguments, given, keywords)) is not _NOT_TAKEN:
            return result
        if len(given) > 1:
            raise ValueError(f"{title}: out must be one array")

        warn_of_gradients(title, arguments)
        inputs, out = [*map(as_operand, arguments)], self._output(given[0]) if given else None
        wanted = keywords.pop("dtype", None)
        source = np.dtype(type_of(inputs[0]))
        if wanted is None and out is not None and not self._definition.declared:
            source = np.promote_types(source, out.dtype)
        loop = self._resolver.resolve_reduction(
            source, None if wanted is None else loop_dtype(wanted)
        )
        array, dtype, where = inputs[0], loop.outputs[0], read_where(keywords)
        operands = [*inputs, out, where]
        home, device = self._locate([*required, "out", "where"], operands)
        if method == "reduce" and self.identity is not None:
            initial = keywords.setdefault("initial", identity_as(self.identity, dtype))
            axis, keepdims = keywords.get("axis", 0), bool(keywords.get("keepdims"))
            is_tree = initial is not None and axis != () and shape_of(array) and array.size
            if is_tree and _is_beyond_numpy(home, device) and _can_launch(loop, inputs):
                reducer, initial = self._kernels.reducer, np.asarray(initial, dtype)[()]
                with device:
                    result = on_device.reduce(
                        title, reducer, home, array, out, axis, keepdims, initial, where
                    )
                return presented([unboxed(result)], given, operands)
        # Left to itself, NumPy widens the sum of any ufunc that is named "add".
        run = functools.partial(getattr(self._numpy_ufunc(loop), method), dtype=dtype)
        return presented(self._run_on_host(run, home, inputs, [out], keywords), given, operands)

    def _run_on_host(
        self,
        run: Callable[..., Any],
        home: Device | None,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        keywords: dict[str, Any],
    ) -> Any:
        """Calls NumPy, and gives a list of the results. New ones are left on `home`."""

        def call(*arrays: Any, **keywords: Any) -> list[Any]:
            returned = run(*arrays, **keywords)
            results = list(returned) if len(outputs) > 1 else [returned]
            if self._definition.falls_back:
                pairs = zip(results, outputs, strict=True)
                results = [narrowed(result) if out is None else result for result, out in pairs]
            return [*map(np.asanyarray, results)] if home else results

        if any(out is not None for out in outputs):
            keywords = keywords | {"out": tuple(outputs)}
        return call_on_host(call, inputs, keywords, home)

    def _offer(self, method: str, inputs: Sequence[Any], out: Any, keywords: dict[str, Any]) -> Any:
        """The result of the first operand that takes the call over through `__array_ufunc__`."""
        takers = overriders([*inputs, *out, keywords.get("where")])
        keywords = keywords | {"out": out} if out else keywords
        for taker in takers:
            by_name = any(
                each.__module__.partition(".")[0] in ("pandas", "dask")
                for each in type(taker).__mro__
            )
            ufunc = self._renamed_copy if by_name else self
            result = type(taker).__array_ufunc__(taker, ufunc, method, *inputs, **keywords)
            if result is not NotImplemented:
                return result
        if takers:
            kinds = ", ".join(f"'{type(taker).__name__}'" for taker in takers)
            raise TypeError(
                f"operand type(s) all returned NotImplemented from __array_ufunc__({self!r}, "
                f"{method!r}, ...): {kinds}"
            )
        return _NOT_TAKEN

    @functools.cached_property
    def _renamed_copy(self) -> Ufunc:
        """pandas and Dask run their own `add` or `power` in place of any ufunc of that name."""
        if not (hasattr(np, self.__name__) or hasattr(operator, f"__{self.__name__}__")):
            return self
        twin = object.__new__(Ufunc)
        vars(twin).update(vars(self), __name__=f"{self.__name__} (vectorized)", _renamed_copy=twin)
        return twin

    def _require(self, method: str, inputs: Sequence[int]) -> None:
        if self.signature:
            raise TypeError(f"{method} is not defined for the generalised ufunc {self.__name__}")
        if self.nin not in inputs or (method != "outer" and self.nout != 1):
            raise ValueError(
                f"{method} is only supported for binary functions that return one value, and "
                f"{self.__name__} takes {self.nin} and returns {self.nout}"
            )

    def _output(self, value: Any) -> Any:
        if value is None:
            return None
        # `as_operand` would make a new array of anything else, and the results would be lost.
        is_memory = isinstance(value, np.ndarray) or view_of(value) is not None
        if not is_memory or isinstance(value, np.generic | bytes):
            raise TypeError(
                f"{self.__name__}: an output must be an array, not {type(value).__name__}"
            )
        if tensors.is_tensor(value):
            description = f"an output of {self.__name__}"
            tensors.check_write(value, description)
            tensors.announce_write(value, description)
        return as_operand(value)

    def _wanted(self, dtype: Any, signature: Any) -> list[DType | None]:
        if signature is None:
            return [] if dtype is None else [*[None] * self.nin, loop_dtype(dtype)]
        if dtype is not None:
            raise TypeError(f"{self.__name__}() takes dtype or signature, not both")
        types = signature.replace("->", "") if isinstance(signature, str) else signature
        if len(types) != self.nargs:
            raise ValueError(f"{self.__name__}: signature must have {self.nargs} types")
        return [each if each is None else loop_dtype(each) for each in types]

    def _locate(self, names: Sequence[str], operands: list[Any]) -> tuple[Device | None, Device]:
        """The device that has the operands, if one does, and the device that runs the call."""
        home = home_of(self.__name__, names, operands)
        if home is None:
            recording.announce_host_result()
        return home, devices.device(home or self._definition.target)

    def _numpy_ufunc(self, loop: TypedLoop) -> np.ufunc:
        return numpy_ufunc(self._definition, self._kernels, loop)


def restore_ufunc(*pickled: Any) -> Ufunc:
    """Pickles name this function, so it must keep its name and its module."""
    from gpukern.jit.pickling import checked_payload

    return _load(checked_payload(*pickled))


# A cluster sends the same ufunc with every task, and it should be compiled only for the first.
@functools.lru_cache(maxsize=64)
def _load(payload: bytes) -> Ufunc:
    return Ufunc(Definition(**pickle.loads(payload)))


def _can_launch(loop: TypedLoop, operands: Sequence[Any]) -> bool:
    """Only NumPy itself knows what to do for a subclass, such as a masked array."""
    is_plain = all(type(each) is np.ndarray for each in operands if isinstance(each, np.ndarray))
    return is_plain and not loop.in_python


def _with_shape(value: Any) -> Any:
    is_array = tensors.is_tensor(value) or isinstance(as_operand(value), DeviceArray)
    return value if is_array else np.asanyarray(value)


def _is_beyond_numpy(home: Device | None, device: Device) -> bool:
    return home is not None or device.target != "cpu"


def _with_short_traceback(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except (CompileError, KernelError) as error:
        raise error.with_traceback(None) from None
