"""Assembles the steps of a plan, which `launcher.ll` and `launcher_objects.ll` define."""

from __future__ import annotations

import itertools
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.artifact import Inequality
from gpukern.core.subset import LARGEST
from gpukern.jit.launcher import Launcher, Offset, Register
from gpukern.runtime.device import NativeEntry


class UnsupportedError(Exception):
    """Launches of this kind always go through Python."""


class Steps:
    """The rows of a plan, its registers, and the objects that it points to."""

    def __init__(self, launcher: Launcher) -> None:
        self._addresses = launcher.steps
        self._free = int(Register.ARGUMENTS)
        self._owned = 0
        self._rows: list[int] = []
        self.kept: list[object] = []

    def finish(self, positional: int, count: int, entry: NativeEntry) -> bytes:
        """The `%Plan`, for a call with so many positional arguments and so many in all."""
        return _pack([positional, count, self._owned, entry.start, entry.context, *self._rows, 0])

    def add(self, step: str, source: int = 0, result: int = 0, *constants: int) -> None:
        self._rows += self._addresses[step], source, result, *(*constants, 0, 0, 0, 0)[:4]

    def registers(self, count: int = 1) -> int:
        first, self._free = self._free, self._free + count
        if self._free > Register.OWNED:
            raise UnsupportedError
        return first

    def pointer(self, value: object) -> int:
        self.kept.append(value)
        return id(value)

    def table(self, words: Iterable[int]) -> int:
        return self.pointer(_pack(words)) + Offset.BYTES_DATA

    def constant(self, value: object) -> int:
        register = self.registers()
        self.add("put", 0, register, self.pointer(value))
        return register

    def attribute(self, owner: int, name: str) -> int:
        return self._owning("attribute", owner, sys.intern(name))

    def call(self, function: Callable[[], object]) -> int:
        return self._owning("call", 0, function)

    def apply(self, function: Callable[[Any], object], argument: int) -> int:
        return self._owning("apply", argument, function)

    def unpack(self, source: int, kind: type, count: int) -> range:
        first = self.registers(count)
        self.add("unpack", source, first, self.pointer(kind), count)
        return range(first, first + count)

    def integer(self, source: int, result: int, kind: type = int) -> None:
        self.add("integer", source, result, self.pointer(kind))

    def sizes(self, source: int, result: int, fewest: int, bounds: Sequence[Sequence[int]]) -> None:
        table = self.table(itertools.chain(*bounds))
        self.add("sizes", source, result, fewest, len(bounds), table, self.pointer(np.int64))

    def inequality(self, terms: Inequality) -> None:
        if any(abs(coefficient) > LARGEST for coefficient, _ in terms):
            raise UnsupportedError
        words = [word for factor, of in terms for word in (factor, len(of), *of)]
        self.add("inequality", Register.FRAME, 0, self.table(words), len(words))

    def expect_same(self, register: int, value: object) -> None:
        self.add("between", register, 0, self.pointer(value), id(value))

    def expect(self, register: int, value: Any) -> None:
        """Tests for a compile-time value, which need not be the same object."""
        kind = type(value)
        if isinstance(value, tuple):
            items = [*tuple.__iter__(value)]  # A subclass may iterate in its own way.
            for parts in zip(self.unpack(register, kind, len(items)), items, strict=True):
                self.expect(*parts)
            self.expect_no_attributes(register, value)
        elif kind in (int, str, range) or isinstance(value, np.dtype):
            self.add("has_type", register, 0, self.pointer(kind))
            self.add("equals", register, 0, self.pointer(value))
        elif kind in (float, complex) or (
            isinstance(value, np.number) and value.itemsize <= 8 and value.dtype.kind != "m"
        ):
            data, word = np.asarray(value).tobytes(), self.registers()
            for at in range(0, len(data), 8):
                piece = data[at : at + 8]
                bits = int.from_bytes(piece, "little")
                self.add(
                    "number", register, word, self.pointer(kind), Offset.NUMBER + at, len(piece)
                )
                self.add("between", word, 0, bits, bits)
        else:
            self.expect_same(register, value)

    def expect_no_attributes(self, register: int, value: tuple[object, ...]) -> None:
        """An attribute of a tuple's instance would hide a member of its class."""
        if type(value).__dictoffset__:
            if vars(value):
                raise UnsupportedError
            self.expect(self.apply(len, self.attribute(register, "__dict__")), 0)

    def _owning(self, step: str, source: int, operand: object) -> int:
        register = Register.OWNED + self._owned
        if register == Register.END:
            raise UnsupportedError
        self._owned += 1
        self.add(step, source, register, self.pointer(operand))
        return register


def _pack(words: Iterable[int]) -> bytes:
    return b"".join(struct.pack("=Q", word % 2**64) for word in words)
