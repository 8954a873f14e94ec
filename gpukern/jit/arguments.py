"""Matches a call to a kernel's parameters, and turns its values into types and frame words."""

from __future__ import annotations

import ctypes
import dataclasses
import enum
import functools
import inspect
import struct
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from gpukern.captures import MISSING, Reader, has_attributes
from gpukern.errors import CompileError, Span
from gpukern.jit import objects
from gpukern.jit.foreign import view_of
from gpukern.language import Const
from gpukern.language.subclasses import departure, is_dataclass, way_out
from gpukern.runtime.memory import HostMemory
from gpukern.runtime.recording import Recorded, tracing
from gpukern.runtime.tensors import is_tensor
from gpukern.runtime.views import Resident, View
from gpukern.signature import (
    HEADER_WORDS,
    Argument,
    ArrayArgument,
    ConstArgument,
    Leaf,
    ObjectArgument,
    ScalarArgument,
    Signature,
    TupleArgument,
    UnreadAttributes,
    place_of,
)
from gpukern.types import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    Complex,
    Element,
    Record,
    element_of,
    is_torch_dtype,
)

NONE = ConstArgument(None)

_Result = TypeVar("_Result")
_NOT_A_METHOD = ". A kernel in a class is a method only if its first parameter is named self"
_WIDEST_ALIGNMENT = 8
_DEEPEST_OBJECT = 16
_Number = int | float | complex | np.generic
_WEAK_BOOL, _WEAK_INT, _WEAK_FLOAT, _WEAK_COMPLEX = (
    ScalarArgument(type_, weak=True) for type_ in (BOOL, INT64, FLOAT64, COMPLEX128)
)
_FLAGS = ScalarArgument(INT64, weak=True, is_flags=True)


class Parameters:
    """The parameter list of a kernel."""

    def __init__(self, function: FunctionType, cache: bool = False) -> None:
        self.selection = objects.Selection(function, cache)
        self._kernel = function.__name__
        self._function = function
        self._read_function()

    def _read_function(self) -> None:
        """Reads the parameters again, since a function's code and defaults can be replaced."""
        function: Any = self._function
        reader = Reader()
        reader.part(function, "__defaults__")
        if function.__code__.co_kwonlyargcount:
            reader.keywords(function, "__kwdefaults__")
        self._signature = inspect.signature(function, follow_wrapped=False)
        parameters = self._signature.parameters.values()
        self.names = tuple(self._signature.parameters)
        self.is_const = tuple(
            _is_const(item.annotation, function.__globals__) for item in parameters
        )
        self.is_method = self.names[:1] == ("self",)
        self._code = function.__code__
        self.is_stale = False
        self._is_variadic = any(
            item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD) for item in parameters
        )
        self._all_positional = all(item.kind <= item.POSITIONAL_OR_KEYWORD for item in parameters)
        self._defaults = reader.in_order()

    def using(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        use: Callable[[BoundCall], _Result],
    ) -> _Result:
        """Gives a call to a function that translates it, again each time it asks for attributes."""
        while True:
            try:
                return use(self.call(args, kwargs, self.selection))
            except UnreadAttributes as unread:
                self.selection.add(unread)

    def call(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        selection: objects.Selection | None = None,
    ) -> BoundCall:
        """Binds and reads the values of one launch. Without a selection, objects are refused."""
        uses_defaults = len(args) + len(kwargs) < len(self.names)
        if (
            self.is_stale
            or self._function.__code__ is not self._code
            or (uses_defaults and not all(capture.holds() for capture in self._defaults))
        ):
            self._read_function()
        if self._is_variadic:
            place = Span(self._code.co_filename, self._code.co_firstlineno, function=self._kernel)
            raise CompileError(
                "a kernel cannot have *args or **kwargs", place, "Take a tuple instead."
            )
        return BoundCall(self._kernel, self, self.bind(args, kwargs), selection)

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Sequence[object]:
        """A value for each parameter, in order."""
        if self._all_positional and not kwargs and len(args) == len(self.names):
            return args
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            given = len(args) + len(kwargs)
            scope = self._function.__qualname__.rpartition(".")[0]
            may_be_method = scope and not scope.endswith(">") and given < len(self.names)
            note = _NOT_A_METHOD if may_be_method and not self.is_method else ""
            raise TypeError(
                f"{self._kernel}({', '.join(self.names)}) was given {given} "
                f"argument{'' if given == 1 else 's'}: {error}{note}"
            ) from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())


