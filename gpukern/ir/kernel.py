"""A kernel as the passes hand it to a target, and the mailbox in which it reports a failure."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, cast

from gpukern.errors import Triple
from gpukern.ir.messages import Site
from gpukern.structs import dataclass

if TYPE_CHECKING:
    from gpukern.ir.nodes import Allocation, Function, Parameter, Region, Value


class Mailbox(enum.IntEnum):
    """The 64-bit words of a mailbox. It is zero, `FLAG` apart, until a thread fails.

    That thread swaps its site's number, counted from one, into the low 32 bits of `SITE`. The one
    that finds zero there fills in the rest. On a GPU it then stores a 32-bit one at the address in
    `FLAG`, which is host memory, so that the host notices without asking the device.
    """

    SITE = 0
    FLAG = 1
    BLOCK = 2  # x, y and z
    THREAD = 5  # x, y and z
    VALUES = 8  # one for each operand of the site's message


PRINT_LOG_WORDS = 1 << 20
"""The 64-bit words of a print log. The first counts those that threads have asked for. Each `print`
that fits follows as its message's number, counted from one, and a word for each operand."""


@dataclass(frozen=True)
class Kernel:
    """A flat function: no calls, arrays or `print`, and no maths or collective that a target lacks.

    Its `parameters` are the words of the frame that it reads; the mailbox is among them if there
    are `sites`. Every barrier is reached by all threads of the block that have not failed. The name
    is a plain ASCII identifier.
    """

    function: Function
    block: Triple | None
    sites: tuple[Site, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    read_only: frozenset[Value] = frozenset()
    """Pointer parameters that the kernel never writes through."""
    exclusive: frozenset[Value] = frozenset()
    """Pointer parameters that may be `noalias`: no other changes what this thread sees there."""
    spins: bool = False
    """Whether a thread may wait in a loop for another to change memory."""
    disjoint: bool = False
    """Whether the memory written through each pointer parameter is reached through no other."""
    confined: frozenset[Value] = frozenset()
    """The pointer parameters of `Function.confined`."""

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return cast("tuple[Parameter, ...]", self.function.parameters)

    @property
    def body(self) -> Region:
        return self.function.body
