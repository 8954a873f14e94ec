"""Cuts lines into runs, and launches the kernels of `folding` for one associative function."""

from __future__ import annotations

import math
from types import FunctionType
from typing import Any, NamedTuple

from gpukern.algorithms import folding, operands
from gpukern.arrays import DeviceArray
from gpukern.captures import PASSED_ATTRIBUTE
from gpukern.jit import devices
from gpukern.jit.arguments import constant_key
from gpukern.jit.geometry import launch_within_limit
from gpukern.jit.kernel import Kernel
from gpukern.jit.ordering import Shape
from gpukern.library.lines import Element
from gpukern.runtime.device import Device
from gpukern.signature import Options

Lines = tuple[DeviceArray, ...]
"""Arrays of two or three axes, with their lines along axis 1."""

_REPEATABLE = Options(fastmath="strict")
"""Two versions of a kernel might not fuse the same multiplications and additions."""
_COMBINERS = 64
_LONGEST_SUM = 2**7
"""The run of one thread in a reduction. A float sum's error grows with it."""
_BLOCK, _NARROW_TEAM = 128, 8
_THREAD_BYTES = 60
"""The most that a thread of a team takes from one tile."""
_WIDEST_ELEMENT = 64
"""In bytes. A team has no room in shared memory for more."""


class _Grain(NamedTuple):
    """How finely work is cut. Only shapes decide, so a sum has one order at every run."""

    longest_whole: int
    """A line up to this long is one run."""
    enough_lines: int
    """So is each of this many lines, which fill a device by themselves."""
    shortest_run: int
    most_runs: int
    """Of all lines together, unless there are more lines."""

    def length(self, lines: int, extent: int) -> int:
        if extent <= self.longest_whole or lines >= self.enough_lines:
            return extent
        return self.shortest_run * -(-lines * extent // (self.shortest_run * self.most_runs))


_HOST_THREADS = _Grain(2**14, 2**9, 2**10, 2**14)
_GPU_THREADS = _Grain(2**8, 2**15, 2**8, 2**18)


class _Cut(NamedTuple):
    """The length of a run; and the threads of the team that takes it, with the items of each."""

    length: int
    width: int = 1
    items: int = 1


def _cut(device: Device, shape: Shape, seed: Element) -> _Cut:
    extent, inner = shape[1], math.prod(shape[2:])
    lines = shape[0] * inner
    if not operands.works_in_teams(device):
        return _Cut(_HOST_THREADS.length(lines, extent))
    size = sum(each.itemsize for each in seed)
    # Threads that walk adjacent columns are coalesced as they are.
    if extent <= 2 * _NARROW_TEAM or inner >= _NARROW_TEAM or size > _WIDEST_ELEMENT:
        return _Cut(_GPU_THREADS.length(lines, extent))
    items = _THREAD_BYTES // max(size, 4) | 1
    tile = _BLOCK * items
    width = _NARROW_TEAM if extent <= tile // 4 else _BLOCK
    return _Cut(_Grain(4 * tile, 2**10, tile, 2**13).length(lines, extent), width, items)


class Combiner:
    """An associative function, which need not commute, with its kernels."""

    def __init__(
        self,
        f: Any,
        call: Any,
        options: Options = _REPEATABLE,
        cache: bool = True,
        captured: tuple[object, ...] = (),
    ) -> None:
        """`call` is one of `folding`'s. `captured` has the device arrays that `f` reads."""
        self.f, self._call, self._captured = f, call, captured

        def kernel(template: Any) -> Kernel:
            function = FunctionType(template.__code__, template.__globals__)
            function.__annotations__ = template.__annotations__
            setattr(function, PASSED_ATTRIBUTE, captured)
            return Kernel(function, devices.AUTO, options, cache)

        self._by_threads = kernel(folding.fold_by_threads)
        self._by_teams = kernel(folding.fold_by_teams)

    def scan(
        self, sources: Lines, outputs: Lines, seed: Element, is_seeded: bool, shift: int = 0
    ) -> None:
        """Reduces each run, scans those totals, and then scans each run from its carry.

        No block waits for another. The sources may be the outputs, after the first `shift`.
        """
        outer, extent, *inner = outputs[0].shape
        shape = outer, extent - shift, *inner
        cut = _cut(outputs[0].device, shape, seed)
        totals = None
        if cut.length < shape[1]:
            totals = self._totals(cut, shape, sources, seed, is_seeded)
            self.scan(totals, totals, seed, is_seeded=False)
        self._launch(cut, shape, sources, outputs, totals, seed, is_seeded, shift)

    def reduce(self, sources: Lines, seed: Element, is_seeded: bool) -> Lines:
        """The total of each line, in new arrays whose lines have one element."""
        shape = sources[0].shape
        cut = _cut(sources[0].device, shape, seed)
        if cut.width == 1:
            cut = _Cut(_LONGEST_SUM)
        totals = self._totals(cut, shape, sources, seed, is_seeded)
        return totals if totals[0].shape[1] == 1 else self.reduce(totals, seed, is_seeded=False)

    def _totals(
        self, cut: _Cut, shape: Shape, sources: Lines, seed: Element, is_seeded: bool
    ) -> Lines:
        runs = shape[0], -(-shape[1] // cut.length), *shape[2:]
        totals = tuple([operands.allocate(sources[0].device, runs, each.dtype) for each in seed])
        self._launch(cut, shape, sources, None, totals, seed, is_seeded, 0)
        return totals

    def _launch(self, cut: _Cut, shape: Shape, *arguments: object) -> None:
        outer, extent, *inner = shape
        runs, lines = -(-extent // cut.length), outer * math.prod(inner)
        arguments = self.f, self._call, *arguments, extent, cut.length
        if cut.width == 1:
            is_across = lines >= outer * _NARROW_TEAM
            threads = (outer, runs, *inner) if is_across else lines * runs
            self._by_threads.forall(threads)(*arguments, is_across, self._captured)
            return

        def in_blocks(threads: int) -> None:
            width = min(cut.width, threads)
            teams = threads // width
            launch = self._by_teams[-(-lines // teams) * runs, (width, teams)]
            launch(*arguments, lines, cut.items, self._captured)

        launch_within_limit(in_blocks, _BLOCK)


_combiners: dict[object, Combiner] = {}


def combiner_of(f: Any, call: Any) -> Combiner:
    """One for all functions that mean the same, so that a `lambda` in a loop is compiled once."""
    key = _meaning(f), call
    found = _combiners.get(key)
    # A variable that the first such function closes over may have been rebound since.
    if found is None or (found.f is not f and _meaning(found.f) != key[0]):
        if len(_combiners) >= _COMBINERS:
            _combiners.clear()
        found = _combiners[key] = Combiner(f, call)
    return found


def _meaning(f: Any) -> object:
    """Its ids stay valid for as long as the function lives."""
    if type(f) is not FunctionType or f.__kwdefaults__:
        return id(f)
    try:
        cells = tuple([cell.cell_contents for cell in f.__closure__ or ()])
        return id(f.__code__), id(f.__globals__), constant_key((cells, f.__defaults__))
    except (TypeError, ValueError):  # It has an array, say, or an empty cell.
        return id(f)