class BoundCall:
    """The values of one launch. Until its frame is made, an array may move to another device."""

    def __init__(
        self,
        kernel: str,
        parameters: Parameters,
        values: Sequence[object],
        selection: objects.Selection | None,
    ) -> None:
        self.kernel = kernel
        self._selection = selection
        self._is_method = parameters.is_method
        self._depth = 0
        """How many objects enclose the value that is being read."""
        self.names = parameters.names
        self.kinds: list[object] = []
        self.views: list[View] = []
        self.view_names: list[str] = []
        self.tensors: list[int] = []
        """The positions of the views that are of PyTorch's tensors."""
        self.scalars: list[Any] = []
        """For each leaf of the signature, its number, or `None` for an array."""
        self.numbers: list[tuple[int, Recorded]] = []
        """The leaves that are numbers which may have derivatives."""
        self.form: Any = None
        """Where `gradients/calls.py` keeps what it has worked out for calls like this."""
        self._words: list[int] = []
        self._addresses: list[int] = []
        """Where among the words the address of each view belongs."""
        self.arguments = tuple(map(self._read, parameters.names, values, parameters.is_const))

    def extend_frame(self, frame: list[int]) -> list[int]:
        """Appends the arguments to a frame, and gives the first word of each view."""
        first_words = [len(frame) + position for position in self._addresses]
        frame += self._words
        for word, view in zip(first_words, self.views, strict=True):
            frame[word] = view.address
        return first_words

    def with_arguments(self, **values: object) -> BoundCall:
        """A copy with further arguments. Launching it leaves this call's views as they are."""
        other = self._copy()
        vars(other).update((name, x.copy()) for name, x in vars(self).items() if type(x) is list)
        other.names += tuple(values)
        other.arguments += tuple(other._read(name, value) for name, value in values.items())
        return other

    def without_arrays(self) -> BoundCall:
        """A copy whose arguments are the numbers among this call's leaves, under their names."""
        other = self._copy()
        places, other.names, other.arguments, words = _numbers_among(self.names, self.arguments)
        other._words = [self._words[at] for at in words]
        other.scalars = [self.scalars[at] for at in places]
        other.numbers = [(places.index(at), number) for at, number in self.numbers]
        other.views, other.view_names, other.tensors, other._addresses = [], [], [], []
        return other

    def with_arrays(self, arrays: Mapping[int, View]) -> BoundCall:
        """A copy with a view for each leaf that is an array, and for any of the numbers too."""
        other, signature = self._copy(), Signature(self.names, self.arguments)
        vars(other).update((name, []) for name, x in vars(self).items() if type(x) is list)

        def read(number: int, leaf: Leaf) -> ScalarArgument | ArrayArgument:
            if number in arrays:
                array = other._array(leaf.name, arrays[number])
                is_matrix = getattr(leaf.argument, "is_matrix", False)
                return dataclasses.replace(array, is_matrix=True) if is_matrix else array
            other.scalars.append(self.scalars[number])
            other._words += self._words[leaf.word - HEADER_WORDS :][: leaf.argument.words]
            return leaf.argument

        leaves = [read(number, leaf) for number, leaf in enumerate(signature.leaves())]
        other.arguments = signature.with_leaves(leaves).arguments
        return other

    def _copy(self) -> BoundCall:
        other = object.__new__(BoundCall)
        vars(other).update(vars(self), form=None)
        return other

    def describe(self, name: str) -> str:
        return f"argument '{name}' of {self.kernel}"

    def _read(self, name: str, value: Any, is_const: bool = False) -> Argument:
        """Gives a value's type, having collected its words and its arrays."""
        self.kinds.append(type(value))
        if not is_const:
            if issubclass(type(value), Resident):
                return self._array(name, value._view)
            if isinstance(value, Recorded):
                self.numbers.append((len(self.scalars), value))
                value = value.value
            if type(value) is float:
                self.scalars.append(value)
                self._words += _weak_words(value)
                return _WEAK_FLOAT
        if isinstance(value, tuple) and not is_const:
            owner, given = type(value), enumerate(tuple.__iter__(value))
            items = tuple(self._read(f"{name}[{at}]", item) for at, item in given)
            if owner is tuple:
                return TupleArgument(items)
            hidden = tuple(vars(value)) if owner.__dictoffset__ else ()
            return TupleArgument(items, getattr(owner, "_fields", None), owner, hidden)
        try:
            if value is None:
                return NONE
            if is_const or (self._depth and objects.is_constant_attribute(value)):
                return ConstArgument(value, constant_key(value))
            if not self._is_object(name, value):
                return self._leaf(name, value)
        except (TypeError, ValueError) as error:
            if self._depth:
                raise
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{self.describe(name)}: {error}") from error.__cause__
        return self._object(name, value)

    def _is_object(self, name: str, value: Any) -> bool:
        if self._selection is None or isinstance(value, np.ndarray | Resident | _Number):
            return False
        if name == "self" and self._is_method and objects.has_kernels(type(value)):
            return True
        takes_any = self._is_method or self._depth > 0
        return (
            is_dataclass(type(value)) or (takes_any and objects.is_plain_object(value))
        ) and _view_if_any(value) is None

    def _object(self, name: str, value: Any) -> ObjectArgument:
        """Reads the selected attributes. One that kernels cannot take is an error only if used."""
        assert self._selection is not None
        if self._depth >= _DEEPEST_OBJECT:  # A loop that follows a cycle of links asks for ever.
            raise TypeError(
                f"it is more than {_DEEPEST_OBJECT} objects deep; "
                "keep linked data in arrays, with indices as the links"
            )
        cls, items, absent, unusable = type(value), {}, [], []
        lists: list[list[Any]] = [self._words, self._addresses, self.views, self.view_names]
        lists += self.tensors, self.scalars, self.numbers
        self._depth += 1
        for each in self._selection.names(cls, place_of(name)):
            if (item := objects.stored_attribute(value, each)) is MISSING:
                absent.append(each)
                continue
            lengths = [len(collected) for collected in lists]
            try:
                is_const = _is_const(*objects.annotation_of(cls, each))
                items[each] = self._read(f"{name}.{each}", item, is_const)
            except (TypeError, ValueError) as error:
                unusable.append((each, str(error)))
                for collected, length in zip(lists, lengths, strict=True):
                    del collected[length:]
        self._depth -= 1
        self.kinds += (tuple(items), tuple(absent))
        return ObjectArgument(
            tuple(items.values()), tuple(items), cls, tuple(absent), tuple(unusable)
        )

    def _leaf(self, name: str, value: Any) -> Argument:
        """As `_read`, for a number or an array."""
        if (tracer := tracing()) and (number := tracer.as_number(value)):
            self.numbers.append((len(self.scalars), number))
            value = number.value
        view = None if isinstance(value, _Number) else _view_if_any(value)
        if problem := departure(value):
            raise TypeError(f"{problem}; pass {way_out(value, 'x')}")
        if isinstance(value, _Number):
            self.scalars.append(value)
            argument, words = _scalar(value)
            self._words += words
            return argument
        if view is None:
            remedy = _remedy_for_attribute(value) if self._depth else _remedy(value)
            raise TypeError(f"a kernel cannot take {_kind_of(value)}; {remedy}")
        array = self._array(name, view)
        return dataclasses.replace(array, is_matrix=True) if isinstance(value, np.matrix) else array

    def _array(self, name: str, view: View) -> ArrayArgument:
        array, layout = _array(
            element_of(view.dtype), view.shape, view.strides, view.address % _WIDEST_ALIGNMENT
        )
        self._addresses.append(len(self._words))
        self._words += 0, *layout
        if type(view.owner) is not HostMemory and is_tensor(view.owner):
            self.tensors.append(len(self.views))
        self.views.append(view)
        self.view_names.append(name)
        self.scalars.append(None)
        return array


