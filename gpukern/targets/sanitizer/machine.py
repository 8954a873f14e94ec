"""Carries out the instructions that touch memory, fail or print, for many threads at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.errors import KernelError, Span, kernel_error
from gpukern.ir import Effect, Message, Op, Site, ops
from gpukern.runtime.device import write_output
from gpukern.signature import HEADER_WORDS, ScalarArgument, Word
from gpukern.targets.sanitizer import atomics, collectives, memory, reports
from gpukern.targets.sanitizer.instructions import (
    Collective,
    FlatCode,
    Intrinsic,
    MemoryAccess,
    TileOperation,
)
from gpukern.targets.sanitizer.memory import NamedArray, at_every_byte
from gpukern.targets.sanitizer.ordering import Ordering
from gpukern.targets.sanitizer.reports import Participant
from gpukern.targets.sanitizer.shadow import AccessKind
from gpukern.targets.sanitizer.threads import Batch, RegisterFile, Threads, ThreadSpace
from gpukern.types import BOOL, FLOAT32, Array, Complex, Scalar, Space

_KINDS = {"load": AccessKind.LOAD, "store": AccessKind.STORE, "atomic_load": AccessKind.ATOMIC_LOAD}
_OVERWRITES = frozenset({"store", "atomic_store", "atomic_exch"})


class VirtualMachine:
    """The state of one launch. Registers and allocations are those of the current batch."""

    def __init__(self, artifact: Artifact, code: FlatCode, frame: Sequence[int]) -> None:
        gx, gy, gz, bx, by, bz = frame[Word.GRID : Word.BLOCK + 3]
        rank = artifact.signature.forall
        forall = None if rank is None else tuple(frame[HEADER_WORDS : HEADER_WORDS + rank])
        self.code = code
        self.geometry = ThreadSpace((gx, gy, gz), (bx, by, bz), forall)
        self.ordering = Ordering(self.geometry, code)
        self.shared_bytes = frame[Word.SHARED_BYTES]
        leaves = artifact.signature.leaves()
        self.arguments = memory.argument_arrays(leaves, frame, artifact.written, self.ordering)
        self.initial = list(code.registers)
        self.initial[code.shared_bytes] = np.int64(self.shared_bytes)
        values = _parameter_values(artifact, frame, self.arguments)
        for register, value in zip(itertools.chain(*code.parameters), values, strict=True):
            self.initial[register] = value
        self.ticks = 0
        self.changes = 0
        """How many instructions have changed memory."""

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self.registers = RegisterFile(self.initial, batch.size)
        self.ordering.begin(batch)
        self.arrays = self.arguments + memory.allocated_arrays(
            self.code.allocations, self.shared_bytes, batch, self.ordering
        )

    def tick(self, address: int) -> int:
        """A new time. It holds the instruction's address, so the shadow need not store that."""
        self.ticks += 1
        return self.ticks * len(self.code.instructions) + address

    def participant(self, thread: Any, action: str, *spans: Span) -> Participant:
        return Participant(self.batch.first + int(thread), action, spans)

    def run_intrinsic(self, instruction: Intrinsic, address: int, threads: Threads) -> Threads:
        """Gives the threads that go on."""
        op, registers = instruction.op, self.registers
        if op.name == "index":
            index, extent = (registers.read(operand, threads) for operand in instruction.operands)
            registers.write(instruction.result, threads, self._wrap(op, threads, index, extent))
        elif op.name == "check":
            return self._check(instruction, threads)
        elif op.name == "print":
            columns = [registers.read_each(operand, threads) for operand in instruction.operands]
            rows = ([column[row] for column in columns] for row in range(len(threads)))
            write_output("".join(map(op.attribute_as(Message).render, rows)))
        elif op.name == "distance":
            operands = (registers.read(operand, threads) for operand in instruction.operands)
            registers.write(instruction.result, threads, self._distance(*operands))
        elif op.name == "fence":
            self.ordering.fence(threads, self.tick(address))
        else:
            value = self.geometry.position(op.name, op.attribute, self.batch.first + threads)
            registers.write(instruction.result, threads, value)
        return threads

    def _distance(self, first: Any, start: Any, second: Any, end: Any) -> Any:
        """Between offsets in two arrays, which are far apart unless they share their storage."""
        storages = [array.storage for array in self.arrays]
        places = np.array([(storages.index(x.storage) << 48) + x.start for x in self.arrays])
        return places[second] + end - (places[first] + start)

    def _wrap(self, op: Op, threads: Threads, index: Any, extent: Any) -> Any:
        if not index.ndim and not extent.ndim and 0 <= index < extent:
            return np.int64(index)
        wrapped = index.astype(np.int64)
        if index.dtype.kind == "i" and wrapped.min() < 0:
            wrapped = np.where(wrapped < 0, wrapped + extent, wrapped)
        outside = wrapped.view(np.uint64) >= extent.view(np.uint64)
        if not outside.any():
            return wrapped
        at = int(outside.argmax())
        index, extent = (value[at] if value.ndim else value for value in (index, extent))
        if op.attribute is None:
            text = f"index {index} is out of bounds for an axis with size {extent}"
            raise self._index_error(text, op.span, threads[at])
        raise op.site.error([index, extent], *self._locate(threads[at]))

    def _check(self, instruction: Intrinsic, threads: Threads) -> Threads:
        condition, *operands = instruction.operands
        holds, site = self.registers.read_each(condition, threads), instruction.op.attribute
        if holds.all():
            return threads
        if not isinstance(site, Site):
            return threads.compress(holds)
        failed = threads[~holds][:1]
        values = [self.registers.read_each(operand, failed)[0] for operand in operands]
        raise site.error(values, *self._locate(failed[0]))

    def _locate(self, thread: Any) -> Any:
        return self.geometry.locate(self.batch.first + int(thread))

    def _index_error(self, text: str, span: Span, thread: Any) -> KernelError:
        return kernel_error(IndexError, text, span, *self._locate(thread))

    def run_collective(self, instruction: Collective, address: int, threads: Threads) -> None:
        """Completes a barrier, a warp op or an op on tiles, given all the threads in it."""
        if isinstance(instruction, TileOperation):
            from gpukern.targets.sanitizer.tiles import run_on_tiles

            run_on_tiles(self, instruction, address, threads)
            return
        name = instruction.op.name
        if ops.EFFECTS[name] is Effect.BLOCK:
            self.ordering.barrier(threads, self.tick(address))
        elif name == "syncwarp":
            self.ordering.syncwarp(threads, self.tick(address))
        if instruction.operands:
            operands = (self.registers.read_each(each, threads) for each in instruction.operands)
            result = collectives.combine(name, self.batch, threads, *operands)
            self.registers.write(instruction.result, threads, result)

    def access(self, instruction: MemoryAccess, address: int, threads: Threads) -> None:
        now = self.tick(address)
        numbers = self.registers.read(instruction.operands[0], threads)
        if not numbers.ndim:
            self._access(instruction, self.arrays[numbers], threads, now)
            return
        for number in np.unique(numbers):
            self._access(instruction, self.arrays[number], threads[numbers == number], now)

    def _access(
        self, instruction: MemoryAccess, array: NamedArray, threads: Threads, now: int
    ) -> None:
        op = instruction.op
        operands = (self.registers.read_each(each, threads) for each in instruction.operands[1:])
        found = self.touch(op, array, threads, now, *operands)
        if op.results:
            self.registers.write(instruction.result, threads, found)

    def touch(
        self,
        op: Op,
        array: NamedArray,
        threads: Threads,
        now: int,
        offsets: NDArray[np.int64],
        *values: NDArray[Any],
    ) -> NDArray[Any]:
        """Checks and makes an access at each offset, by its thread. Gives what they find there."""
        name, storage, scalar = op.name.removeprefix("tile_"), array.storage, _element(op)
        addresses = self._addresses(op, array, threads, offsets)
        cells = at_every_byte(storage.data, scalar.itemsize)
        before = cells[addresses]
        if storage.written is not None:
            written = at_every_byte(storage.written, scalar.itemsize)
            all_written = np.iinfo(written.dtype).max
            if name in _OVERWRITES:
                written[addresses] = all_written
            elif (blank := written[addresses] != all_written).any():
                at = int(blank.argmax())
                raise self._uninitialized(array, int(offsets[at]), threads[at], op.span)
        stored = values[0].view(before.dtype) if name == "store" else None
        kind = _KINDS.get(name, AccessKind.ATOMIC)
        if storage.shadow and (
            race := storage.shadow.access(kind, threads, addresses, before, stored, now)
        ):
            span = self.code.span(race.time % len(self.code.instructions))
            raise reports.race(
                self.geometry,
                array.element_at(int(offsets[race.position])),
                array.space,
                Participant(race.other, race.kind.value, (span,)),
                self.participant(threads[race.position], kind.value, op.span),
            )
        found = before != 0 if scalar is BOOL else before.view(scalar.dtype)
        if kind is AccessKind.ATOMIC:
            found, left = atomics.apply_in_order(name, addresses, found, *values)
            stored = left.view(before.dtype)
        if stored is not None and (stored != before).any():
            cells[addresses] = stored
            self.changes += 1
        return found

    def _uninitialized(
        self, array: NamedArray, offset: int, thread: Any, span: Span
    ) -> KernelError:
        reader = self.participant(thread, "reads it", span)
        # The front end marks the read of an unassigned variable by loading a cell of its name.
        if array.space is Space.PRIVATE and not array.shape:
            return reports.uninitialized_variable(self.geometry, array.name, reader)
        element = array.element_at(offset)
        return reports.uninitialized_element(self.geometry, element, array.space, reader)

    def _addresses(
        self, op: Op, array: NamedArray, threads: Threads, offsets: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Offsets in the storage. Indices are checked already, but views need not have been."""
        storage, addresses = array.storage, array.start + offsets
        outside = (addresses < 0) | (addresses > storage.nbytes - _element(op).itemsize)
        if outside.any():
            text = f"an access through a view of {array.name} is out of bounds"
            raise self._index_error(text, op.span, threads[outside.argmax()])
        if storage.sharers:
            addresses += threads // storage.sharers * storage.nbytes
        return addresses


def _element(op: Op) -> Scalar:
    array = op.operands[0].type
    assert isinstance(array, Array)
    assert isinstance(array.element, Scalar)
    return array.element


def _parameter_values(
    artifact: Artifact, frame: Sequence[int], arrays: Sequence[NamedArray]
) -> list[Any]:
    assert artifact.function is not None
    parameters, numbered = iter(artifact.function.parameters), enumerate(arrays)
    values: list[Any] = []
    for leaf in artifact.signature.leaves():
        if isinstance(argument := leaf.argument, ScalarArgument):
            parts = 2 if isinstance(argument.type, Complex) else 1
            for word in range(leaf.word, leaf.word + argument.words, argument.words // parts):
                scalar = next(parameters).scalar
                # A Python float comes as a float64 and then as a float32.
                is_second = argument.weak and scalar is FLOAT32
                bits = frame[word + 1 if is_second else word] % 2**64
                values.append(np.frombuffer(bits.to_bytes(8, "little"), scalar.dtype)[0])
        else:
            next(parameters)
            number, array = next(numbered)
            values += map(np.int64, (number, 0, *array.shape, *array.strides))
    return values
