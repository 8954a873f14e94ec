"""The ways in which a gang leaves its block early: a failed check, or a poll that finds one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gpukern.ir import Kernel, Loop, Op, Region, Value, regions_of
from gpukern.lowering import mailbox
from gpukern.lowering.emitter import emit_region
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.lowering.text import Operand
from gpukern.targets.cpu.costs import LONG, block_cost
from gpukern.targets.cpu.gang import Gang
from gpukern.types import INT64

_LONG_INNER = 1 << 32  # rounds, beyond which a loop polls even inside one that does
_LONG_NEST = 1 << 26  # rounds in all, beyond which a nest of short loops polls
_BRIEF_NEST = 1 << 8  # rounds in all, up to which a whole chunk of blocks may run it without a poll

EXIT = "exit"
"""The block that abandons the launch."""


class Exits:
    def __init__(
        self,
        gang: Gang,
        kernel: Kernel,
        mailbox: Operand,
        positions: Mapping[tuple[str, int], Operand],
    ) -> None:
        self.gang, self.body, self.kernel = gang, gang.body, kernel
        self.mailbox, self.positions = mailbox, positions
        self.failures: list[tuple[str, Sequence[Operand]]] = []
        """The blocks that end in a jump to `failure`, each with its words for the mailbox."""
        self.polls = True
        self._long_loops = 0  # those around the current statement
        self._has_known_cost = block_cost(kernel.function, 1) is not None

    def check(self, op: Op) -> None:
        """Emits a check. A failure leaves the whole block, as no other OS thread waits for it."""
        gang, body, condition = self.gang, self.body, op.operands[0]
        passed, failed = body.fresh("passed"), body.fresh("failed")
        if gang.patterns.is_uniform(condition):
            failing, passes = gang.mask, gang.held(condition)
        else:
            vector = gang.vector(condition)
            failing = gang.restrict(body.binary("xor", vector, vector.like(True)))
            any_fails = gang.reduce("or", failing)
            passes = body.compare("eq", any_fails, any_fails.like(False))
        has_site = op.attribute is not None  # without one, it leaves in silence
        body.branch(passes, passed, failed if has_site else EXIT, likely=True)
        if has_site:
            body.start(failed)
            lane = gang.first_lane(failing)
            position = [self.positions["block_index", axis] for axis in range(3)]
            for axis, pattern in enumerate(gang.layout.group.thread_index):
                indices = gang.spread(self.positions["thread_index", axis], pattern.step or 0)
                position.append(gang.lane(indices, lane))
            values = [self.in_lane(value, lane) for value in op.operands[1:]]
            region = mailbox.describe(self.kernel, op, op.operands[1:])
            description = emit_region(body, SCALAR_RULES, region, op.operands[1:], values)
            self.failures.append((failed, [*position, *description]))
            body.jump("failure")
        body.start(passed)

    def in_lane(self, value: Value, lane: Operand, depth: int = 6) -> Operand:
        """One lane's value. An int64 is computed afresh, as its vector may have no other use."""
        op, gang = self.gang.ops.get(value), self.gang
        is_simple = op and value.type is INT64 and op.name in ("cast", "widen", "add", "sub")
        if op and is_simple and depth and all(map(gang.has, op.operands)):
            operands = [self.in_lane(each, lane, depth - 1) for each in op.operands]
            region = Region((op,), op.results)
            return emit_region(self.body, SCALAR_RULES, region, op.operands, operands)[0]
        return gang.lane(gang.vector(value), lane)

    def has_failed(self) -> Operand:
        # Volatile and not atomic, so that LLVM still moves other loads across it.
        site = self.body.let("i32", f"load volatile i32, {self.mailbox}")
        return self.body.compare("ne", site, site.like(0))

    def poll(self, loop: Loop) -> None:
        """Leaves a long loop once the launch has failed elsewhere or been interrupted.

        `loop.rounds` bounds its trip count. Inside another long loop, which polls, it may be
        longer.
        """
        is_long = loop.rounds is None or loop.rounds > (_LONG_INNER if self._long_loops else LONG)
        if is_long or _nested_rounds(loop) > _LONG_NEST:
            self.leave_if_failed()

    @contextmanager
    def inside(self, loop: Loop) -> Iterator[None]:
        """Polls at the start of a round, whose code is emitted within the `with`."""
        self.poll(loop)
        is_long = loop.rounds is None or loop.rounds > LONG
        self._long_loops += is_long
        yield
        self._long_loops -= is_long

    def poll_before(self, loop: Loop) -> None:
        """The pool sizes its chunks by a kernel's cost. Where it cannot, short loops may add up."""
        if not self._has_known_cost and not self._long_loops and _nested_rounds(loop) > _BRIEF_NEST:
            self.leave_if_failed()

    def leave_if_failed(self) -> None:
        if self.polls:
            failed, going = self.has_failed(), self.body.fresh("going")
            self.body.branch(self.body.binary("xor", failed, failed.like(True)), going, EXIT, True)
            self.body.start(going)


def _nested_rounds(loop: Loop) -> int:
    """The most rounds of a short loop and the short loops within it. A long one counts as one."""
    if loop.rounds is None or loop.rounds > LONG:
        return 1
    return loop.rounds * max(map(_nested_rounds, _outermost_loops(loop.body)), default=1)


def _outermost_loops(region: Region) -> Iterator[Loop]:
    for statement in region.statements:
        if isinstance(statement, Loop):
            yield statement
        else:
            for inner in regions_of(statement):
                yield from _outermost_loops(inner)
