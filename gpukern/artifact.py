"""A compiled kernel as plain data: all that a device needs to load and launch it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpukern.errors import Advice, KernelError, Span
from gpukern.ir import Mailbox, Message, Site
from gpukern.signature import HEADER_WORDS, SMALL, ArrayArgument, Leaf, Signature, Word
from gpukern.types import Pointer, Scalar

if TYPE_CHECKING:
    from gpukern.ir import Function

Term = tuple[int, tuple[int, ...]]
"""A coefficient, and the frame words whose product it multiplies."""

Inequality = tuple[Term, ...]
"""Terms whose sum is at least zero."""


@dataclass(frozen=True)
class Guards:
    """What the code assumes of a launch beyond its signature. Any other launch needs other code.

    `small`: as `is_small` says. `disjoint`: as `is_disjoint` says.
    """

    small: bool = False
    disjoint: bool = False
    inequalities: tuple[Inequality, ...] = ()


@dataclass(frozen=True)
class Slot:
    """A parameter of the entry point: a word of the frame, or the dynamic shared block if `None`.

    A scalar is the low bytes of its word, and a bool is one byte.
    """

    word: int | None
    type: Scalar | Pointer


CAPTURED = "captured"
"""A property of OpenCL code: in Base64, the constant arrays that do not fit constant memory."""


@dataclass(frozen=True)
class Code:
    """What a target's code generator makes. `llvm` and `asm` are filled only on request."""

    binary: bytes
    properties: Mapping[str, int | str] = field(default_factory=dict)
    """Whatever the target's two halves need to tell each other."""
    llvm: str = ""
    asm: str = ""


@dataclass(frozen=True)
class Artifact:
    target: str
    arch: str
    name: str
    """The symbol of the entry point."""
    signature: Signature
    code: Code
    slots: tuple[Slot, ...] = ()
    guards: Guards = Guards()
    written: frozenset[int] = frozenset()
    """The first word of each array argument that the kernel may write."""
    shared_bytes: int = 0
    """Static shared memory."""
    sites: tuple[Site, ...] = ()
    prints: tuple[Message, ...] = ()
    advice: tuple[Advice, ...] = ()
    function: Function | None = None
    """The IR as the front end made it, for a target that interprets it."""
    ir: str = ""
    """The IR after the passes, as text, on request."""
    remarks: tuple[tuple[str, Span], ...] = ()
    """On request, the places that cost something, as `analysis.remarks` names them."""
    cache: bool = False
    """Whether what a driver makes of the code may be kept on disk."""

    def accepts(self, frame: Sequence[int]) -> bool:
        """Whether the guards hold for a launch of this signature."""
        guards = self.guards
        return (
            (not guards.small or is_small(self.signature, frame))
            and (not guards.disjoint or is_disjoint(self.signature, self.written, frame))
            and all(evaluate(inequality, frame) >= 0 for inequality in guards.inequalities)
        )

    @property
    def mailbox_words(self) -> int:
        return Mailbox.VALUES + max((len(site.message.types) for site in self.sites), default=0)

    def failure(self, mailbox: Sequence[int]) -> KernelError | None:
        """The exception that the words of a mailbox describe, if a thread has failed."""
        words = [int(word) for word in mailbox]
        number = words[Mailbox.SITE] % 2**32
        if not number:
            return None
        site = self.sites[number - 1]
        bx, by, bz, tx, ty, tz = words[Mailbox.BLOCK : Mailbox.VALUES]
        return site.error(site.message.decode(words[Mailbox.VALUES :]), (bx, by, bz), (tx, ty, tz))

    def output(self, log: Sequence[int]) -> str:
        """The text in a print log, which may be cut off after the words that were used."""
        lines = []
        position, end = 1, min(1 + int(log[0]), len(log))
        while position < end and log[position]:
            message = self.prints[int(log[position]) - 1]
            following = position + 1 + len(message.types)
            lines.append(message.render(message.decode(log[position + 1 : following])))
            position = following
        if position <= int(log[0]):
            lines.append(
                f"gpukern: {self.name} printed more than its log holds; the rest is lost\n"
            )
        return "".join(lines)


def evaluate(terms: Inequality, frame: Sequence[int]) -> int:
    return sum(factor * math.prod(frame[word] for word in words) for factor, words in terms)


def is_small(signature: Signature, frame: Sequence[int]) -> bool:
    """Whether none of these exceeds `SMALL`: the threads along each axis of the grid, an extent of
    a `forall` or an array, and an array's reach, the sum over its axes of `(extent - 1) *
    abs(stride)`.
    """
    sizes = [frame[Word.GRID + axis] * frame[Word.BLOCK + axis] for axis in range(3)]
    sizes += frame[HEADER_WORDS : HEADER_WORDS + (signature.forall or 0)]
    for leaf in signature.leaves():
        if isinstance(leaf.argument, ArrayArgument):
            axes = _axes(leaf, leaf.argument, frame)
            sizes += (extent for extent, _ in axes)
            sizes.append(sum((extent - 1) * abs(stride) for extent, stride in axes))
    return max(sizes) <= SMALL


def is_disjoint(signature: Signature, written: frozenset[int], frame: Sequence[int]) -> bool:
    """Whether the bytes that each written array spans are clear of those of every other array."""
    spans = {}
    for leaf in signature.leaves():
        if isinstance(array := leaf.argument, ArrayArgument):
            axes = _axes(leaf, array, frame)
            if all(extent for extent, _ in axes):
                reaches = [(extent - 1) * stride * array.unit for extent, stride in axes]
                start = frame[leaf.word] + sum(min(reach, 0) for reach in reaches)
                spans[leaf.word] = start, start + sum(map(abs, reaches)) + array.element.itemsize
    return not any(
        word != other and start < other_end and other_start < end
        for word, (start, end) in spans.items()
        if word in written
        for other, (other_start, other_end) in spans.items()
    )


def _axes(leaf: Leaf, array: ArrayArgument, frame: Sequence[int]) -> list[tuple[int, int]]:
    first = leaf.word + 1
    return [(frame[first + axis], frame[first + array.ndim + axis]) for axis in range(array.ndim)]
