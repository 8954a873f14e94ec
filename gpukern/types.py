"""The types of values in the kernel IR, and their NumPy counterparts."""

from __future__ import annotations

import copy
import enum
import functools
import math
import sys
from typing import Any, Literal

import numpy as np

from gpukern.structs import dataclass

DType = np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Scalar:
    """A bool, an integer or a real number. Each exists once, so compare with `is`."""

    name: str
    kind: Literal["b", "i", "u", "f"]
    bits: int

    @property
    def itemsize(self) -> int:
        return self.bits // 8

    @property
    def alignment(self) -> int:
        return self.itemsize

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes

            dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return dtype
        return np.dtype(self.name)

    @functools.cached_property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @functools.cached_property
    def is_float(self) -> bool:
        return self.kind == "f"

    @functools.cached_property
    def is_half(self) -> bool:
        """16-bit floats are only moved and cast: arithmetic on them goes through float32."""
        return self.kind == "f" and self.bits == 16

    @functools.cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of a bool or an integer."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else (1 << self.bits) - 1

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return scalar_named, (self.name,)


BOOL = Scalar("bool", "b", 8)
INT8, INT16, INT32, INT64 = (Scalar(f"int{bits}", "i", bits) for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (Scalar(f"uint{bits}", "u", bits) for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (Scalar(f"float{bits}", "f", bits) for bits in (16, 32, 64))
BFLOAT16 = Scalar("bfloat16", "f", 16)

SIGNED = {scalar.bits: scalar for scalar in (INT8, INT16, INT32, INT64)}
UNSIGNED = {scalar.bits: scalar for scalar in (UINT8, UINT16, UINT32, UINT64)}
SCALARS = (BOOL, *SIGNED.values(), *UNSIGNED.values(), FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
_BY_NAME = {scalar.name: scalar for scalar in SCALARS}


def scalar_named(name: str) -> Scalar:
    return _BY_NAME[name]


@dataclass(frozen=True)
class Complex:
    """An array element of two parts. No IR value is complex: the front end keeps the pair."""

    part: Scalar

    @property
    def itemsize(self) -> int:
        return 2 * self.part.itemsize

    @property
    def alignment(self) -> int:
        return self.part.alignment

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self))

    def __str__(self) -> str:
        return f"complex{2 * self.part.bits}"


COMPLEX64, COMPLEX128 = Complex(FLOAT32), Complex(FLOAT64)


@dataclass(frozen=True)
class Field:
    name: str
    element: Element
    offset: int
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Record:
    """A structured array element. Kernels reach its fields through views."""

    fields: tuple[Field, ...]
    dtype: np.dtype[Any]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def alignment(self) -> int:
        widest = max((field.element.alignment for field in self.fields), default=1)
        return math.gcd(widest, self.itemsize)

    def __str__(self) -> str:
        return "{" + ", ".join(f"{field.name}: {field.element}" for field in self.fields) + "}"


Element = Scalar | Complex | Record


def scalars_in(element: Element) -> frozenset[Scalar]:
    """The types of the real numbers that an element consists of."""
    if isinstance(element, Record):
        return frozenset().union(*(scalars_in(field.element) for field in element.fields))
    return frozenset([element.part if isinstance(element, Complex) else element])


def holds_floats(element: Element) -> bool:
    return any(scalar.is_float for scalar in scalars_in(element))


def element_of(dtype: np.dtype[Any]) -> Element:
    """The element type of a dtype. Raises `TypeError` or `ValueError` if kernels have none."""
    # Fields can be renamed in place, so a record's dtype is neither a key nor kept.
    return _number_of(dtype) if dtype.names is None else _record_of(copy.deepcopy(dtype))


def _record_of(dtype: Any) -> Record:
    _require_native(dtype)
    fields = []
    for name in dtype.names:
        of, offset = dtype.fields[name][:2]
        element = _number_of(of.base) if of.base.names is None else _record_of(of.base)
        fields.append(Field(name, element, offset, of.shape))
    return Record(tuple(fields), dtype)


def _require_native(dtype: np.dtype[Any]) -> None:
    if not dtype.isnative:
        raise ValueError(
            f"dtype {dtype} has a foreign byte order; "
            "convert it with x.astype(x.dtype.newbyteorder('='))"
        )


@functools.lru_cache(maxsize=256)
def _number_of(dtype: np.dtype[Any]) -> Scalar | Complex:
    _require_native(dtype)
    if dtype.name in _BY_NAME:
        return _BY_NAME[dtype.name]
    for element in (COMPLEX64, COMPLEX128):
        if dtype == element.dtype:
            return element
    raise TypeError(f"kernels do not support dtype {dtype}")


def is_torch_dtype(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "dtype", None)


def as_dtype(spelling: Any) -> np.dtype[Any]:
    """`np.dtype(spelling)`, which may also be a dtype of PyTorch's."""
    if not is_torch_dtype(spelling):
        dtype: np.dtype[Any] = np.dtype(spelling)
        return dtype
    name = str(spelling).removeprefix("torch.")
    if name in _BY_NAME:
        return _BY_NAME[name].dtype
    if name in (str(COMPLEX64), str(COMPLEX128)):
        return np.dtype(name)
    raise TypeError(f"kernels do not support {spelling}")


def identity_as(identity: Any, dtype: np.dtype[Any]) -> Any:
    """A reduction's identity as `astype` converts it, so -1 is all bits in an unsigned type."""
    value = np.asarray(identity)
    if dtype.kind in "iu" and np.isinf(value):
        return dtype.type(np.iinfo(dtype).max if value > 0 else np.iinfo(dtype).min)
    return value.astype(dtype)[()]


class Space(enum.Enum):
    """Where an array lives."""

    GLOBAL = "global"
    SHARED = "shared"
    CONSTANT = "constant"
    PRIVATE = "private"
    TEMPORARY = "temporary"
    """A small array that the kernel makes, or a choice among arrays of several spaces.

    Each `allocate` of one gives a new array. The first passes replace them all."""


@dataclass(frozen=True)
class Array:
    element: Element
    ndim: int
    space: Space = Space.GLOBAL

    def __str__(self) -> str:
        return f"{self.space.value} {self.element}[{', '.join(':' * self.ndim)}]"


@dataclass(frozen=True)
class Pointer:
    """What is left of an array once its extents and strides are values of their own."""

    space: Space

    def __str__(self) -> str:
        return f"{self.space.value} pointer"


@dataclass(frozen=True)
class Tile:
    """An immutable array that a whole block holds. Its one or two extents are powers of two."""

    element: Scalar
    shape: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.itemsize

    def __str__(self) -> str:
        return f"tile {self.element}[{', '.join(map(str, self.shape))}]"


Type = Scalar | Array | Pointer | Tile


@functools.lru_cache(maxsize=256)
def is_number(dtype: DType) -> bool:
    """Whether kernels compute with it."""
    try:
        return not isinstance(element_of(dtype), Record)
    except (TypeError, ValueError):
        return False
