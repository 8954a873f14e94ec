"""A compiled kernel as plain data: all that a device needs to load and launch it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from gpukern.core import versions
from gpukern.core.parameters import POINTER, SHARED_BLOCK, KernelParameter
from gpukern.core.subset import LARGEST, pointer
from gpukern.core.versions import IS_DISJOINT, IS_SMALL, ArrayLayout, Bound, Multiple, Requirements
from gpukern.errors import Advice, KernelError, Span
from gpukern.ir import Mailbox, Message, Site
from gpukern.signature import ArrayArgument, ScalarArgument, Signature, SizeGuard, Word
from gpukern.structs import dataclass
from gpukern.types import UINT64, Pointer, Scalar

if TYPE_CHECKING:
    from gpukern.ir import Function

Term = tuple[int, tuple[int, ...]]
"""A coefficient, and the frame words whose product it multiplies."""

Inequality = tuple[Term, ...]
"""Terms whose sum is at least zero."""


@dataclass(frozen=True)
class Guards:
    """What the code assumes of a launch beyond its signature. Any other launch needs other code.

    `small` and `disjoint` are the `IS_SMALL` and `IS_DISJOINT` of `core.versions`.
    """

    small: bool = False
    disjoint: bool = False
    inequalities: tuple[Inequality, ...] = ()
    sizes: tuple[SizeGuard, ...] = ()
    """Those of the translation: no more general version can do without them."""
    multiples: tuple[Multiple, ...] = ()
    """The addresses and strides on which wide accesses rest. Those that kept an access narrow must
    not hold, so that a launch that is better aligned gets faster code."""
    equal_strides: tuple[tuple[int, int], ...] = ()
    """Pairs of words."""
    unused_axes: tuple[int, ...] = ()
    """The words of extents under 2. These last three are the guards on *layout*."""

    def allow_sizes(self, frame: Sequence[int]) -> bool:
        return all(least <= frame[word] <= most for word, least, most in self.sizes)


@dataclass(frozen=True)
class Slot:
    """A parameter of the entry point: a word of the frame, or the dynamic shared block if `None`.

    A scalar is the low bytes of its word, and a bool is one byte.
    """

    word: int | None
    type: Scalar | Pointer

    @property
    def parameter(self) -> KernelParameter:
        if self.word is None:
            return KernelParameter(Word.SHARED_BYTES, SHARED_BLOCK)
        size = self.type.itemsize if isinstance(self.type, Scalar) else POINTER
        return KernelParameter(self.word, size)


CAPTURED = "captured"
"""A property of OpenCL code: in Base64, the constant arrays that do not fit constant memory."""

RESERVED_SHARED = "reserved_shared"
"""A property of PTX: the bytes of its static shared memory that a launch must give as dynamic."""


@dataclass(frozen=True)
class Code:
    """What a target's code generator makes. `llvm` and `asm` are filled only on request."""

    binary: bytes
    properties: Mapping[str, int | str] = field(default_factory=dict)
    """Whatever the target's two halves need to tell each other."""
    llvm: str = ""
    asm: str | Callable[[], str] = ""
    """A function, where the text takes long to make. `assembly` gives it in either case."""

    @functools.cached_property
    def assembly(self) -> str:
        return self.asm if isinstance(self.asm, str) else self.asm()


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
    elements: int = 1
    """How many elements of a `forall` each thread takes."""

    def accepts(self, frame: Sequence[int], any_layout: bool = False) -> bool:
        """Whether the guards hold for a launch of this signature, given as for `own_frame`."""
        requirements = self.requirements
        if any_layout:
            own = requirements.inequalities[: len(self.guards.inequalities)]
            requirements = requirements._replace(inequalities=own, multiples=())
        return versions.passes_guards(requirements, pointer(self.own_frame(frame)))

    def own_frame(self, frame: Sequence[int]) -> list[int]:
        """A frame that has a thread for each element, with the grid that this code needs."""
        words = list(frame)
        if self.elements > 1:
            rank, width, height = self.signature.forall or 0, *frame[Word.BLOCK : Word.BLOCK + 2]
            versions.cover(words, rank, width, height, self.elements, frame[Word.GRID])
        return words

    @functools.cached_property
    def requirements(self) -> Requirements:
        """The guards, in the form in which the core tests them."""
        guards = self.guards
        used = {word for terms in guards.inequalities for _, words in terms for word in words}
        # To native code every word is signed, so a uint64 in an inequality must be under 2**63.
        bounds = tuple(
            Bound(leaf.word, 0, LARGEST)
            for leaf in self.signature.leaves()
            if leaf.word in used and leaf.argument == ScalarArgument(UINT64)
        )
        pairs = (each for pair in guards.equal_strides for each in (pair, pair[::-1]))
        inequalities = *guards.inequalities, *(((1, (a,)), (-1, (b,))) for a, b in pairs)
        inequalities += tuple(((1, ()), (-1, (word,))) for word in guards.unused_axes)
        return _layout(self.signature, self.written)._replace(
            bounds=(*(Bound(*each) for each in guards.sizes), *bounds),
            inequalities=tuple(tuple(map(versions.Product._make, x)) for x in inequalities),
            needs=(IS_SMALL if guards.small else 0) | (IS_DISJOINT if guards.disjoint else 0),
            multiples=guards.multiples,
            elements=self.elements,
        )

    @property
    def parameters(self) -> tuple[KernelParameter, ...]:
        """The slots, as a driver's launch reads them."""
        return tuple(slot.parameter for slot in self.slots)

    @property
    def can_fail(self) -> bool:
        return any(slot.word == Word.MAILBOX for slot in self.slots)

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


def is_small(signature: Signature, frame: Sequence[int], elements: int = 1) -> bool:
    """Whether 32 bits hold every index of a launch, whose threads take so many elements each."""
    layout = _layout(signature, frozenset())._replace(elements=elements)
    return bool(versions.size_and_overlap(layout, pointer(frame)) & IS_SMALL)


def is_disjoint(signature: Signature, written: frozenset[int], frame: Sequence[int]) -> bool:
    """Whether each written array of a launch is clear of every other array."""
    return bool(
        versions.size_and_overlap(_layout(signature, written), pointer(frame)) & IS_DISJOINT
    )


def _layout(signature: Signature, written: frozenset[int]) -> Requirements:
    """Where a frame has its arrays and the shape of a `forall`, with nothing required of them."""
    arrays = tuple(
        ArrayLayout(leaf.word, array.ndim, array.element.itemsize, array.unit, leaf.word in written)
        for leaf in signature.leaves()
        if isinstance(array := leaf.argument, ArrayArgument)
    )
    width, height, _ = signature.block or (0, 0, 0)
    rank = signature.forall or 0
    return Requirements(arrays=arrays, forall_rank=rank, tile_width=width, tile_height=height)
