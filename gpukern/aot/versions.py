"""Compiles the versions of an overload, from the fastest to one that takes any launch.

| version | arrays | block | guards |
|---|---|---|---|
| wide | as the next, and aligned for a GPU's wide accesses, if it has any | the same | the same |
| speculative | aligned, unit last stride | the export's; each of a `forall`'s | all that help |
| plain | the same, and may overlap | the export's; one for a `forall` | small sizes |
| general | aligned | any | none |
| narrow | aligned | 32 threads, for a `forall` on a driver that allows no more | none |
| unaligned | any | any | none |

All assume the extents and the block that the kernel needs as constants. The first two also assume
the examples' extents wherever that spares them a loop.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpukern.aot.architectures import BuildArch
from gpukern.aot.exports import Overload
from gpukern.aot.translations import ORDINARY_WIDTH, Shapes, dense_frame, extent_words
from gpukern.artifact import Artifact, is_small
from gpukern.core.subset import LARGEST
from gpukern.core.versions import Bound, Requirements
from gpukern.errors import CompileError, Triple
from gpukern.jit.geometry import Tiling, choose_tiling
from gpukern.pipeline import compile_kernel
from gpukern.signature import (
    HEADER_WORDS,
    Argument,
    ArrayArgument,
    ObjectArgument,
    Signature,
    SizeGuard,
    TupleArgument,
    Word,
)

_NARROW_THREADS = 32


@dataclass(frozen=True)
class BuiltVersion:
    artifact: Artifact
    architecture: BuildArch
    is_aligned: bool
    widths: tuple[int, int] = (0, LARGEST)
    """The least and the greatest last extent of a `forall` that it is for."""

    def requirements(self) -> Requirements:
        """The artifact's guards, and what the JIT would have told from a launch's signature."""
        signature, guards = self.artifact.signature, self.artifact.requirements
        bounds = []
        if signature.forall:
            bounds.append(Bound(HEADER_WORDS + signature.forall - 1, *self.widths))
        elif signature.block:
            bounds += (Bound(word, n, n) for word, n in enumerate(signature.block, Word.BLOCK))
        for leaf in signature.leaves():
            if isinstance(array := leaf.argument, ArrayArgument) and array.unit_axis is not None:
                stride = array.element.itemsize // array.unit
                bounds.append(Bound(leaf.word + 1 + array.ndim + array.unit_axis, stride, stride))
        bounds += guards.bounds
        # No better version can be compiled later, so this one takes better alignment too.
        multiples = tuple(each for each in guards.multiples if each.holds)
        return guards._replace(
            bounds=tuple(bounds), multiples=multiples, architecture=self.architecture.number
        )


class VersionCompiler:
    """Gives each version a symbol of its own, since all are linked together."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def versions(
        self, overload: Overload, architectures: Sequence[BuildArch]
    ) -> list[BuiltVersion]:
        """Those over a grid and over a shape, for the architectures of one target, best first."""
        rank = overload.signature.forall
        ranks = [None] if rank is None else [rank] if rank > 3 else [None, rank]
        versions: list[BuiltVersion] = []
        for architecture, forall in itertools.product(architectures, ranks):
            # Unaligned arrays are rare, so the oldest architecture's code serves the newer too.
            takes_unaligned = architecture.target == "spir" or architecture is architectures[-1]
            try:
                versions += [*self._compile_each(overload, architecture, forall, takes_unaligned)]
            except CompileError:
                if architecture.has_float64:
                    raise
        return versions

    def _compile_each(
        self, overload: Overload, architecture: BuildArch, rank: int | None, unaligned: bool
    ) -> Iterator[BuiltVersion]:
        """The rows of the table above, over a shape of some `rank` or else over a grid."""

        def version(
            block: Triple | None,
            *,
            unit: bool,
            speculate: bool = False,
            aligned: bool = True,
            wide: bool = False,
        ) -> BuiltVersion:
            arguments = tuple(_laid_out(x, unit, aligned) for x in overload.signature.arguments)
            signature = Signature(overload.signature.names, arguments, block, rank)
            translated = overload.fastest if speculate else overload.general
            function = translated.translation.function
            if not architecture.has_float64:
                function = translated.function_without_float64
            sizes = tuple(x._replace(word=x.word + (rank or 0)) for x in translated.sizes)
            artifact = compile_kernel(
                dataclasses.replace(function, name=f"v{next(self._numbers)}_{function.name}"),
                signature,
                architecture.target,
                architecture.name,
                _example_frame(signature, overload.shapes, sizes, speculate) if unit else None,
                sizes=sizes,
                speculate=speculate,
                align=wide,
            )
            return BuiltVersion(artifact, architecture, aligned)

        def speculative(block: Triple | None) -> Iterator[BuiltVersion]:
            yield (fastest := version(block, unit=True, speculate=True, wide=True))
            if fastest.requirements().multiples or fastest.artifact.guards.equal_strides:
                yield version(block, unit=True, speculate=True)

        block = overload.signature.block
        if rank is None:
            yield from speculative(block)
        else:
            is_host = architecture.target == "cpu"
            block = choose_tiling((ORDINARY_WIDTH,) * rank, is_host).block
            for tiling in _tilings(rank, is_host):
                for fastest in speculative(tiling.block):
                    yield dataclasses.replace(fastest, widths=(tiling.least, tiling.most))
        yield version(block, unit=True)
        try:
            general = version(block if rank else overload.needed_block, unit=False)
        except CompileError:  # Its passes may need to know its block.
            general = version(block, unit=False)
        yield general
        if rank and architecture.target == "spir":
            narrow = choose_tiling((ORDINARY_WIDTH,) * rank, False, _NARROW_THREADS)
            yield (general := version(narrow.block, unit=False))
        if unaligned and any(array.element.alignment > 1 for array in _arrays(overload.signature)):
            with contextlib.suppress(CompileError):  # Atomics need alignment.
                yield version(general.artifact.signature.block, unit=False, aligned=False)


