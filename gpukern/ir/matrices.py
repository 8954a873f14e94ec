"""A GPU's matrix instruction: its shape, its types, and which lane holds which element."""

from __future__ import annotations

from gpukern.structs import dataclass
from gpukern.types import Scalar

Basis = tuple[int, int]
"""The row and the column that one bit of a number adds to a position."""


@dataclass(frozen=True)
class Fragment:
    """How a wave holds a matrix: a basis for each bit of the lane and of the element within it.

    The lowest bit comes first. Lanes that differ only in a bit with a basis of zeros hold copies.
    """

    lanes: tuple[Basis, ...]
    elements: tuple[Basis, ...]

    @property
    def size(self) -> int:
        """The elements in each lane."""
        return 1 << len(self.elements)

    def position(self, lane: int, element: int) -> Basis:
        bits = lane | element << len(self.lanes)
        added = [each for n, each in enumerate(self.lanes + self.elements) if bits >> n & 1]
        return sum(row for row, _ in added), sum(column for _, column in added)

    def transposed(self) -> Fragment:
        return Fragment(*(tuple((y, x) for x, y in each) for each in (self.lanes, self.elements)))


@dataclass(frozen=True)
class MatrixUnit:
    """An instruction for `c + a @ b`, where `shape` is (m, n, k), `a` is m by k and `b` is k by n.

    It takes the elements of `a` and `b` packed into uint32 words, the first in the lowest bits.
    """

    name: str
    """That of LLVM's intrinsic, less the vendor's prefix."""
    shape: tuple[int, int, int]
    factor: Scalar
    total: Scalar
    a: Fragment
    b: Fragment
    c: Fragment
    is_exact: bool = True
    """Whether it reads every bit of the factors."""

    @property
    def lanes(self) -> int:
        return 1 << len(self.c.lanes)

    def words(self, fragment: Fragment) -> int:
        """The words in which a lane holds its part of `a` or `b`."""
        return fragment.size * self.factor.itemsize // 4

    def __str__(self) -> str:
        return self.name


def rows(first: int, stop: int) -> tuple[Basis, ...]:
    """The bases of bits that count rows: each power of two from `first` to below `stop`."""
    return tuple((first << n, 0) for n in range((stop // first).bit_length() - 1))


def columns(first: int, stop: int) -> tuple[Basis, ...]:
    return tuple((0, step) for step, _ in rows(first, stop))
