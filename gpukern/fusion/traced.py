"""`Traced`, which stands for an array while a fused function runs, and answers NumPy's calls."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.arithmetic import OPERATORS, ArrayMixin
from gpukern.arrays.descriptors import spelling
from gpukern.arrays.indexing import access_site
from gpukern.errors import CompileError, users_line
from gpukern.fusion import calls, elementwise, functions, node_rules, slicing
from gpukern.fusion.budget import LONG_WAY, UNFUSED_CALL
from gpukern.fusion.trace import UnfusableError
from gpukern.fusion.values import NodeRule, Value, write
from gpukern.runtime.device import recorder
from gpukern.runtime.recording import Recorded
from gpukern.runtime.views import View

_LIKE_FUNCTIONS = frozenset(
    "all any argmax argmin argsort cumsum diagonal dot max mean min prod round "  # noqa: SIM905
    "squeeze std sum swapaxes var".split()
)
"""Methods that mean the same as NumPy's function of that name."""
_UFUNC_METHODS: dict[str, functions.Rule] = {
    "reduce": functions.reduce_ufunc,
    "outer": functions.outer_ufunc,
}
_set_class = vars(object)["__class__"].__set__
"""As `x.__class__ = kind` would do, if `Traced` had no property of that name."""


class Traced(Value, ArrayMixin):
    __slots__ = ("_get_item", "_real", "_set_item")
    """Only a `_Released` uses these, but a class can be exchanged only for one with equal slots."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if self._is_scalar and kwargs.get("out", (None,))[0] is inputs[0] is self:
            del kwargs["out"]  # `total += x` makes a new scalar
        if method == "__call__":
            if not kwargs and ufunc in node_rules.UFUNCS:
                is_reflected = inputs[0] is not self
                other = inputs[not is_reflected] if len(inputs) > 1 else None
                if node := self._record(node_rules.UFUNCS[ufunc][is_reflected], other):
                    return self._of_node(node)
            call = functools.partial(functions.call_ufunc, ufunc)
            return self._apply(ufunc.__name__, ufunc, call, inputs, kwargs)
        is_outer = (
            method == "outer" and not kwargs and inputs[0] is self and ufunc in node_rules.UFUNCS
        )
        if is_outer and (node := self._record(node_rules.outer(ufunc), inputs[1])):
            return self._of_node(node)
        bound = (
            functools.partial(_UFUNC_METHODS[method], ufunc) if method in _UFUNC_METHODS else None
        )
        name = f"{ufunc.__name__}.{method}"
        return self._apply(name, getattr(ufunc, method), bound, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        rule = functions.IN_FUSED.get(function)
        return self._apply(function.__name__, function, rule, args, kwargs)

    def _apply(
        self, name: str, function: Any, rule: functions.Rule | None, args: Any, kwargs: Any
    ) -> Any:
        """Records a call by its rule, or else makes it."""
        trace = self._trace
        operands = (*args, *_named_operands(kwargs)) if kwargs else args
        budget = trace.budget
        if self._has_ended():
            return calls.across_traces(function, args, kwargs)
        for each in operands:
            if isinstance(each, Value) and each._trace is not trace:
                return calls.across_traces(function, args, kwargs)
            if isinstance(each, Recorded) or (recorder.get() and memory.is_traced(each)):
                given = memory.without_recorded([*args, *kwargs.values()])
                named = dict(zip(kwargs, given[len(args) :], strict=True))
                return self._apply(name, function, rule, tuple(given[: len(args)]), named)
        if rule is not None:
            if budget and calls.are_small(operands, budget.small, name.endswith("outer")):
                return calls.make_small(self, name, function, args, kwargs, operands)
            if budget:
                budget.credit -= LONG_WAY
            try:
                return rule(self, *args, **kwargs)
            except UnfusableError:
                pass
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:  # the rule did start
                    raise
        if budget:
            budget.credit -= UNFUSED_CALL
        return calls.make(self, name, function, args, kwargs)

    def _method(self, name: str, rule: functions.Rule | None, /, *args: Any, **kwargs: Any) -> Any:
        def method(array: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(array, name)(*args, **kwargs)

        return self._apply(f".{name}()" if not rule else name, method, rule, (self, *args), kwargs)

    def conjugate(self, /, *out: Any) -> Any:
        """Unlike NumPy's function, the method gives a real array itself."""
        return self if self.dtype.kind in "biuf" and not out else np.conjugate(self, *out)

    conj = conjugate

    def resize(self, /, *args: Any, **kwargs: Any) -> None:
        self._change_in_place("resize", *args, **kwargs)

    def setflags(self, /, *args: Any, **kwargs: Any) -> None:
        self._change_in_place("setflags", *args, **kwargs)

    def _change_in_place(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        getattr(self._released(f".{name}() is not fused"), name)(*args, **kwargs)
        self._describe_again()
        self._trace.expose(self._storage)  # It may have moved.

    def __pow__(self, other: Any) -> Any:
        if self.dtype.kind == "b":  # NumPy's operator and its function disagree on the dtype
            return self._apply("power", operator.pow, None, (self, other), {})
        if not self._is_scalar:
            is_square = type(other) is int and other == 2 and self.dtype.char in "fd"
            if is_square and (node := self._record(node_rules.SQUARE, other)):
                return self._of_node(node)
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
        trace, spelt = self._trace, spelling(key)
        if self._parts and self._epoch is trace.epoch:
            try:
                return self._parts[spelt]
            except (KeyError, TypeError):
                pass
        if trace.is_all_exposed:
            self._last_read = access_site(key)
        elif self._has_ended():
            if type(self) is _Released:
                return self[key]
        elif part := slicing.find_part(self, key, spelt):
            if not part.is_element:
                return slicing.view_of(self, part, spelt)
            if trace.budget:
                return slicing.element_of(self, key)
        return self._apply("getitem", operator.getitem, functions.get_item, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        trace, spelt = self._trace, spelling(key)
        if trace.is_all_exposed:
            is_row = isinstance(value, Value) and value.shape
            if is_row and self._last_read and self._last_read == access_site(key):
                raise CompileError(  # It may be a `shuffle` that the search did not get to.
                    "native code moves the rows of an array that a fused function only stands "
                    "in for",
                    users_line(),
                    "Pass it np.asarray(x).",
                )
        elif not trace.is_over:
            try:
                target = self._parts[spelt] if self._parts and self._epoch is trace.epoch else None
            except (KeyError, TypeError):
                target = None
            if target is None and not self._has_ended():
                part = slicing.find_part(self, key, spelt)
                if part and (trace.budget or not part.is_element):
                    target = slicing.view_of(self, part, spelt)
            if target is not None and slicing.assign(target, value):
                return
        self._apply("setitem", operator.setitem, functions.set_item, (self, key, value), {})

    def _has_ended(self) -> bool:
        """Whether the trace is over, as it is once its budget is spent."""
        trace = self._trace
        if (budget := trace.budget) and budget.credit < 0:
            trace.settle(None)  # which may earn enough to go on
            if budget.credit < 0:
                trace.finish()
        if trace.is_over and type(self) is Traced:
            self._release()
        return trace.is_over

    def _release(self) -> None:
        """Turns it into a `_Released`, once the trace is over."""
        real = self._result()
        if issubclass(type(real), np.ndarray | np.generic) and not self._trace.is_all_exposed:
            self._real, self._get_item = real, real.__getitem__
            self._set_item = getattr(real, "__setitem__", functools.partial(operator.setitem, real))
            _set_class(self, _Released)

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
    def device(self) -> Any:
        return self._trace.home or "cpu"

    @property
    def __array_namespace__(self) -> Any:
        if self._trace.home is None:  # A library then converts it, as it does any array-like.
            raise AttributeError("a traced NumPy array has no attribute '__array_namespace__'")
        return MethodType(DeviceArray.__array_namespace__, self)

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
        return bool(self._inspected())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self._released("an array leaves the trace")
        if type(array) is DeviceArray and not (copy or self._is_scalar or self._trace.is_over):
            array = self._trace.mirrored().of(array._view, snapshot=True).array()
        return np.asarray(array, dtype, copy=copy)

    def __int__(self) -> int:
        return int(self._inspected())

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
        return format(self._inspected(), specification)

    def __repr__(self) -> str:
        return repr(self._released("an array is printed"))

    def __str__(self) -> str:
        return str(self._released("an array is printed"))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._released("an array is pickled").__reduce_ex__(protocol)

    def _number(self) -> Any:
        return np.asarray(self._current())

    def _inspected(self) -> Any:
        """As `_number`, for a use that needs no derivative."""
        array = self._current()
        return array._inspected() if type(array) is DeviceArray else np.asarray(array)

    def _current(self) -> Any:
        if not self._trace.is_over:
            self._trace.settle("an array's value is needed in Python", only=[self._storage])
            self._write_back()
        return self._result()


class _Released(Traced):
    """A stand-in whose trace is over, and which passes all on to NumPy with little Python.

    It is indexed with none: those two methods are slots, which hold the real array's own.
    """

    __slots__ = ()
    __getitem__, __setitem__ = vars(Traced)["_get_item"], vars(Traced)["_set_item"]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if kwargs or method != "__call__":
            return calls.across_traces(getattr(ufunc, method), inputs, kwargs)
        return ufunc(*[each._real if type(each) is _Released else each for each in inputs])


def _passed_on(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[..., Any]:
    """An operator of a `_Released`."""

    def method(self: _Released, other: Any) -> Any:
        if type(other) is _Released:
            other = other._real
        return function(other, self._real) if is_reflected else function(self._real, other)

    return method


def _operator(name: str, rule: NodeRule) -> Callable[[Traced, Any], Any]:
    """A method that tries the short way before it goes through NumPy's dispatch."""
    through_numpy = getattr(ArrayMixin, name)

    def method(self: Traced, other: Any) -> Any:
        if not (node := self._record(rule, other)):
            return through_numpy(self, other)
        trace = self._trace
        result = Traced(trace, trace.defer(node), not node.shape)
        result._epoch = trace.epoch
        return result

    return method


def _update(name: str, rule: NodeRule) -> Callable[[Traced, Any], Any]:
    through_numpy = getattr(ArrayMixin, name)

    def method(self: Traced, other: Any) -> Any:
        node = None if self._is_scalar else self._record(rule, other)
        if not node or node.dtype != self._source.dtype:
            return through_numpy(self, other)
        try:
            write(self._trace, self, node)
        except UnfusableError:
            return through_numpy(self, other)
        return self

    return method


def _attribute(name: str) -> Any:
    """What stands for an attribute of NumPy's arrays. A `__getattr__` would slow every other."""

    rule = node_rules.METHODS.get(name)

    def method(self: Traced, /, *args: Any, **kwargs: Any) -> Any:
        if rule and not (args or kwargs) and (node := self._record(rule)):
            return self._of_node(node, self._is_scalar or name != "copy")
        if type(self) is _Released:
            args, kwargs = calls.without_traces((args, kwargs)) if args or kwargs else ((), {})
            return getattr(self._result(), name)(*args, **kwargs)
        if name in _LIKE_FUNCTIONS:
            return getattr(np, name)(self, *args, **kwargs)
        return self._method(name, functions.METHODS.get(name), *args, **kwargs)

    if callable(getattr(np.ndarray, name)):
        return method
    return property(
        lambda self: self._apply(f".{name}", operator.attrgetter(name), None, (self,), {})
    )


for _stem, _ufunc in OPERATORS.items():
    _rule, _reflected = node_rules.UFUNCS[_ufunc]
    for _form, _make, _each in (
        ("", _operator, _rule),
        ("r", _operator, _reflected),
        ("i", _update, _rule),
    ):
        if hasattr(ArrayMixin, _name := f"__{_form}{_stem}__"):
            setattr(Traced, _name, _make(_name, _each))
for _stem in (*OPERATORS, "pow", "matmul"):
    for _form in "", "r", "i":
        if hasattr(ArrayMixin, _name := f"__{_form}{_stem}__"):
            _function = getattr(operator, _name if _form == "i" else f"__{_stem}__")
            setattr(_Released, _name, _passed_on(_function, is_reflected=_form == "r"))
for _name in set(dir(np.ndarray)) - set(dir(Traced)):
    if not _name.startswith("_"):
        setattr(Traced, _name, _attribute(_name))


def _named_operands(kwargs: dict[str, Any]) -> Iterator[Any]:
    for name, value in kwargs.items():
        yield from value if name == "out" and type(value) is tuple else (value,)