def _tilings(rank: int, is_host: bool) -> Iterator[Tiling]:
    """Each block that a `forall` of a rank may get, with the widths that get it."""
    width = LARGEST
    while width >= 0:
        tiling = choose_tiling((width,) * rank, is_host)
        yield tiling
        width = tiling.least - 1


def _arrays(signature: Signature) -> list[ArrayArgument]:
    return [x.argument for x in signature.leaves() if isinstance(x.argument, ArrayArgument)]


def _laid_out(argument: Argument, unit: bool, aligned: bool) -> Argument:
    """An argument whose arrays have, or lack, a unit last stride and alignment."""
    match argument:
        case ArrayArgument(element, ndim):
            axis = ndim - 1 if unit and ndim else None
            is_aligned = aligned or element.alignment == 1
            return dataclasses.replace(argument, aligned=is_aligned, unit_axis=axis)
        case TupleArgument(items) | ObjectArgument(items):
            items = tuple(_laid_out(item, unit, aligned) for item in items)
            return dataclasses.replace(argument, items=items)
    return argument


def _example_frame(
    signature: Signature, shapes: Shapes, sizes: Sequence[SizeGuard], apart: bool
) -> list[int]:
    """A launch of one block, on the examples' shapes if those look like real ones.

    The less a launch asks of its arrays, the more checks it lets the compiler turn into guards.
    """
    frame = dense_frame(signature, shapes, apart)
    kept, words = {guard.word for guard in sizes}, iter(extent_words(signature))
    free = (frame[word] for word in extent_words(signature) if word not in kept)
    if min(free, default=2) > 1 and is_small(signature, frame):
        return frame
    rank = max(map(len, shapes), default=0)
    side = ORDINARY_WIDTH if rank <= 2 else max(int(2 ** (24 / rank)), 1)
    shapes = [tuple(n if next(words) in kept else side for n in shape) for shape in shapes]
    return dense_frame(signature, shapes, apart)
