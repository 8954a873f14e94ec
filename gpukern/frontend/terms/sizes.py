"""Sizes that a launch gives at run time, but that a kernel may be compiled for.

The extents of arguments and of the block are run-time values, as are the integers computed from
them. Each remembers its value in the launch at hand. A rule that needs a constant takes that value,
and the words of the frame behind it become guards of the version.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpukern import ir
from gpukern.errors import UnknownSizeError
from gpukern.frontend import limits
from gpukern.ir.fold import fold
from gpukern.signature import ArrayArgument, Signature, SizeGuard
from gpukern.structs import dataclass
from gpukern.types import INT64, Scalar, Type

LOOP_HINT = (
    "Only elementwise operations, reductions and products take views of any length, and "
    "out[i] = 0 fills one. Otherwise write the loop: for k in range(a.shape[1]): a[i, k] ..."
)


class LaunchSizes:
    """The sizes of one launch, and what a translation has assumed of them."""

    def __init__(
        self,
        signature: Signature,
        frame: Sequence[int] | None = None,
        is_eager: bool = True,
        constants: frozenset[int] = frozenset(),
    ) -> None:
        """Without a `frame`, only the signature's own sizes are known.

        The words among `constants` are plain constants from the start, and so can decide an `if`.
        """
        self.is_eager = is_eager
        """Whether to take an extent as a constant even where a loop would do."""
        self.fixed = set(constants)
        """The words that must keep their values."""
        self.long: set[int] = set()
        """Those that must stay too large to be constants."""
        self.names: dict[int, str] = {}
        self.values: dict[int, int] = {}
        self.block, self._constants = signature.block, constants
        self._certain = dict(signature.fixed)
        self._shapes: list[range] = []
        for leaf in signature.leaves():
            if isinstance(leaf.argument, ArrayArgument):
                words = range(leaf.word + 1, leaf.word + 1 + leaf.argument.ndim)
                self._shapes.append(words)
                for axis, word in enumerate(words):
                    self.names[word] = f"{leaf.name}.shape[{axis}]"
                    if word in self._certain or frame:
                        self.values[word] = int(frame[word]) if frame else self._certain[word]

    def next_shape(self) -> tuple[Extent, ...]:
        """That of the next array among the signature's leaves."""
        return tuple(map(self._extent, self._shapes.pop(0)))

    def block_size(self, axis: int) -> Size | None:
        return Size(self.block[axis]) if self.block else None

    def short_words(self) -> frozenset[int]:
        return frozenset(word for word, n in self.values.items() if n <= limits.CONSTANT_EXTENT)

    def guards(self) -> tuple[SizeGuard, ...]:
        exact = (SizeGuard(word, self.values[word], self.values[word]) for word in self.fixed)
        long = (SizeGuard(word, limits.CONSTANT_EXTENT + 1, INT64.limits[1]) for word in self.long)
        return tuple(sorted(each for each in (*exact, *long) if each.word not in self._certain))

    def _extent(self, word: int) -> Extent:
        if word not in self.values or word in self._constants:
            return self.values.get(word)
        return Size(self.values[word], frozenset({word}), self, is_extent=True)


@dataclass(frozen=True)
class Size:
    """An integer that equals `value` wherever the `words` of the frame are as in `launch`."""

    value: int
    words: frozenset[int] = frozenset()
    launch: LaunchSizes | None = None
    is_checked: bool = False
    """Whether each thread must test it too: the end of an array may cut a slice short."""
    is_extent: bool = False
    """Whether it is simply its one word."""

    @property
    def is_short(self) -> bool:
        """Whether `fix` would give the value."""
        return not self.launch or self.words <= self.launch.short_words()

    def fix(self) -> int | None:
        """The value, which the version then assumes; or `None` if an extent is too large."""
        if self.launch:
            if long := self.words - self.launch.short_words():
                self.launch.long |= long
                return None
            self.launch.fixed |= self.words
        return self.value

    def refusal(self, what: str, hint: str) -> UnknownSizeError:
        """The error where `fix` gives `None`."""
        assert self.launch
        word = min(self.words - self.launch.short_words())
        return UnknownSizeError(
            f"{what} must be known at compile time, but {self.launch.names[word]} is "
            f"{self.launch.values[word]}: only an extent of up to {limits.CONSTANT_EXTENT} can be "
            "a constant",
            hint=hint,
        )


Extent = int | Size | None
"""The length of an axis as the compiler knows it."""


class Axis(NamedTuple):
    """The length of an axis, at compile time and at run time."""

    length: Extent
    value: ir.Value

    @property
    def may_be_one(self) -> bool:
        """Whether only a test at run time can tell if the axis is broadcast."""
        size = self.length
        if isinstance(size, Size) and size.is_extent and size.launch:
            return not size.words <= size.launch.long
        return not isinstance(size, int)


def constant_axis(length: int) -> Axis:
    return Axis(length, ir.Constant(INT64, length))


class SizedValue(ir.Value):
    """An IR value that follows from the sizes of the launch alone."""

    __slots__ = ("size",)

    def __init__(self, type: Type, size: Size, name: str = "") -> None:
        super().__init__(type, name)
        self.size = size


def value_of(size: Extent, type: Type = INT64) -> ir.Value:
    """A new IR value, which remembers the size that it has."""
    return SizedValue(type, size) if isinstance(size, Size) else ir.Value(type)


def extent_of(value: ir.Value) -> Extent:
    """What is known of an integer, without assuming anything."""
    if isinstance(value, ir.Constant):
        return int(value.value)
    return value.size if isinstance(value, SizedValue) else None


def example_of(extent: Extent) -> int | None:
    return extent.value if isinstance(extent, Size) else extent


def size_from(value: int, sources: Sequence[Extent], is_checked: bool = False) -> Size:
    """A size that holds where all its sources do."""
    sizes = [each for each in sources if isinstance(each, Size)]
    return Size(
        value,
        frozenset().union(*(size.words for size in sizes)),
        next((size.launch for size in sizes if size.launch), None),
        is_checked or any(size.is_checked for size in sizes),
    )


def derive(name: str, operands: Sequence[ir.Value], type: Type) -> Size | None:
    """The size that an op computes, if its operands are all sizes or constants."""
    if not all(isinstance(each, SizedValue | ir.Constant) for each in operands):
        return None
    if not operands or not isinstance(type, Scalar) or type.is_float:
        return None
    examples = tuple(
        ir.Constant(each.scalar, each.size.value) if isinstance(each, SizedValue) else each
        for each in operands
    )
    result = fold(name, examples, type)
    if not isinstance(result, ir.Constant):
        return None
    return size_from(result.value, [x.size for x in operands if isinstance(x, SizedValue)])


def join_extents(left: Extent, right: Extent) -> Extent:
    """The extent of an axis that may have either."""
    if left == right:
        return left
    value = example_of(left)
    return None if value is None or value != example_of(right) else size_from(value, (left, right))
