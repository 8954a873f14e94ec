"""The threads of a launch: how they are numbered, where each stands, and their registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.errors import InternalError, Triple
from gpukern.ir import WARP_SIZE
from gpukern.structs import dataclass

Threads = NDArray[np.int64]
"""Some threads of a batch, by their place in it, in rising order."""


@dataclass(frozen=True)
class ThreadSpace:
    """Threads are numbered block after block or, in a `forall`, in the C order of its shape."""

    grid: Triple
    block: Triple
    forall: tuple[int, ...] | None

    @property
    def block_size(self) -> int:
        """The threads of a `forall` share nothing, so each is a block of its own."""
        return math.prod(self.block) if self.forall is None else 1

    @property
    def blocks(self) -> int:
        return math.prod(self.grid if self.forall is None else self.forall)

    def batches(self, threads: int) -> Iterator[Batch]:
        """The launch in runs of whole blocks, of about that many threads each."""
        step = max(threads // self.block_size, 1)
        for first in range(0, self.blocks, step):
            yield Batch(first * self.block_size, min(step, self.blocks - first), self.block_size)

    def position(self, name: str, attribute: Any, numbers: Any) -> Any:
        """The value of one of the IR's position ops."""
        match name, attribute:
            case "thread_index", axis:
                return _digit(numbers, self.block, axis)
            case "block_index", axis:
                return _digit(numbers // self.block_size, self.grid, axis)
            case "block_dim", axis:
                return np.int64(self.block[axis])
            case "grid_dim", axis:
                return np.int64(self.grid[axis])
            case "lane", _:
                return numbers % self.block_size % WARP_SIZE
            case "global_index", (axis, _) if self.forall is not None:
                return numbers // math.prod(self.forall[axis + 1 :]) % self.forall[axis]
            case "global_size", (axis, _) if self.forall is not None:
                return np.int64(self.forall[axis])
            case "global_index", (axis, _):
                block = _digit(numbers // self.block_size, self.grid, axis)
                return block * self.block[axis] + _digit(numbers, self.block, axis)
            case "global_size", (axis, _):
                return np.int64(self.grid[axis] * self.block[axis])
        raise InternalError(f"the sanitizer cannot interpret {name}")

    def locate(self, number: int) -> tuple[Triple, Triple]:
        """A thread's block, and its index there. Other targets cut a `forall` into these tiles."""
        if self.forall is None:
            block, thread = divmod(number, self.block_size)
            return _triple(block, self.grid), _triple(thread, self.block)
        *_, height, width = (1, 1, *self.forall)
        across, down = -(-width // self.block[0]), -(-height // self.block[1])
        x, y, plane = number % width, number // width % height, number // (width * height)
        tile = (plane * down + y // self.block[1]) * across + x // self.block[0]
        return _triple(tile, self.grid), (x % self.block[0], y % self.block[1], 0)

    def describe(self, number: int) -> str:
        if self.forall is not None:
            index = ", ".join(map(str, np.unravel_index(number, self.forall)))
            return f"the thread for index ({index})"
        block, thread = self.locate(number)
        return f"thread {thread} of block {block}"


def _digit(number: Any, bases: Triple, axis: int) -> Any:
    return number // math.prod(bases[:axis]) % bases[axis]


def _triple(number: int, bases: Triple) -> Triple:
    return _digit(number, bases, 0), _digit(number, bases, 1), _digit(number, bases, 2)


@dataclass(frozen=True)
class Batch:
    """Consecutive blocks that run together. `first` is the number of their first thread."""

    first: int
    blocks: int
    block_size: int

    @property
    def size(self) -> int:
        return self.blocks * self.block_size

    def are_whole_blocks(self, threads: Threads) -> bool:
        blocks = threads // self.block_size
        return len(threads) == (np.count_nonzero(np.diff(blocks)) + 1) * self.block_size

    def lane_of(self, threads: Threads) -> Threads:
        return threads % self.block_size % WARP_SIZE

    def warp_of(self, threads: Threads) -> Threads:
        """A warp is known by the place of its first lane."""
        return threads - self.lane_of(threads)


class RegisterFile:
    """Each register holds one scalar for all threads of a batch, or an array with a value each."""

    def __init__(self, initial: Sequence[Any], size: int) -> None:
        self.values = list(initial)
        self.size = size
        # Arrays pass from register to register uncopied. Only these may be changed in place.
        self.unshared: set[int] = set()

    def read(self, register: int, threads: Threads) -> Any:
        value = self.values[register]
        if not value.ndim:
            return value
        if len(threads) < self.size:
            return value[threads]
        self.unshared.discard(register)
        return value

    def read_each(self, register: int, threads: Threads) -> NDArray[Any]:
        value = self.read(register, threads)
        return value if value.ndim else np.full(len(threads), value)

    def write(self, register: int, threads: Threads, value: Any) -> None:
        old = self.values[register]
        if len(threads) == self.size or (old is None and not value.ndim):
            self.values[register] = value
            self.unshared.discard(register)
            return
        if register not in self.unshared:
            if old is not None and not old.ndim and not value.ndim and same_bits(old, value):
                return
            self.values[register] = np.full(self.size, 0 if old is None else old, value.dtype)
            self.unshared.add(register)
        self.values[register][threads] = value


def same_bits(left: Any, right: Any) -> bool:
    """Whether scalars or arrays agree throughout. A NaN equals itself, and 0.0 is not -0.0."""
    if left.dtype == object:  # references to tiles
        return all(a is b or a.tobytes() == b.tobytes() for a, b in zip(left, right, strict=True))
    bits = f"u{left.dtype.itemsize}"
    return bool((left.view(bits) == right.view(bits)).all())
