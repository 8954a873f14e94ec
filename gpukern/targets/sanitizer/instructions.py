"""The flat code that the interpreter runs, in which any thread can be paused at any point.

Operands are register numbers. Code is laid out in source order, so running the threads with the
lowest address first brings them together again after every branch and loop.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpukern.errors import Span
from gpukern.ir import Allocation, Op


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
class Perform:
    """An op that needs more than its operands: a position, a check or a `print`."""

    op: Op
    operands: tuple[int, ...]
    result: int


@dataclass(frozen=True, slots=True)
class Access:
    """A load, a store or an atomic. The operands are the array's number, an offset, then values."""

    op: Op
    operands: tuple[int, ...]
    result: int


@dataclass(frozen=True, slots=True)
class Meet:
    """A barrier or a warp op, with the head and the round counter of each loop around it."""

    op: Op
    operands: tuple[int, ...]
    result: int
    loops: tuple[tuple[int, int], ...]
    calls: tuple[Span, ...]


@dataclass(frozen=True, slots=True)
class Branch:
    """Threads go on where the condition holds, else to `otherwise`."""

    condition: int
    otherwise: int


@dataclass(frozen=True, slots=True)
class Jump:
    target: int


@dataclass(frozen=True, slots=True)
class Observe:
    """Notes how often memory has changed so far."""

    result: int


@dataclass(frozen=True, slots=True)
class Watch:
    """Pauses a loop that may be waiting for another thread, once every `patience` rounds.

    The loop is stuck if memory is as it was `observed` and each pair in `state` is equal.
    """

    observed: int
    state: tuple[tuple[int, int], ...]
    patience: int
    polls: bool
    span: Span


Instruction = Compute | Move | Perform | Access | Meet | Branch | Jump | Observe | Watch


@dataclass(frozen=True)
class Code:
    """A kernel with its helpers inlined.

    An array takes several registers: its number, the offset of its first element in bytes, its
    extents and its strides. Arguments are numbered from zero, and `allocations` follow them.
    """

    instructions: tuple[Instruction, ...]
    registers: tuple[Any, ...]
    """The value of each constant, and `None` for every other register."""
    parameters: tuple[tuple[int, ...], ...]
    shared_bytes: int
    """The register that holds the size of the dynamic shared block."""
    allocations: tuple[Allocation, ...]
    ops: frozenset[str]
    """The names of the ops that it uses."""

    def span(self, address: int) -> Span:
        instruction = self.instructions[address]
        assert isinstance(instruction, Perform | Access | Meet | Watch)
        return instruction.span if isinstance(instruction, Watch) else instruction.op.span
