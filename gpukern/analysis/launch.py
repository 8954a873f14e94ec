"""What range analysis may know of a launch, given its signature and one example of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpukern.errors import Triple
from gpukern.signature import HEADER_WORDS, ArrayArgument, Signature, Word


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


def describe_launch(
    signature: Signature,
    frame: Sequence[int] | None,
    small: bool,
    grid_known: bool,
    speculate: bool,
) -> Launch:
    sizes: dict[int, int] = {Word.SHARED_BYTES: 0}
    sizes.update((HEADER_WORDS + axis, 1) for axis in range(signature.forall or 0))
    for leaf in signature.leaves():
        if isinstance(leaf.argument, ArrayArgument):
            sizes.update((leaf.word + 1 + axis, 0) for axis in range(leaf.argument.ndim))
    first = 0 if grid_known else HEADER_WORDS
    example = dict(enumerate(frame[first:], first)) if frame else {}
    return Launch(signature.block, small, sizes, example, speculate)
