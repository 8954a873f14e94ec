"""Kernels that take their arguments as JAX has them: in memory, in batches, and immutable."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpukern.gradients.calls import remember
from gpukern.jit.bodies import Body
from gpukern.jit.versions import Versions
from gpukern.signature import (
    HEADER_WORDS,
    ArrayArgument,
    Leaf,
    Options,
    ScalarArgument,
    Signature,
)
from gpukern.structs import dataclass

if TYPE_CHECKING:
    from gpukern.frontend import Translation
    from gpukern.ir import Function

_Argument = ScalarArgument | ArrayArgument


class AdaptedBody(abc.ABC):
    """Another kernel, whose tuples and objects may hold leaves of other types."""

    inner: Body

    @property
    @abc.abstractmethod
    def settings(self) -> str:
        """All that decides the IR, apart from the class and the inner kernel."""

    def inner_leaf(self, number: int, leaf: Leaf) -> tuple[_Argument, Sequence[int]]:
        """What the inner kernel takes for a leaf, and where its words are in the frame."""
        return leaf.argument, _words_of(leaf)

    def inner_rank(self, forall: int | None) -> int | None:
        return forall

    @abc.abstractmethod
    def adapt(self, function: Function, inner: Signature, outer: Signature) -> Function: ...

    @property
    def key(self) -> object:
        return type(self).__name__, self.inner.key, self.settings

    def versions(self, own: Versions) -> Versions:
        """`own` is for the inner kernel."""
        if (found := own.derived.get(key := (type(self), self.settings))) is None:
            remember(
                own.derived, key, found := Versions(own.function, self, own.options, own.cache)
            )
        return found

    def translate(
        self, signature: Signature, options: Options, frame: Sequence[int] | None
    ) -> Translation:
        from gpukern.frontend.translation import translating

        rank, end = self.inner_rank(signature.forall), HEADER_WORDS + (signature.forall or 0)
        leaves = [self.inner_leaf(number, leaf) for number, leaf in enumerate(signature.leaves())]
        inner = dataclasses.replace(signature.with_leaves(x for x, _ in leaves), forall=rank)
        words = [*range(HEADER_WORDS), *range(end - (rank or 0), end)]
        words += (word for _, own in leaves for word in own)
        translation = self.inner.translate(inner, options, frame and [frame[x] for x in words])
        with translating(translation.function.span, "kernel"):
            function = self.adapt(translation.function, inner, signature)
        sizes = tuple(each._replace(word=words[each.word]) for each in translation.sizes)
        return dataclasses.replace(translation, function=function, sizes=sizes)


@dataclass(frozen=True)
class LoadingBody(AdaptedBody):
    """Takes some numbers as 0-d arrays. So no guard depends on them, and the host never reads
    them, which on a GPU would mean waiting for it.
    """

    inner: Body
    numbers: dict[int, ScalarArgument]

    @property
    def settings(self) -> str:
        return repr(sorted(self.numbers.items()))

    def inner_leaf(self, number: int, leaf: Leaf) -> tuple[_Argument, Sequence[int]]:
        if argument := self.numbers.get(number):
            return argument, [leaf.word] * argument.words
        return super().inner_leaf(number, leaf)

    def adapt(self, function: Function, inner: Signature, outer: Signature) -> Function:
        from gpukern.jax.rewrites import load_numbers
        from gpukern.passes.runner import run_pass

        return run_pass(load_numbers, function, inner, outer)


@dataclass(frozen=True)
class BatchedBody(AdaptedBody):
    """Does a launch for each index of a new first axis, which some of the arrays have.

    A `forall` gets that axis too. A grid repeats its `blocks` along an `axis`.
    """

    inner: Body
    arrays: frozenset[int]
    axis: int = 0
    blocks: int = 1

    @functools.cached_property
    def settings(self) -> str:
        return repr((sorted(self.arrays), self.axis, self.blocks))

    def inner_leaf(self, number: int, leaf: Leaf) -> tuple[_Argument, Sequence[int]]:
        array, words = leaf.argument, _words_of(leaf)
        if number not in self.arrays:
            return array, words
        assert isinstance(array, ArrayArgument)
        del words[1 + array.ndim], words[1]
        return dataclasses.replace(array, ndim=array.ndim - 1, unit_axis=None), words

    def inner_rank(self, forall: int | None) -> int | None:
        return forall and forall - 1

    def adapt(self, function: Function, inner: Signature, outer: Signature) -> Function:
        from gpukern.jax.rewrites import add_batch_axis
        from gpukern.passes.runner import run_pass

        return run_pass(add_batch_axis, function, inner, self.arrays, self.axis, self.blocks)


@dataclass(frozen=True)
class DiscardingBody(AdaptedBody):
    """A reverse kernel, some of whose arrays are of no use afterwards.

    If it then never clears a cotangent that it has read, XLA need not give it a copy.
    """

    inner: Body
    discarded: frozenset[int]

    @property
    def settings(self) -> str:
        return repr(sorted(self.discarded))

    def adapt(self, function: Function, inner: Signature, outer: Signature) -> Function:
        from gpukern.jax.rewrites import drop_last_stores
        from gpukern.passes.runner import run_pass

        return run_pass(drop_last_stores, function, self.discarded)


def _words_of(leaf: Leaf) -> list[int]:
    return list(range(leaf.word, leaf.word + leaf.argument.words))
