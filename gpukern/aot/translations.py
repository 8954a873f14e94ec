"""Translates an export twice: for its examples' sizes, and for as many others as it can take."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gpukern.analysis.alignment import WIDEST_ACCESS
from gpukern.errors import CompileError, Triple, UnknownSizeError
from gpukern.frontend import Translation, translate
from gpukern.ir import Function
from gpukern.jit.geometry import Geometry
from gpukern.signature import ArrayArgument, Options, Signature, SizeGuard
from gpukern.types import FLOAT32

Shapes = Sequence[tuple[int, ...]]

ORDINARY_WIDTH = 1024
_ONE = (1, 1, 1)


@dataclass(frozen=True)
class Recipe:
    """The arguments of one translation."""

    source: Callable[..., Any]
    signature: Signature
    options: Options
    frame: tuple[int, ...]
    is_eager: bool = True

    def translate(self) -> Translation:
        return translate(self.source, self.signature, self.options, self.frame, self.is_eager)

    def with_block(self, block: Triple | None) -> Recipe:
        return dataclasses.replace(self, signature=dataclasses.replace(self.signature, block=block))


@dataclass(frozen=True)
class Translated:
    recipe: Recipe
    translation: Translation
    function_without_float64: Function
    """For devices on which Python's floats are float32."""

    @property
    def sizes(self) -> tuple[SizeGuard, ...]:
        """What it assumes of a launch over a grid."""
        return self.translation.sizes


def translate_export(
    source: Callable[..., Any], signature: Signature, options: Options, shapes: Shapes
) -> tuple[Translated, Translated]:
    """The fastest translation and the most general. The second has a block only if it needs one."""
    frame = tuple(dense_frame(signature, shapes, apart=True))
    own = Recipe(source, signature, options, frame)
    try:
        eager = own.translate()
    except UnknownSizeError as error:
        if signature.block is None and _compiles_with_block(own):
            error.hint = "It follows from gk.blockDim, so give the export a block=."
        raise
    general = _with_float32(*_least_assuming(own, eager))
    # Examples such as np.empty((0, 0)) give only types, so no call would have their extents.
    is_placeholder = any(guard.most < 2 for guard in {*eager.sizes} - {*general.sizes})
    if is_placeholder or general.recipe == own:
        return general, general
    return _with_float32(own, eager), general


def _compiles_with_block(recipe: Recipe) -> bool:
    try:
        recipe.with_block((32, 1, 1)).translate()
    except CompileError:
        return False
    return True


def _least_assuming(own: Recipe, eager: Translation) -> tuple[Recipe, Translation]:
    """Gives up the block and then each extent in turn, wherever the kernel still compiles.

    A translation cannot fix an extent that its frame shows to be long, so it finds any other way.
    """
    best, found = own, eager

    def attempt(*recipes: Recipe) -> None:
        nonlocal best, found
        for recipe in recipes:
            with contextlib.suppress(CompileError):
                translation = recipe.translate()
                if {*translation.sizes} <= {*found.sizes}:
                    best, found = recipe, translation
                    return

    if own.signature.block:
        any_block = own.with_block(None)
        attempt(_with_loops(any_block, found.sizes), any_block)
    if found.sizes and best is own:
        attempt(_with_loops(best, found.sizes))
    for guard in found.sizes:
        if guard in found.sizes:
            attempt(_with_loops(best, {*found.sizes} - {guard}))
    return best, found


def _with_loops(recipe: Recipe, kept: Collection[SizeGuard]) -> Recipe:
    """A recipe that takes no extents as constants but those `kept`, and only if it must."""
    long = extent_words(recipe.signature).keys() - {guard.word for guard in kept}
    frame = (ORDINARY_WIDTH if word in long else n for word, n in enumerate(recipe.frame))
    return dataclasses.replace(recipe, frame=tuple(frame), is_eager=False)


def _with_float32(recipe: Recipe, translation: Translation) -> Translated:
    function = translation.function
    if recipe.options.default_float is None:
        options = dataclasses.replace(recipe.options, default_float=FLOAT32)
        with contextlib.suppress(CompileError):
            narrow = dataclasses.replace(recipe, options=options).translate()
            function = narrow.function if narrow.sizes == translation.sizes else function
    return Translated(recipe, translation, function)


def extent_words(signature: Signature) -> dict[int, tuple[str, int]]:
    """The array and the axis of each word of the frame that is an extent."""
    return {
        leaf.word + 1 + axis: (leaf.name, axis)
        for leaf in signature.leaves()
        if isinstance(leaf.argument, ArrayArgument)
        for axis in range(leaf.argument.ndim)
    }


def dense_frame(signature: Signature, shapes: Shapes, apart: bool) -> list[int]:
    """A launch of one block on dense arrays, which all overlap unless `apart`."""
    geometry = Geometry(_ONE, signature.block or _ONE, 0, (1,) * (signature.forall or 0))
    frame, address, remaining = geometry.header(), 0, iter(shapes)
    for leaf in signature.leaves():
        if isinstance(array := leaf.argument, ArrayArgument):
            shape, step = next(remaining), array.element.itemsize // array.unit
            strides = (step * math.prod(shape[axis + 1 :]) for axis in range(array.ndim))
            frame += address, *shape, *strides
            if apart:
                address += array.element.itemsize * math.prod(shape)
                address += -address % WIDEST_ACCESS
        else:
            frame += [1] * leaf.argument.words
    return frame
