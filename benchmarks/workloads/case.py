"""What a workload is: a launch, the results it must give, and the least work that takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK = 256


class WrongResultError(Exception):
    """A kernel's output is not what NumPy computed."""


@dataclass(frozen=True)
class Launch:
    """One call of the kernel `name`. The C kernels take `extents` after the arguments."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Any, ...]
    extents: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in self.arguments if isinstance(value, np.ndarray))


@dataclass(frozen=True)
class Case:
    """A launch, and what it must leave in its outputs, which are its last arguments."""

    launch: Launch
    expected: tuple[Array, ...]
    operations: int = 0
    """The arithmetic that the result needs, without indexing. A multiply and an add are two."""
    tolerance: float = 1e-5
    """The largest error allowed, as a share of the largest expected magnitude."""
    outliers: float = 0.0
    """The share of elements that may miss the tolerance."""
    region: tuple[slice, ...] = ()
    """The part of each output that `expected` describes."""

    def comparable(self, outputs: Sequence[Array]) -> Sequence[Array]:
        """What every right result has in common, which is usually all of it."""
        return outputs

    def check(self, outputs: Sequence[Array], reference: str = "NumPy") -> None:
        """Raise `WrongResultError` unless the outputs match. NaN never does."""
        pairs = zip(self.comparable(outputs), self.comparable(self.expected), strict=True)
        for output, expected in pairs:
            found = output[self.region]
            allowed = self.tolerance * max(float(expected.max()), -float(expected.min()))
            # In pieces, whose temporaries stay in the cache.
            pieces = (np.array_split(each, blocks(found.size, 2**17)) for each in (found, expected))
            wrong = found.size - sum(
                np.count_nonzero(np.abs(ours - theirs) <= allowed)
                for ours, theirs in zip(*pieces, strict=True)
            )
            if wrong > self.outliers * found.size:
                error = np.abs(found.astype(np.float64) - expected).max()
                raise WrongResultError(
                    f"{wrong} of {found.size} elements differ from {reference}, by up to {error:g}"
                )


def over_vector(name: str, n: int, *arguments: Any) -> Launch:
    return Launch(name, (blocks(n, BLOCK),), (BLOCK,), arguments, (n,))


def over_cube(name: str, n: int, block: tuple[int, ...], *arguments: Any) -> Launch:
    """A thread for each point of a square or a cube of side `n`."""
    grid = tuple(blocks(n, side) for side in block)
    return Launch(name, grid, block, arguments, (n,) * len(block))


def blocks(n: int, per_block: int) -> int:
    return -(-n // per_block)


def unwritten(*shape: int, dtype: type = np.float32) -> Array:
    return np.full(shape, np.nan, dtype)


def sample(n: int, wanted: int) -> slice:
    """About `wanted` of `n` items, with the last. The step is odd, so as to meet every lane."""
    step = (n // wanted) | 1
    return np.s_[(n - 1) % step :: step]
