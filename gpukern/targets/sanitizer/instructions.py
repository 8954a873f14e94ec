"""The flat code that the interpreter runs, in which any thread can be paused at any point.

Operands are register numbers. FlatCode is laid out in source order, so running the threads with the
lowest address first brings them together again after every branch and loop.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpukern.errors import Span
from gpukern.ir import Allocation, Op
from gpukern.structs import dataclass


@dataclass(frozen=True, slots=True)
class Compute:
    function: Callable[..., Any]
    operands: tuple[int, ...]
    result: int


@dataclass(frozen=True, slots=True)
class Move:
    """Reads all the sources, then writes the targets."""

    targets: tuple[int, ...]
    sources: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Intrinsic:
    """An op that needs more than its operands: a position, a check or a `print`."""

    op: Op
    operands: tuple[int, ...]
    result: int


@dataclass(frozen=True, slots=True)
class MemoryAccess:
    """A load, a store or an atomic. The operands are the array's number, an offset, then values."""

    op: Op
    operands: tuple[int, ...]
    result: int


@dataclass(frozen=True, slots=True)
class Collective:
    """A barrier or a warp op, with the head and the iteration count of each loop around it."""

    op: Op
    operands: tuple[int, ...]
    result: int
    loops: tuple[tuple[int, int], ...]
    calls: tuple[Span, ...]


class TileOperation(Collective):
    """An op on tiles, which is done once for each block when all its threads are there.

    A tile's register holds, for each thread, a reference to the NumPy array of its block. The
    operands of an access begin with all the registers of its array.
    """

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class JumpUnless:
    """Threads go on where the condition holds, else to `otherwise`."""

    condition: int
    otherwise: int


@dataclass(frozen=True, slots=True)
class Jump:
    target: int


@dataclass(frozen=True, slots=True)
class CountChanges:
    """Notes how often memory has changed so far."""

    result: int


@dataclass(frozen=True, slots=True)
class SpinCheck:
    """Pauses a loop that may be waiting for another thread, once every `interval` iterations.

    The loop is stuck if the count of changes is still the `observed` one, and the two registers of
    each pair in `state` are equal. `polls` says whether it reads memory.
    """

    observed: int
    state: tuple[tuple[int, int], ...]
    interval: int
    polls: bool
    span: Span


FlatInstruction = (
    Compute
    | Move
    | Intrinsic
    | MemoryAccess
    | Collective
    | JumpUnless
    | Jump
    | CountChanges
    | SpinCheck
)


@dataclass(frozen=True)
class FlatCode:
    """A kernel with its helpers inlined.

    An array takes several registers: its number, the offset of its first element in bytes, its
    extents and its strides. Arguments are numbered from zero, and `allocations` follow them.
    """

    instructions: tuple[FlatInstruction, ...]
    registers: tuple[Any, ...]
    """The value of each constant, and `None` for every other register."""
    parameters: tuple[tuple[int, ...], ...]
    shared_bytes: int
    """The register that holds the size of the dynamic shared block."""
    allocations: tuple[Allocation, ...]
    ops: frozenset[str]
    """The names of the ops that it uses."""

    @property
    def tile_bytes(self) -> int:
        """The most that the tiles of one block take."""
        ops = (each.op for each in self.instructions if isinstance(each, TileOperation))
        return sum(value.tile.nbytes for op in ops for value in op.results if value.is_tile)

    def span(self, address: int) -> Span:
        instruction = self.instructions[address]
        assert isinstance(instruction, Intrinsic | MemoryAccess | Collective | SpinCheck)
        return instruction.span if isinstance(instruction, SpinCheck) else instruction.op.span