@functools.lru_cache(maxsize=1024)
def _numbers_among(
    names: tuple[str, ...], arguments: tuple[Argument, ...]
) -> tuple[list[int], tuple[str, ...], tuple[Argument, ...], list[int]]:
    """The positions, names and types of the leaves that are numbers, and those of their words."""
    leaves = enumerate(Signature(names, arguments).leaves())
    found = {at: leaf for at, leaf in leaves if isinstance(leaf.argument, ScalarArgument)}
    words = [x.word - HEADER_WORDS + at for x in found.values() for at in range(x.argument.words)]
    types = tuple(leaf.argument for leaf in found.values())
    return list(found), tuple(leaf.name for leaf in found.values()), types, words


def _view_if_any(value: Any) -> View | None:
    try:
        return view_of(value)
    except LookupError:  # from a `__getattr__` that was asked for an array protocol
        if hasattr(type(value), "__getattr__"):
            return None
        raise


@functools.lru_cache(maxsize=1024)
def _array(
    element: Element, shape: tuple[int, ...], strides: tuple[int, ...], low_bits: int
) -> tuple[ArrayArgument, tuple[int, ...]]:
    """The type of an array, and its frame words after the address, which ends in `low_bits`."""
    size = element.itemsize
    used = [stride if extent > 1 else size for extent, stride in zip(shape, strides, strict=True)]
    aligned = not any(bits % element.alignment for bits in (low_bits, *used))
    unit_axis = None
    if used and used[-1] == size:
        unit_axis = len(used) - 1
    elif used and used[0] == size:
        unit_axis = 0
    argument = ArrayArgument(element, len(used), aligned, unit_axis)
    return argument, (*shape, *(stride // argument.unit for stride in used))


def constant_key(value: Any) -> object:
    """What makes a compile-time value the same as another. Equality would join 0, 0.0 and -0.0."""
    if has_attributes(value) or (isinstance(value, _Number | str) and departure(value)):
        return type(value), id(value)
    if isinstance(value, tuple):
        return type(value), *map(constant_key, tuple.__iter__(value))
    if isinstance(value, float | complex | np.generic):
        return type(value), np.asarray(value).tobytes()
    if value is None or isinstance(value, int | str | range | np.dtype | enum.Enum):
        return type(value), value
    if callable(value) or is_torch_dtype(value) or isinstance(value, ModuleType):
        return type(value), id(value)  # The signature keeps the value alive.
    raise TypeError(
        f"a gk.Const is a number, a dtype, a function or a tuple of them, not {_kind_of(value)}"
    )


def _scalar(value: Any) -> tuple[ScalarArgument, list[int]]:
    """The type of a number, and its words in the frame."""
    # np.float64 and np.complex128 are also Python numbers, but are not weak.
    if isinstance(value, np.generic):
        element = element_of(value.dtype)
        if isinstance(element, Record):
            raise TypeError("a kernel cannot take one record; pass np.asarray(x), a 0-d array")
        if isinstance(element, Complex):
            return ScalarArgument(element), [_bits(value.real), _bits(value.imag)]
        return ScalarArgument(element), [_bits(value) if element.is_float else int(value)]
    if isinstance(value, bool):
        return _WEAK_BOOL, [int(value)]
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            remedy = "; pass np.uint64(x)" if 0 < value < 2**64 else ""
            raise ValueError(f"a Python int must fit in int64, and {value} does not{remedy}")
        return _FLAGS if isinstance(value, enum.Flag) else _WEAK_INT, [int(value)]
    if isinstance(value, float):
        return _WEAK_FLOAT, _weak_words(value)
    return _WEAK_COMPLEX, _weak_words(value.real) + _weak_words(value.imag)


def _bits(value: np.generic) -> int:
    return int.from_bytes(value.tobytes(), "little")


def _weak_words(value: float) -> list[int]:
    """The bits of a Python float as a float64, and as a float32."""
    # ctypes rounds a float that is too large to infinity, as NumPy does, where struct would raise.
    return list(struct.unpack("<QI", struct.pack("<d", value) + bytes(ctypes.c_float(value))))


def _kind_of(value: object) -> str:
    return f"a value of type {type(value).__name__}"


def _remedy(value: object) -> str:
    if isinstance(value, list) and any(is_dataclass(type(item)) for item in value):
        return "make a tuple of it with tuple(x)"
    if isinstance(value, list | range) or hasattr(type(value), "__array__"):
        return "make an array of it with np.asarray(x)"
    if callable(value) or isinstance(value, np.dtype | str) or is_torch_dtype(value):
        return "annotate the parameter with gk.Const to make it a compile-time value"
    return "it takes arrays, numbers, None and tuples of these, and dataclasses"


def _remedy_for_attribute(value: object) -> str:
    if isinstance(value, list):
        return "keep a tuple there, or an array"
    if objects.is_kernel(value):
        return "move the code that two kernels share to an ordinary method"
    if callable(value):
        return "keep a plain function there, or call a method by its own name"
    return "keep an array, a number, a tuple or an object with such attributes there"


def _is_const(annotation: object, namespace: Mapping[str, Any]) -> bool:
    """Whether an annotation, evaluated or not, is `gk.Const`."""
    if not isinstance(annotation, str):
        return annotation is Const or getattr(annotation, "__origin__", None) is Const
    # A postponed annotation may name what is local to a function, or imported only for type checks.
    path = annotation.strip("'\" ").partition("[")[0].split(".")
    found = namespace.get(path[0])
    for name in path[1:]:
        found = getattr(found, name, None)
    return found is Const or (found is None and path[-1] == "Const")
