"""Runs a batch of blocks, choosing which threads go next, and finds those that never can."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpukern.errors import NOWHERE, SanitizerError
from gpukern.ir import Effect, ops
from gpukern.targets.sanitizer import reports
from gpukern.targets.sanitizer.instructions import (
    Access,
    Branch,
    Compute,
    Jump,
    Meet,
    Move,
    Observe,
    Perform,
    Watch,
)
from gpukern.targets.sanitizer.machine import Machine
from gpukern.targets.sanitizer.reports import Party
from gpukern.targets.sanitizer.threads import Threads, same_bits

Queue = defaultdict[int, list[Threads]]
"""Threads by the address of their next instruction."""

Place = tuple[int, tuple[int, ...]]
"""A warp, and a key that sorts by how far a lane of it has come."""


@dataclass(frozen=True)
class _Sleeper:
    """Threads paused in a loop. If they are stuck, only a further change to memory wakes them."""

    address: int
    threads: Threads
    stuck_at: int | None


class Scheduler:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.batch = machine.batch
        self.registers = machine.registers
        self.instructions = machine.code.instructions
        self.ready: Queue = defaultdict(list, {0: [np.arange(self.batch.size)]})
        self.at_barrier: Queue = defaultdict(list)
        self.at_warp_op: Queue = defaultdict(list)
        self.sleepers: list[_Sleeper] = []
        self.rounds: Counter[int] = Counter()
        # Until a loop is paused, lanes reach a warp op together because of the order of the code.
        self.in_step = True
        self.went_ahead: dict[Place, tuple[Party, Party]] = {}

    def run(self) -> None:
        while self.ready or self.release_warps() or self.release_blocks() or self.wake():
            address = min(self.ready)
            self.advance(address, _join(self.ready.pop(address)))
        if self.sleepers:
            raise self.deadlock()

    def advance(self, start: int, threads: Threads) -> None:
        """Runs threads until they jump, wait or end."""
        machine, read, write = self.machine, self.registers.read, self.registers.write
        for address in range(start, len(self.instructions)):
            match instruction := self.instructions[address]:
                case Compute(function, operands, result):
                    write(result, threads, function(*[read(each, threads) for each in operands]))
                case Access():
                    machine.access(instruction, address, threads)
                case Perform():
                    threads = machine.perform(instruction, address, threads)
                case Move(targets, sources):
                    values = [read(source, threads) for source in sources]
                    for target, value in zip(targets, values, strict=True):
                        write(target, threads, value)
                case Branch(condition, otherwise):
                    holds = read(condition, threads)
                    if not holds.all():
                        self.ready[otherwise].append(threads[~holds] if holds.ndim else threads)
                        threads = threads[holds] if holds.ndim else threads[:0]
                case Jump(target):
                    self.ready[target].append(threads)
                    return
                case Meet(op) if ops.EFFECTS[op.name] is Effect.BLOCK:
                    self.at_barrier[address].append(threads)
                    return
                case Meet() if self.in_step:
                    self.require_whole_warps(address, threads)
                    machine.meet(instruction, address, threads)
                case Meet():
                    self.at_warp_op[address].append(threads)
                    return
                case Observe(result):
                    write(result, threads, np.int64(machine.changes))
                case Watch() if self.pauses(instruction, address, threads):
                    return
            if not len(threads):
                return

    def pauses(self, watch: Watch, address: int, threads: Threads) -> bool:
        self.rounds[address] += 1
        if self.rounds[address] < watch.patience:
            return False
        self.rounds[address] = 0
        read, changes = self.registers.read, self.machine.changes
        stuck = (read(watch.observed, threads) == changes).all() and all(
            same_bits(read(old, threads), read(new, threads)) for old, new in watch.state
        )
        others = self.ready or self.at_barrier or self.at_warp_op or self.sleepers
        if not stuck and not (watch.polls and others):
            return False
        self.sleepers.append(_Sleeper(address, threads, changes if stuck else None))
        self.in_step = False
        return True

    def wake(self) -> bool:
        changes = self.machine.changes
        for sleeper in self.sleepers:
            if sleeper.stuck_at != changes:
                self.ready[sleeper.address + 1].append(sleeper.threads)
        self.sleepers = [sleeper for sleeper in self.sleepers if sleeper.stuck_at == changes]
        # What the sleepers wait for may lie beyond a warp op that waits for them.
        return bool(self.ready) or self.release_warps(impatient=True)

    def release_warps(self, impatient: bool = False) -> bool:
        """In each warp with no sleeping lane, lets the lanes that are furthest behind go on."""
        if not self.at_warp_op:
            return False
        asleep = set() if impatient else set(self.batch.warp_of(self.sleeping()).tolist())
        waiting = {address: _join(groups) for address, groups in self.at_warp_op.items()}
        places = {address: self.places(address, threads) for address, threads in waiting.items()}
        hindmost: dict[int, tuple[int, ...]] = {}
        for warp, place in sorted(pair for pairs in places.values() for pair in pairs):
            if warp not in asleep:
                hindmost.setdefault(warp, place)
        self.at_warp_op.clear()
        for address, threads in waiting.items():
            go = np.array([hindmost.get(warp) == place for warp, place in places[address]])
            self.complete(address, threads, go, self.at_warp_op)
        return bool(self.ready)

    def require_whole_warps(self, address: int, threads: Threads) -> None:
        """Lanes cannot know whether those at a barrier will join them, so they go ahead.

        If those do come, each side would have waited for the other on a GPU.
        """
        if not self.at_barrier and not self.went_ahead:
            return
        held = {
            warp: (barrier, thread)
            for barrier, groups in self.at_barrier.items()
            for group in groups
            for warp, thread in zip(self.batch.warp_of(group).tolist(), group, strict=True)
        }
        for place, thread in dict(zip(self.places(address, threads), threads, strict=True)).items():
            if place in self.went_ahead:
                raise reports.split_warp(self.machine.geometry, *self.went_ahead[place])
            if place[0] in held:
                self.went_ahead[place] = self.waiter(*held[place[0]]), self.waiter(address, thread)

    def places(self, address: int, threads: Threads) -> list[Place]:
        columns: list[Threads] = []
        for head, rounds in self.meeting(address).loops:
            columns += np.full(len(threads), head), self.registers.read_each(rounds, threads)
        keys = map(tuple, np.stack([*columns, np.full(len(threads), address)], axis=1).tolist())
        return list(zip(self.batch.warp_of(threads).tolist(), keys, strict=True))

    def release_blocks(self) -> bool:
        """Completes the barrier of each block whose threads all wait at one, or have ended."""
        size = self.batch.block_size
        busy = np.zeros(self.batch.blocks, np.bool_)
        for threads in (self.sleeping(), *map(_join, self.at_warp_op.values())):
            busy[threads // size] = True
        waiting = {address: _join(groups) for address, groups in sorted(self.at_barrier.items())}
        self.require_agreement(waiting)
        self.at_barrier.clear()
        for address, threads in waiting.items():
            self.complete(address, threads, ~busy[threads // size], self.at_barrier)
        return bool(self.ready)

    def require_agreement(self, waiting: dict[int, Threads]) -> None:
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
            for _, register in self.meeting(address).loops:
                rounds = self.registers.values[register]
                if rounds.ndim and (behind := rounds[threads] != rounds[leaders[blocks]]).any():
                    pair = leaders[blocks][behind][0], threads[behind][0]
                    first, second = (self.waiter(address, each, rounds[each]) for each in pair)
                    raise reports.barrier(self.machine.geometry, first, second, same=True)

    def complete(self, address: int, threads: Threads, go: np.ndarray, queue: Queue) -> None:
        if go.any():
            self.machine.meet(self.meeting(address), address, threads[go])
            self.ready[address + 1].append(threads[go])
        if not go.all():
            queue[address].append(threads[~go])

    def meeting(self, address: int) -> Meet:
        instruction = self.instructions[address]
        assert isinstance(instruction, Meet)
        return instruction

    def sleeping(self) -> Threads:
        return _join([np.arange(0), *(sleeper.threads for sleeper in self.sleepers)])

    def waiter(self, address: int, thread: int, iteration: int | None = None) -> Party:
        action = "waits here" if iteration is None else f"waits here in iteration {iteration}"
        meeting = self.meeting(address)
        # Library code has no lines of its own: the user's call stands for it.
        spans = (span for span in (*meeting.calls, meeting.op.span) if span is not NOWHERE)
        return self.machine.party(thread, action, *spans)

    def deadlock(self) -> SanitizerError:
        machine = self.machine
        spinning = {sleeper.address: sleeper.threads[0] for sleeper in reversed(self.sleepers)}
        parties = [self.waiter(address, _join(at)[0]) for address, at in self.at_barrier.items()]
        for address, thread in sorted(spinning.items()):
            parties.append(machine.party(thread, "spins here", machine.code.span(address)))
        finished = self.batch.first // self.batch.block_size + self.batch.blocks
        return reports.deadlock(machine.geometry, parties, finished < machine.geometry.blocks)


def _join(groups: Iterable[Threads]) -> Threads:
    first, *rest = groups
    return np.sort(np.concatenate([first, *rest]), kind="stable") if rest else first
