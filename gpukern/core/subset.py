"""The subset of Python in which native code is written, so that the package needs no C compiler.

It has C's semantics. Every value is one 64-bit word, and its annotation says how to read it:

| type | the word is |
|---|---|
| `int`, `bool` | a signed integer that wraps. `//` and `%` take no negative operand. |
| `Int32` | the same, stored or passed as a C `int` |
| `Ptr[T]` | the address of consecutive items; 0 is null |
| a `NamedTuple` or a `Struct` | the address of its fields, a word each |
| `tuple[T, ...]` | the address of a count, which the items follow |
| `Callable[[...], T]` | the address of a C function |

A function may use assignment, `if`, `while`, `for` over a `range` or a tuple, operators, calls,
`min`, `max`, `abs`, `len`, `typing.cast` and the primitives below. A variable keeps the type of its
first value. Calling a record's class makes one on the stack. A module's integers are constants.

Code that reads only named tuples, tuples and lists of words can also be run as ordinary Python.
"""

from __future__ import annotations

import array
from collections.abc import Callable
from typing import Annotated, Any, Protocol, TypeVar, dataclass_transform

T = TypeVar("T")

LARGEST = 2**63 - 1

Int32 = Annotated[int, "i32"]
Padded = Annotated[int, "padded"]
"""A field that takes `PADDED_BYTES`: for a cache line of its own, or for an opaque C structure."""
PADDED_BYTES = 128


class Ptr(Protocol[T]):
    def __getitem__(self, index: int, /) -> T: ...
    def __setitem__(self, index: int, value: T, /) -> None: ...


Words = Ptr[int]


@dataclass_transform()
class Struct:
    """The base of a structure that native code makes and changes."""


class Library:
    """The base of a class whose annotations declare C functions, which the linker must find.

    An annotation that is no `Callable` declares data, and reading it gives the data's address.
    """


def static(kind: type[T]) -> T:
    """The one record of a class that lasts as long as the compiled code. It starts as zeros."""
    return object.__new__(kind)


def stack(kind: type[T], count: int) -> Ptr[T]:
    """Uninitialised room for `count` items, which lasts until the function returns."""
    items: list[Any] = [0] * count
    return items


def overflows(result: int) -> bool:
    """Whether a sum or product, written in the call, wraps. In Python none does."""
    return False


class native:
    """Primitives that only compiled code has. A *place* is a variable, a field or an item.

    Atomics are sequentially consistent. `atomic_swap` and `atomic_add` give the earlier value, and
    `compare_and_swap(place, expected, new)` gives whether it swapped.
    """

    address_of: Callable[[object], Any]
    size_of: Callable[[type], int]
    float32_bits: Callable[[int], int]
    """Rounds the bits of a float64 to those of a float32."""
    spin_hint: Callable[[], None]
    atomic_load: Callable[[T], T]
    atomic_store: Callable[[T, T], None]
    atomic_swap: Callable[[T, T], T]
    atomic_add: Callable[[int, int], int]
    compare_and_swap: Callable[[int, int, int], bool]


def pointer(address: object) -> Any:
    """An address, as whatever type of pointer mypy expects. Compiled, it keeps no type."""
    return address


def lay_out(table: tuple[Any, ...], store: Callable[[list[Any]], T]) -> T:
    """Writes a named tuple or a tuple, and those within it, as native code reads them.

    `store` keeps a list of words somewhere and gives their address, as this function does.
    """
    words = [*table]
    if not hasattr(table, "_fields"):
        items = (item if hasattr(item, "_fields") else [item] for item in table)
        words = [len(table), *(word for item in items for word in item)]
    return store([lay_out(word, store) if isinstance(word, tuple) else word for word in words])


class Packed:
    """A table in this process's memory, at `address`. It lasts as long as this object."""

    def __init__(self, table: tuple[Any, ...]) -> None:
        self._memory: list[array.array[int]] = []
        self.address = lay_out(table, self._store)

    def _store(self, words: list[int]) -> int:
        self._memory.append(array.array("Q", [word % 2**64 for word in words]))
        return self._memory[-1].buffer_info()[0]
