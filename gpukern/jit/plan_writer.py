"""Assembles a plan for the native launcher from the steps that `steps.py` defines."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.artifact import Inequality
from gpukern.core.subset import Packed, pointer
from gpukern.core.versions import Product
from gpukern.jit import steps
from gpukern.jit.launch import failure_raiser
from gpukern.jit.launcher import Launcher
from gpukern.jit.layouts import Offset
from gpukern.jit.steps import LaunchPlan, PlanStep, Register
from gpukern.runtime.device import Program

PackedPlan = tuple[np.int64, list[object]]
"""The address of a `LaunchPlan`, and the objects that must live as long as it is used."""


class NoPlanError(Exception):
    """Launches of this kind always go through Python."""


class PlanWriter:
    """Appends steps to a plan. Methods take registers by number, and give those that they fill."""

    def __init__(self, launcher: Launcher) -> None:
        self._addresses = launcher.addresses
        self._free = int(Register.ARGUMENTS)
        self._owned = 0
        self._steps: list[PlanStep] = []
        self._kept: list[object] = []

    def finish(
        self, positional: int, count: int, goal: Program | np.ufunc, is_brief: bool = False
    ) -> PackedPlan:
        """The plan for a call with so many positional arguments, and `count` in all.

        If the steps pass, it starts a program on the frame, or hands the call to a ufunc.
        """
        plan = LaunchPlan(positional, count, self._owned, tuple(self._steps), self.keep(goal))
        if isinstance(goal, Program) and (
            entry := goal.native_if_brief() if is_brief else goal.native
        ):
            plan = plan._replace(
                callee=self.keep(failure_raiser(goal)),
                start=pointer(entry.start),
                context=entry.context,
                mailbox_words=goal.artifact.mailbox_words,
            )
        packed = Packed(plan)
        return np.int64(packed.address), [packed, *self._kept]

    def add(self, step: Callable[..., bool], source: int, result: int, *constants: Any) -> None:
        self._steps.append(PlanStep(pointer(self._addresses[step]), source, result, *constants))

    def registers(self, count: int = 1) -> int:
        """Reserves consecutive registers, and gives the first."""
        first, self._free = self._free, self._free + count
        if self._free > Register.OWNED:
            raise NoPlanError
        return first

    def keep(self, value: object) -> int:
        """The address of an object, which will live as long as the plan."""
        self._kept.append(value)
        return id(value)

    def constant(self, value: object) -> int:
        """A register that holds this object."""
        register = self.registers()
        self.add(steps.put, 0, register, self.keep(value))
        return register

    def attribute(self, owner: int, name: str) -> int:
        return self._owning(steps.attribute, owner, sys.intern(name))

    def call(self, function: Callable[[], object]) -> int:
        return self._owning(steps.call, 0, function)

    def apply(self, function: Callable[[Any], object], argument: int) -> int:
        return self._owning(steps.apply, argument, function)

    def apply_to_tuple(self, function: Callable[[Any], object], item: int) -> int:
        return self._owning(steps.apply_to_tuple, item, function)

    def unpack(self, source: int, kind: type, count: int) -> range:
        """The registers of the items of a tuple, which must have this type and length."""
        first = self.registers(count)
        self.add(steps.unpack, source, first, self.keep(kind), count)
        return range(first, first + count)

    def integer(self, source: int, result: int, kind: type = int) -> None:
        self.add(steps.integer, source, result, self.keep(kind))

    def number(self, source: int, result: int, kind: type, part: range, is_signed: bool) -> None:
        """Reads the bytes that `part` counts in the value of a float, complex or NumPy scalar."""
        bits = 8 * len(part)
        mask = -1 if is_signed else 2**bits - 1
        offset = Offset.NUMBER + part.start
        self.add(steps.number, source, result, self.keep(kind), offset, 64 - bits, mask)

    def sizes(self, source: int, result: int, fewest: int, most: int) -> None:
        self.add(steps.sizes, source, result, fewest, most, self.keep(np.int64))

    def inequality(self, terms: Inequality) -> None:
        self.add(steps.inequality, Register.FRAME, 0, tuple(map(Product._make, terms)))

    def expect_type(self, register: int, kind: type) -> None:
        self.add(steps.has_type, register, 0, self.keep(kind))

    def expect_same(self, register: int, value: object) -> None:
        """Tests that a register holds this very object."""
        self.add(steps.between, register, 0, self.keep(value), id(value))

    def expect_field(self, owner: object, offset: Offset, value: object) -> None:
        """Tests that a field of an object holds this very object."""
        self.add(steps.field_is, 0, 0, self.keep(owner), offset, self.keep(value))

    def expect(self, register: int, value: Any) -> None:
        """Tests for a compile-time value, which need not be the same object."""
        kind = type(value)
        if isinstance(value, tuple):
            items = [*tuple.__iter__(value)]  # A subclass may iterate in its own way.
            for parts in zip(self.unpack(register, kind, len(items)), items, strict=True):
                self.expect(*parts)
            self.expect_no_attributes(register, value)
        elif kind in (int, str, range) or isinstance(value, np.dtype):
            self.expect_type(register, kind)
            self.add(steps.equals, register, 0, self.keep(value))
        elif kind in (float, complex) or (
            isinstance(value, np.number) and value.itemsize <= 8 and value.dtype.kind != "m"
        ):
            data, word = np.asarray(value).tobytes(), self.registers()
            for at in range(0, len(data), 8):
                piece = data[at : at + 8]
                bits = int.from_bytes(piece, "little")
                self.number(register, word, kind, range(at, at + len(piece)), is_signed=False)
                self.add(steps.between, word, 0, bits, bits)
        else:
            self.expect_same(register, value)

    def expect_no_attributes(self, register: int, value: tuple[object, ...]) -> None:
        """Tests that a tuple has no attribute of its own, which would hide one of its class."""
        if type(value).__dictoffset__:
            if vars(value):
                raise NoPlanError
            self.expect(self.apply(len, self.attribute(register, "__dict__")), 0)

    def _owning(self, step: Callable[..., bool], source: int, operand: object) -> int:
        """Adds a step that gives a new reference, in a register that the launcher will release."""
        register = Register.OWNED + self._owned
        if register == Register.END:
            raise NoPlanError
        self._owned += 1
        self.add(step, source, register, self.keep(operand))
        return register
