"""The data model: how a target holds each type in registers, in memory and as a kernel argument."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gpukern.errors import InternalError
from gpukern.ir import Constant
from gpukern.lowering.text import Body, Operand, literal, pointer_type
from gpukern.structs import dataclass
from gpukern.types import BOOL, FLOAT32, FLOAT64, Pointer, Scalar, Space, Type


def register_type(scalar: Scalar) -> str:
    """A 16-bit float is held as its bits, since it is only moved and cast."""
    return _REGISTERS.get(scalar) or f"i{scalar.bits}"


_REGISTERS = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}


def memory_type(scalar: Scalar) -> str:
    return "i8" if scalar is BOOL else register_type(scalar)


def to_memory(body: Body, operand: Operand) -> Operand:
    return body.convert("zext", operand, "i8") if operand.element == "i1" else operand


def from_memory(body: Body, operand: Operand, type: Type) -> Operand:
    return body.compare("ne", operand, operand.like(0)) if type is BOOL else operand


def lower_constant(constant: Constant, lanes: int = 0) -> Operand:
    scalar, number = constant.scalar, constant.value
    if scalar.is_half:
        number = int(np.array(number, scalar.dtype).view(np.int16))
    return literal(register_type(scalar), number, lanes)


@dataclass(frozen=True)
class DataModel:
    spaces: Mapping[Space, int]
    """LLVM's number for each address space."""
    generic: int | None = None
    """If set, the entry point casts global pointers to this space for the device function."""
    constant_bytes: int = 48 * 1024
    """Captured arrays go to constant memory if together they fit this, else to global memory."""
    device_scope: str = ""
    block_scope: str = ""
    """The `syncscope` of atomics on global and on shared memory."""
    convention: str = ""
    """The calling convention of device functions."""
    attributes: str = "alwaysinline convergent nounwind"
    """The attributes of device functions."""
    calls_report: bool = False
    """Whether each failed check calls the reporting code, rather than jump to one copy of it."""
    signals_host: bool = False
    """Whether a failed thread raises the flag that `Mailbox.FLAG` points to."""

    def register(self, type: Type) -> str:
        if isinstance(type, Pointer) and type.space is Space.GLOBAL and self.generic is not None:
            return pointer_type(self.generic)
        return register_type(type) if isinstance(type, Scalar) else self.argument(type)

    def argument(self, type: Type) -> str:
        if isinstance(type, Scalar):
            return memory_type(type)
        if isinstance(type, Pointer):
            return pointer_type(self.spaces[type.space])
        raise InternalError(f"{type} should have been flattened")

    def from_argument(self, body: Body, operand: Operand, type: Type) -> Operand:
        if isinstance(type, Pointer):
            return body.convert("addrspacecast", operand, self.register(type))
        return from_memory(body, operand, type)

    def scope(self, space: Space) -> str:
        name = self.block_scope if space is Space.SHARED else self.device_scope
        return f'syncscope("{name}") ' if name else ""
