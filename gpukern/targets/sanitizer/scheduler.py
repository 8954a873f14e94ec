"""Runs a batch of blocks, choosing which threads go next, and finds those that never can."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from gpukern.errors import NOWHERE, SanitizerError
from gpukern.ir import Effect, ops
from gpukern.structs import dataclass
from gpukern.targets.sanitizer import reports
from gpukern.targets.sanitizer.instructions import (
    Collective,
    Compute,
    CountChanges,
    Intrinsic,
    Jump,
    JumpUnless,
    MemoryAccess,
    Move,
    SpinCheck,
    TileOperation,
)
from gpukern.targets.sanitizer.machine import VirtualMachine
from gpukern.targets.sanitizer.reports import Participant
from gpukern.targets.sanitizer.threads import Threads, same_bits

WaitList = defaultdict[int, list[Threads]]
"""Threads by the address of their next instruction."""

Progress = tuple[int, tuple[int, ...]]
"""A warp, and the position of one of its lanes: each loop's head and iteration, then an address."""


@dataclass(frozen=True)
class _Paused:
    """Threads paused in a loop. If they are stuck, only a further change to memory wakes them."""

    address: int
    threads: Threads
    stuck_at: int | None


class Scheduler:
    def __init__(self, machine: VirtualMachine) -> None:
        self.machine = machine
        self.batch = machine.batch
        self.registers = machine.registers
        self.instructions = machine.code.instructions
        self.ready: WaitList = defaultdict(list, {0: [np.arange(self.batch.size)]})
        self.at_barrier: WaitList = defaultdict(list)
        self.at_warp_op: WaitList = defaultdict(list)
        self.paused: list[_Paused] = []
        self.iterations: Counter[int] = Counter()
        # Until a loop is paused, lanes reach a warp op together because of the order of the code.
        self.in_step = True
        self.is_converged = any(
            isinstance(each, Collective) and each.op.attribute == ops.CONVERGED
            for each in self.instructions
        )
        self.went_ahead: dict[Progress, tuple[Participant, Participant]] = {}

    def run(self) -> None:
        while self.ready or self.release_warps() or self.release_blocks() or self.wake():
            address = min(self.ready)
            self.advance(address, _join(self.ready.pop(address)))
        if self.paused:
            raise self.deadlock()

    def advance(self, start: int, threads: Threads) -> None:
        """Runs threads until they jump, wait or end."""
        machine, read, write = self.machine, self.registers.read, self.registers.write
        for address in range(start, len(self.instructions)):
            match instruction := self.instructions[address]:
                case Compute(function, operands, result):
                    write(result, threads, function(*[read(each, threads) for each in operands]))
                case MemoryAccess():
                    machine.access(instruction, address, threads)
                case Intrinsic():
                    threads = machine.run_intrinsic(instruction, address, threads)
                case Move(targets, sources):
                    values = [read(source, threads) for source in sources]
                    for target, value in zip(targets, values, strict=True):
                        write(target, threads, value)
                case JumpUnless(condition, otherwise):
                    holds = read(condition, threads)
                    if not holds.all():
                        self.ready[otherwise].append(threads[~holds] if holds.ndim else threads)
                        threads = threads[holds] if holds.ndim else threads[:0]
                case Jump(target):
                    self.ready[target].append(threads)
                    return
                case TileOperation():
                    if not self.batch.are_whole_blocks(threads):
                        self.at_barrier[address].append(threads)
                        return
                    machine.run_collective(instruction, address, threads)
                case Collective(op) if ops.EFFECTS[op.name] is Effect.BLOCK:
                    if not (self.is_converged and self.in_step):
                        self.at_barrier[address].append(threads)
                        return
                    machine.run_collective(instruction, address, threads)
                case Collective() if self.in_step:
                    self.require_whole_warps(address, threads)
                    machine.run_collective(instruction, address, threads)
                case Collective():
                    self.at_warp_op[address].append(threads)
                    return
                case CountChanges(result):
                    write(result, threads, np.int64(machine.changes))
                case SpinCheck() if self.pauses(instruction, address, threads):
                    return
            if not len(threads):
                return

    def pauses(self, check: SpinCheck, address: int, threads: Threads) -> bool:
        """Pauses the threads, if their loop is stuck or polls for others that can run."""
        self.iterations[address] += 1
        if self.iterations[address] < check.interval:
            return False
        self.iterations[address] = 0
        read, changes = self.registers.read, self.machine.changes
        stuck = (read(check.observed, threads) == changes).all() and all(
            same_bits(read(old, threads), read(new, threads)) for old, new in check.state
        )
        others = self.ready or self.at_barrier or self.at_warp_op or self.paused
        if not stuck and not (check.polls and others):
            return False
        self.paused.append(_Paused(address, threads, changes if stuck else None))
        self.in_step = False
        return True

    def wake(self) -> bool:
        changes = self.machine.changes
        for group in self.paused:
            if group.stuck_at != changes:
                self.ready[group.address + 1].append(group.threads)
        self.paused = [group for group in self.paused if group.stuck_at == changes]
        # What paused threads wait for may lie beyond a warp op that waits for them.
        return bool(self.ready) or self.release_warps(even_if_paused=True)

    def release_warps(self, even_if_paused: bool = False) -> bool:
        """In each warp with no paused lane, lets the lanes that are furthest behind go on."""
        if not self.at_warp_op:
            return False
        asleep = (
            set() if even_if_paused else set(self.batch.warp_of(self.paused_threads()).tolist())
        )
        waiting = {address: _join(groups) for address, groups in self.at_warp_op.items()}
        progress = {
            address: self.progress(address, threads) for address, threads in waiting.items()
        }
        hindmost: dict[int, tuple[int, ...]] = {}
        for warp, point in sorted(pair for pairs in progress.values() for pair in pairs):
            if warp not in asleep:
                hindmost.setdefault(warp, point)
        self.at_warp_op.clear()
        for address, threads in waiting.items():
            go = np.array([hindmost.get(warp) == point for warp, point in progress[address]])
            self.complete(address, threads, go, self.at_warp_op)
        return bool(self.ready)

    def require_whole_warps(self, address: int, threads: Threads) -> None:
        """Reports a warp op that some lanes reach before a barrier, and others of the warp after.

        The first lanes go ahead, since it is not yet known whether the others will come. On a GPU,
        each side would have waited for the other.
        """
        if not self.at_barrier and not self.went_ahead:
            return
        held = {
            warp: (barrier, thread)
            for barrier, groups in self.at_barrier.items()
            for group in groups
            for warp, thread in zip(self.batch.warp_of(group).tolist(), group, strict=True)
        }
        for point, thread in dict(
            zip(self.progress(address, threads), threads, strict=True)
        ).items():
            if point in self.went_ahead:
                raise reports.split_warp(self.machine.geometry, *self.went_ahead[point])
            if point[0] in held:
                self.went_ahead[point] = self.waiter(*held[point[0]]), self.waiter(address, thread)

    def progress(self, address: int, threads: Threads) -> list[Progress]:
        columns: list[Threads] = []
        for head, iterations in self.collective(address).loops:
            columns += np.full(len(threads), head), self.registers.read_each(iterations, threads)
        keys = map(tuple, np.stack([*columns, np.full(len(threads), address)], axis=1).tolist())
        return list(zip(self.batch.warp_of(threads).tolist(), keys, strict=True))

    def release_blocks(self) -> bool:
        """Completes the barrier of each block whose threads all wait at one, or have ended."""
        size = self.batch.block_size
        busy = np.zeros(self.batch.blocks, np.bool_)
        for threads in (self.paused_threads(), *map(_join, self.at_warp_op.values())):
            busy[threads // size] = True
        waiting = {address: _join(groups) for address, groups in sorted(self.at_barrier.items())}
        self.require_agreement(waiting)
        self.at_barrier.clear()
        for address, threads in waiting.items():
            self.complete(address, threads, ~busy[threads // size], self.at_barrier)
        return bool(self.ready)

    def require_agreement(self, waiting: dict[int, Threads]) -> None:
        """Reports threads of one block that wait at different barriers or iterations."""
        leaders = np.full(self.batch.blocks, -1)
        addresses = np.full(self.batch.blocks, -1)
        for address, threads in waiting.items():
            blocks = threads // self.batch.block_size
            if (elsewhere := addresses[blocks] >= 0).any():
                thread, block = threads[elsewhere][0], blocks[elsewhere][0]
                first = self.waiter(int(addresses[block]), int(leaders[block]))
                second = self.waiter(address, thread)
                raise reports.barrier(self.machine.geometry, first, second, same=False)
            leaders[blocks[::-1]], addresses[blocks] = threads[::-1], address
            for _, register in self.collective(address).loops:
                iterations = self.registers.values[register]
                if (
                    iterations.ndim
                    and (behind := iterations[threads] != iterations[leaders[blocks]]).any()
                ):
                    pair = leaders[blocks][behind][0], threads[behind][0]
                    first, second = (self.waiter(address, each, iterations[each]) for each in pair)
                    raise reports.barrier(self.machine.geometry, first, second, same=True)

    def complete(self, address: int, threads: Threads, go: np.ndarray, queue: WaitList) -> None:
        if go.any():
            self.machine.run_collective(self.collective(address), address, threads[go])
            self.ready[address + 1].append(threads[go])
        if not go.all():
            queue[address].append(threads[~go])

    def collective(self, address: int) -> Collective:
        instruction = self.instructions[address]
        assert isinstance(instruction, Collective)
        return instruction

    def paused_threads(self) -> Threads:
        return _join([np.arange(0), *(group.threads for group in self.paused)])

    def waiter(self, address: int, thread: int, iteration: int | None = None) -> Participant:
        action = "waits here" if iteration is None else f"waits here in iteration {iteration}"
        collective = self.collective(address)
        # Library code has no lines of its own: the user's call stands for it.
        spans = (span for span in (*collective.calls, collective.op.span) if span is not NOWHERE)
        return self.machine.participant(thread, action, *spans)

    def deadlock(self) -> SanitizerError:
        machine = self.machine
        spinning = {group.address: group.threads[0] for group in reversed(self.paused)}
        participants = [
            self.waiter(address, _join(at)[0]) for address, at in self.at_barrier.items()
        ]
        for address, thread in sorted(spinning.items()):
            participants.append(
                machine.participant(thread, "spins here", machine.code.span(address))
            )
        finished = self.batch.first // self.batch.block_size + self.batch.blocks
        return reports.deadlock(machine.geometry, participants, finished < machine.geometry.blocks)


def _join(groups: Iterable[Threads]) -> Threads:
    first, *rest = groups
    return np.sort(np.concatenate([first, *rest]), kind="stable") if rest else first
