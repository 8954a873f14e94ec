"""Runs configurations on copies of the arrays that they write.

The caller's own arrays are only read. So nothing has to be put back after a failure or Ctrl-C, and
other threads, autograd and the recorders see no trial.
"""

from __future__ import annotations

import functools
import io
import math
import sys
from collections.abc import Sequence

from gpukern.errors import KernelError, LimitError
from gpukern.gradients import memory
from gpukern.jit import transfer
from gpukern.jit.arguments import BoundCall
from gpukern.jit.devices import label
from gpukern.jit.geometry import Geometry, check_limits
from gpukern.jit.launch import check_shared, check_writable, run_program, stage_arrays
from gpukern.jit.versions import Versions
from gpukern.runtime import staging
from gpukern.runtime.device import Device, Launch, Program, Queue, output
from gpukern.runtime.usage import make_ready
from gpukern.runtime.views import View
from gpukern.signature import Signature
from gpukern.structs import dataclass
from gpukern.tuning.agreement import Array, Tolerance, are_identical
from gpukern.tuning.configurations import Configuration


class MisfitError(Exception):
    """A launch is beyond its device's limits."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """The launch that one configuration would make."""

    configuration: Configuration
    call: BoundCall
    geometry: Geometry

    @property
    def signature(self) -> Signature:
        shape = self.geometry.shape
        rank = None if shape is None else len(shape)
        return Signature(self.call.names, self.call.arguments, self.geometry.block, rank)

    def frame(self, views: Sequence[View]) -> tuple[list[int], list[int]]:
        """The frame with other arrays of the same layouts, and the first word of each."""
        call, frame = self.call.with_arguments(), self.geometry.header()
        call.views = list(views)
        return frame, call.extend_frame(frame)

    def check_geometry(self, device: Device) -> None:
        if 0 in self.geometry.grid:
            raise MisfitError(f"its grid, {self.geometry.grid}, is empty")
        try:
            check_limits(self.geometry, device)
        except ValueError as error:
            raise MisfitError(str(error)) from None

    def compile(self, versions: Versions, device: Device, views: Sequence[View]) -> Program:
        """Raises `MisfitError`, or `LimitError` if no launch of this signature could fit."""
        frame, words = self.frame(views)
        try:
            program = versions.find(device, self.signature, frame).program
        except Exception as error:
            if not isinstance(error, LimitError):
                error.add_note(f"with the configuration {self.configuration}")
            raise
        check_writable(program.artifact, self.call, words)
        try:
            check_shared(program.artifact, self.call, self.geometry, device)
        except ValueError as error:
            raise MisfitError(str(error)) from None
        if (threads := math.prod(self.geometry.block)) > program.max_threads:
            raise MisfitError(
                f"its block has {threads} threads, and the driver of {label(device)} allows this "
                f"kernel {program.max_threads}"
            )
        return program


def wait_for(call: BoundCall, device: Device, queue: Queue) -> None:
    """Waits for the work that a launch on a queue would follow, and raises its failure."""
    for view in call.views:
        if view.device is device:
            make_ready(view, queue, writes=False)
    queue.synchronize()
    device.check()


class Bench:
    """The memory of the trials. No recorder may be active, and the arrays must be ready."""

    def __init__(self, versions: Versions, device: Device, candidates: Sequence[Candidate]) -> None:
        self._device, self._queue = device, device.default_queue()
        self._call = candidates[0].call.with_arguments()
        stage_arrays(self._call, device, self._queue)
        # Without their owners, they are ordered with nothing. The call keeps them alive.
        self._originals = [
            view._replace(device=device, owner=None, producer=None) for view in self._call.views
        ]
        programs = {each: each.compile(versions, device, self._originals) for each in candidates}
        self._written = sorted(
            {
                position
                for each, program in programs.items()
                for position, word in enumerate(each.frame(self._originals)[1])
                if word in program.artifact.written and self._originals[position].size
            }
        )
        self._views = list(self._originals)
        self._copies: list[tuple[View, View]] = []
        for start, end, members in staging.overlapping(self._originals):
            if not set(members).isdisjoint(self._written):
                self._copy_together(start, end, members)
        self._launches = {each: self._launch(each, program) for each, program in programs.items()}

    def _copy_together(self, start: int, end: int, members: Sequence[int]) -> None:
        """Views that overlap share one copy, so that they still do."""
        source = memory.part(self._originals[members[0]], start, end - start)
        copy = memory.room_for(source)
        self._copies.append((copy, source))
        for position in members:
            view = self._originals[position]
            layout = view.shape, view.strides, view.dtype
            self._views[position] = memory.laid_out(copy, view.address - start, layout)

    def _launch(self, candidate: Candidate, program: Program) -> Launch:
        frame, words = candidate.frame(self._views)
        assert program.artifact.accepts(frame)
        placed = zip(words, self._views, strict=True)
        buffers = {word: view.buffer for word, view in placed if view.buffer and view.size}
        return Launch(program, program.artifact.own_frame(frame), buffers)

    def run(self, candidate: Candidate) -> float:
        """Runs from the arrays' original values, and gives the seconds that the kernel took."""
        for copy, source in self._copies:
            memory.copy(copy, source)
        program, frame, buffers = self._launches[candidate]
        device, queue, printed = self._device, self._queue, io.StringIO()
        token = output.set(printed)
        try:
            start = queue.record()
            run_program(program, device, list(frame), dict(buffers), queue, wait=False)
            end = queue.record()
            queue.synchronize()
            device.check()
        except KernelError as error:
            sys.stdout.write(printed.getvalue())
            error.add_note(f"  with the configuration {candidate.configuration}")
            raise
        finally:
            output.reset(token)
        return end.seconds_since(start)

    def results(self) -> list[Array]:
        """What the last run left in the arrays that any configuration writes."""
        return [transfer.to_host(self._views[position]) for position in self._written]

    def difference(self, first: Sequence[Array], second: Sequence[Array]) -> str | None:
        """Says where two runs' results differ by more than rounding, if they do."""
        for position, *pair in zip(self._written, first, second, strict=True):
            if not are_identical(*pair):
                before = transfer.to_host(self._originals[position])
                name = self._call.view_names[position]
                if found := self._tolerance.difference(name, before, *pair):
                    return found
        return None

    @functools.cached_property
    def _tolerance(self) -> Tolerance:
        inputs = [view for at, view in enumerate(self._originals) if at not in self._written]
        return Tolerance(map(transfer.to_host, inputs), [view.dtype for view in self._originals])
