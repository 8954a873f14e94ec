"""`Traced`, which stands for an array while a fused function runs, and answers NumPy's calls."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.arithmetic import ArrayMixin
from gpukern.arrays.indexing import access_site
from gpukern.arrays.nesting import leaves, mapped
from gpukern.errors import CompileError, Span
from gpukern.fusion import elementwise, functions, unfused
from gpukern.fusion.elementwise import UnfusableError
from gpukern.fusion.trace import Storage
from gpukern.fusion.values import Value, read, write
from gpukern.runtime.views import Resident, View

_PLAIN = np.generic | int | float | complex | str | bytes | np.dtype | None
_LIKE_FUNCTIONS = frozenset(
    "all any argmax argmin argsort cumsum diagonal dot max mean min prod round "  # noqa: SIM905
    "squeeze std sum swapaxes var".split()
)
"""Methods that mean the same as NumPy's function of that name."""


class Traced(Value, ArrayMixin):
    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if self._is_scalar and kwargs.get("out", (None,))[0] is inputs[0] is self:
            del kwargs["out"]  # `total += x` makes a new scalar
        if method == "__call__":
            call = functools.partial(functions.call_ufunc, ufunc)
            return self._apply(ufunc.__name__, ufunc, call, inputs, kwargs)
        name = f"{ufunc.__name__}.{method}"
        rule = functools.partial(functions.reduce_ufunc, ufunc) if method == "reduce" else None
        return self._apply(name, getattr(ufunc, method), rule, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._apply(function.__name__, function, functions.RULES.get(function), args, kwargs)

    def _apply(
        self, name: str, function: Any, rule: functions.Rule | None, args: Any, kwargs: Any
    ) -> Any:
        """Records a call by its rule, or else makes it."""
        trace = self._trace
        operands = (*args, *kwargs.values(), *_outputs(kwargs)) if kwargs else args
        if trace.is_over or any(type(x) is Traced and x._trace is not trace for x in operands):
            return _across_traces(function, args, kwargs)
        if rule is not None:
            try:
                return rule(self, *args, **kwargs)
            except UnfusableError:
                pass
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:  # the rule did start
                    raise
        return self._make_call(name, function, args, kwargs)

    def _make_call(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        trace, reason = self._trace, f"{name} is not fused"
        found = leaves((args, kwargs))
        own = [x for x in found if type(x) is Traced and x._trace is trace]
        only_reads = name in unfused.READ_ONLY and "out" not in kwargs and len(args) <= 2
        trace.settle(reason, [x._storage for x in own] if only_reads else None)
        held = [x for x in found if type(x) is np.ndarray or type(x) is DeviceArray]
        for array in held:
            trace.admit(array)
            trace.expose(array)  # the result may be a view of it
        originals = {id(array): array for array in held} | {id(x._array()): x for x in own}

        def real(value: Any) -> Any:
            if type(value) is not Traced:
                return value
            return value._result() if value._trace is trace else value._released(reason)

        def traced(value: Any) -> Any:
            if type(value) is unfused.Scalar:
                return Traced(trace, Storage(None, value.array), is_scalar=True)
            if type(value) is np.ndarray or isinstance(value, Resident):
                return originals[id(value)] if id(value) in originals else self._of_array(value)
            # An iterator or a record, say, has a way into the operands.
            if isinstance(value, np.void) or not isinstance(value, _PLAIN):
                trace.settle(reason)
                for operand in own:
                    trace.expose(operand._array())
            return value

        args, kwargs = mapped(real, (args, kwargs))
        arrays = [*held, *(x._array() for x in own)]
        trace.mirrors.write_back(arrays)
        result = unfused.call(name, function, args, kwargs, trace)
        trace.mirrors.refresh(arrays)
        return mapped(traced, result)

    def _method(self, name: str, rule: functions.Rule | None, /, *args: Any, **kwargs: Any) -> Any:
        def method(array: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(array, name)(*args, **kwargs)

        return self._apply(f".{name}()" if not rule else name, method, rule, (self, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _LIKE_FUNCTIONS:
            return functools.partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        if callable(getattr(np.ndarray, name)):
            return functools.partial(self._method, name, functions.METHODS.get(name))
        return self._apply(f".{name}", operator.attrgetter(name), None, (self,), {})

    def conjugate(self, /, *out: Any) -> Any:
        """Unlike NumPy's function, the method gives a real array itself."""
        return self if self.dtype.kind in "biuf" and not out else np.conjugate(self, *out)

    conj = conjugate

    def __pow__(self, other: Any) -> Any:
        if self.dtype.kind == "b":  # NumPy's operator and its function disagree on the dtype
            return self._apply("power", operator.pow, None, (self, other), {})
        if not self._is_scalar:
            shortcut = elementwise.shortcut_for_power(self.dtype, other)
            return shortcut(self) if shortcut else super().__pow__(other)
        if self.dtype.kind == "f" and issubclass(type(other), float | np.floating) and other == 0.5:
            # A scalar's power is never a root, so it is positive at -0.0 and at -inf.
            return np.power(np.where(self == -np.inf, np.inf, self + 0), other)
        return super().__pow__(other)

    def __ipow__(self, other: Any) -> Any:
        if self._is_scalar:
            return self**other
        shortcut = elementwise.shortcut_for_power(self.dtype, other)
        return shortcut(self, out=self) if shortcut else super().__ipow__(other)

    def __getitem__(self, key: Any) -> Any:
        self._last_read = access_site(key)
        return self._apply("getitem", operator.getitem, functions.get_item, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        is_row = self._trace.is_all_exposed and type(value) is Traced and value.shape
        if is_row and self._last_read and self._last_read == access_site(key):
            raise CompileError(  # It may be a `shuffle` that the search did not get to.
                "native code moves the rows of an array that a fused function only stands in for",
                _users_line(),
                "Pass it np.asarray(x).",
            )
        self._apply("setitem", operator.setitem, _set_item, (self, key, value), {})

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.ndarray)` takes the branch that it takes untraced."""
        if self._trace.home is not None:
            return DeviceArray
        return self.dtype.type if self._is_scalar else np.ndarray

    @property
    def _view(self) -> View:
        """What a kernel launch asks of a `DeviceArray`."""
        self._released("an array is passed to a kernel")
        return memory.view_of(self._array())

    @property
    def T(self) -> Any:
        return np.transpose(self)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    @property
    def real(self) -> Any:
        return np.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return np.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def __bool__(self) -> bool:
        return bool(self._result()) if self._trace.is_over else _refuse_branch()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self._released("an array leaves the trace")
        if type(array) is DeviceArray and not (copy or self._is_scalar or self._trace.is_over):
            array = self._trace.mirrors.of(array._view, snapshot=True).array()
        return np.asarray(array, dtype, copy=copy)

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number()[()], digits)

    def __format__(self, specification: str) -> str:
        return format(self._number(), specification)

    def __repr__(self) -> str:
        return repr(self._released("an array is printed"))

    def __str__(self) -> str:
        return str(self._released("an array is printed"))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._released("an array is pickled").__reduce_ex__(protocol)

    def _number(self) -> Any:
        if not self._trace.is_over:
            self._trace.settle("an array's value is needed in Python", only=[self._storage])
            self._trace.mirrors.write_back([self._array()])
        return np.asarray(self._array())


def _outputs(kwargs: dict[str, Any]) -> tuple[Any, ...]:
    out = kwargs.get("out")
    return out if type(out) is tuple else ()


def _set_item(origin: Value, array: Traced, key: Any, value: Any) -> None:
    if array._is_scalar:
        raise UnfusableError
    trace = origin._trace
    if type(key) is Traced and key.dtype.kind == "b" and key.shape == array.shape != ():
        if np.ndim(value):
            raise UnfusableError
        mask, new, old = read(trace, [key, value, array], [array])
        chosen = elementwise.where(trace, mask, elementwise.cast(trace, new, array.dtype), old)
        write(trace, array, chosen)
    else:
        target = functions.indexed(array, key)
        [operand] = read(trace, [value], [target])
        write(trace, target, operand)


def _across_traces(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls again, with real arrays for those of every trace but one that is still running."""
    traces = (x._trace for x in leaves((args, kwargs)) if type(x) is Traced)
    kept = next((trace for trace in traces if not trace.is_over), None)

    def real(value: Any) -> Any:
        is_foreign = type(value) is Traced and value._trace is not kept
        return value._released("an array meets another trace") if is_foreign else value

    args, kwargs = mapped(real, (args, kwargs))
    return function(*args, **kwargs)


def _users_line() -> Span | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("gpukern", "numpy"):
        frame = frame.f_back
    if not frame:
        return None
    found = inspect.getframeinfo(frame, context=0)
    at = found.positions
    columns = [at.col_offset or 0, at.end_col_offset or 0] if at else [0, 0]
    return Span(found.filename, found.lineno, columns[0], columns[1], found.function)


def _refuse_branch() -> NoReturn:
    raise CompileError(
        "Python control flow cannot depend on an array's values in a fused function",
        _users_line(),
        "Choose with np.where(condition, x, y), combine conditions with & and |, and write "
        "np.maximum for max. To wait for the value, and so end the kernel here, take its .item().",
    )
