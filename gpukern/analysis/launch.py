"""What range analysis may know of a launch, given its signature and one example of it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import field

from gpukern.errors import Triple
from gpukern.signature import HEADER_WORDS, ArrayArgument, Signature, Word
from gpukern.structs import dataclass

_LONG_AXIS = 64
_PINNED_STEPS = (0, *range(2, 17))  # in elements: a broadcast, or the fields of a point or a cell


@dataclass(frozen=True)
class Launch:
    block: Triple | None = None
    small: bool = False
    sizes: Mapping[int, int] = field(default_factory=dict)
    """The frame words that are sizes, each with its least value."""
    example: Mapping[int, int] = field(default_factory=dict)
    """Frame words of one launch. Those that are small there may be assumed to stay small."""
    speculate: bool = False
    """Whether any other inequality that the example satisfies may be assumed too."""
    strides: Mapping[int, int] = field(default_factory=dict)
    """Constant strides, by word: of long axes that interleave or repeat, and of dense rows."""


def describe_launch(
    signature: Signature,
    frame: Sequence[int] | None,
    small: bool,
    grid_known: bool,
    speculate: bool,
    fixed: Container[int] = (),
) -> Launch:
    """`fixed` has the words of the extents that the kernel takes as constants."""
    sizes: dict[int, int] = {Word.SHARED_BYTES: 0}
    sizes.update((HEADER_WORDS + axis, 1) for axis in range(signature.forall or 0))
    strides = {}
    for leaf in signature.leaves():
        if isinstance(array := leaf.argument, ArrayArgument):
            for word in range(leaf.word + 1, leaf.word + 1 + array.ndim):
                sizes[word] = 0
                if frame and speculate and frame[word] >= _LONG_AXIS:
                    stride = frame[word + array.ndim]
                    if stride * array.unit / array.element.itemsize in _PINNED_STEPS:
                        strides[word + array.ndim] = stride
            if frame and speculate:
                strides.update(_dense_strides(leaf.word, array, frame, fixed))
    first = 0 if grid_known else HEADER_WORDS
    example = dict(enumerate(frame[first:], first)) if frame else {}
    return Launch(signature.block, small, sizes, example, speculate, strides)


def equal_strides(signature: Signature, launch: Launch) -> tuple[tuple[int, int], ...]:
    """The strides that the example's arrays share with an earlier array of the same layout.

    Each word comes with that array's word. Taking the two as one lets the arrays share offsets.
    """
    firsts: dict[object, int] = {}
    pairs = []
    for leaf in signature.leaves():
        if isinstance(array := leaf.argument, ArrayArgument):
            words = range(leaf.word + 1, leaf.word + array.words)
            first = firsts.setdefault(tuple(launch.example[word] for word in words), leaf.word)
            for axis, word in enumerate(words[array.ndim :]):
                if first != leaf.word and axis != array.unit_axis and word not in launch.strides:
                    pairs.append((word, word - leaf.word + first))
    return tuple(pairs)


def _dense_strides(
    first: int, array: ArrayArgument, frame: Sequence[int], fixed: Container[int]
) -> Iterator[tuple[int, int]]:
    """The strides that the constant extents after them explain, as 9 and 3 for (n, 3, 3)."""
    dense = array.element.itemsize // array.unit
    for word in range(first + array.ndim, first + 1, -1):
        if word not in fixed or frame[word + array.ndim] != dense:
            return
        dense *= frame[word]
        if frame[word - 1 + array.ndim] == dense:
            yield word - 1 + array.ndim, dense
