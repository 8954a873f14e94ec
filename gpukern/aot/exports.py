"""One signature of an exported function: a kernel, translated for the types of its examples."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpukern import targets
from gpukern.aot.subclasses import understood_classes
from gpukern.aot.translations import Translated, extent_words, translate_export
from gpukern.errors import CompileError, Triple
from gpukern.ir import Function, walk_ops
from gpukern.jit.arguments import BoundCall
from gpukern.jit.geometry import read_portable_block
from gpukern.jit.kernel import Kernel
from gpukern.jit.objects import Selection
from gpukern.passes.inline import inline
from gpukern.passes.positions import check_forall
from gpukern.pipeline import compile_kernel
from gpukern.signature import (
    Argument,
    ArrayArgument,
    ConstArgument,
    ObjectArgument,
    Options,
    ScalarArgument,
    Signature,
    TupleArgument,
    UnreadAttributes,
)
from gpukern.types import Record

OPTIONS = ("grid", "block", "forall", "shared_bytes", "target")
"""The keywords that describe a launch, in the order in which `module.h` numbers them."""


@dataclass(frozen=True)
class ExportParameter:
    name: str
    argument: Argument
    default: str | None
    """As Python source."""
    is_keyword_only: bool


@dataclass(frozen=True)
class Overload:
    """`signature` has the block, if there is one, and the rank if the kernel can be a `forall`."""

    name: str
    doc: str
    parameters: tuple[ExportParameter, ...]
    """Those that a caller gives: all but the constants that cannot be written down."""
    signature: Signature
    options: Options
    fastest: Translated
    general: Translated
    """What this assumes, every call must meet."""
    forall_refusal: str
    written: frozenset[str]
    """The names of the leaves that the kernel may write."""
    shapes: tuple[tuple[int, ...], ...]
    """Those of the example arrays, which suggest what the fastest version may assume."""
    understood: str
    """The names of the classes and modules whose special methods make no difference to it."""

    @property
    def needed_block(self) -> Triple | None:
        """The export's block, if the kernel takes `gk.blockDim` as a constant."""
        return self.general.recipe.signature.block

    @functools.cached_property
    def needed_extents(self) -> dict[tuple[str, int], tuple[int, int]]:
        """By the name of an array and an axis, the least and the greatest length that it takes."""
        places = extent_words(self.general.recipe.signature)
        return {places[word]: (least, most) for word, least, most in self.general.sizes}

    def hides(self, later: Overload) -> bool:
        """Whether it takes every call that another overload would."""
        return (
            self.key() == later.key()
            and {*self.general.sizes} <= {*later.general.sizes}
            and self.needed_block in (None, later.needed_block)
        )

    def key(self, *, numbers: bool = True) -> tuple[object, ...]:
        """The types of its arguments. Without `numbers`, those of numbers are left out."""
        return tuple(_key(each.argument, numbers) for each in self.parameters)


def describe(name: str, kernel: Kernel, examples: Sequence[object], block: object) -> Overload:
    """Translates a kernel for some example arguments, and a default block."""
    # The kernel's own selection would make a call give attributes that only other launches read.
    selection = Selection(kernel._versions.function, cache=False)
    while True:
        try:
            return _describe(name, kernel, kernel._parameters.call(examples, {}, selection), block)
        except UnreadAttributes as unread:
            selection.add(unread)


def _describe(name: str, kernel: Kernel, call: BoundCall, block: object) -> Overload:
    source, options = kernel.__wrapped__, kernel._versions.options
    fixed = None if block is None else read_portable_block(block)
    signature = Signature(call.names, call.arguments, fixed)
    shapes = tuple(view.shape for view in call.views)
    fastest, general = translate_export(source, signature, options, shapes)
    for word, _, most in general.sizes:
        if not most:
            array, axis = extent_words(signature)[word]
            raise ValueError(
                f"{name} needs {array}.shape[{axis}] as a constant, and in the example it is 0; "
                "give an example that has the length with which it will be called"
            )
    for parameter, argument in zip(call.names, call.arguments, strict=True):
        _require_comparable(name, parameter, argument)
    kernel._versions.advise(fastest.translation.advice)
    function = general.translation.function
    rank, refusal = _forall_rank(function)
    words = compile_kernel(function, signature, targets.INTERPRETED, "", None).written
    return Overload(
        name,
        inspect.getdoc(source) or "",
        tuple(_parameters(name, inspect.signature(source, follow_wrapped=False), call)),
        dataclasses.replace(signature, forall=rank),
        options,
        fastest,
        general,
        refusal,
        frozenset(leaf.name for leaf in signature.leaves() if leaf.word in words),
        shapes,
        understood_classes(general.recipe),
    )


def literal(value: object) -> str | None:
    """Source that makes the value with no imports, if there is any."""
    if type(value) is tuple:
        items = [literal(item) for item in value]
        return None if None in items else f"({''.join(f'{item}, ' for item in items)})"
    if type(value) is complex:
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if type(value) is float and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value) if value is None or type(value) in (bool, int, float, str) else None


def named_items(name: str, argument: TupleArgument | ObjectArgument) -> list[tuple[str, Argument]]:
    """The items of a tuple or the attributes of an object, under the names of their leaves."""
    if isinstance(argument, TupleArgument):
        return [(f"{name}[{at}]", item) for at, item in enumerate(argument.items)]
    return [(f"{name}.{x}", item) for x, item in zip(argument.names, argument.items, strict=True)]


def _require_comparable(export: str, name: str, argument: Argument) -> None:
    """A call tests each constant that an object holds, by its value or else by its `repr`."""
    if not isinstance(argument, TupleArgument | ObjectArgument):
        return
    for inner, item in named_items(name, argument):
        _require_comparable(export, inner, item)
        if not isinstance(item, ConstArgument) or literal(item.value) is not None:
            continue
        if not isinstance(item.value, np.dtype | type | enum.Enum | range):
            raise TypeError(
                f"{export} cannot be built with the {type(item.value).__name__} in '{inner}', "
                "since a call could not tell whether it is given the same; make it a gk.Const "
                "parameter of the kernel, or a method"
            )


def _forall_rank(function: Function) -> tuple[int | None, str]:
    """The rank of the `forall` that the kernel can be, or else the reason why it can be none."""
    ops = list(walk_ops(inline(function).body))
    ranks = (op.attribute_as(tuple)[1] for op in ops if op.name in ("global_index", "global_size"))
    rank = next(ranks, 1)
    try:
        for op in ops:
            check_forall(op, rank)
    except CompileError as error:
        return None, error.message
    return rank, ""


def _parameters(
    name: str, declared: inspect.Signature, call: BoundCall
) -> Iterator[ExportParameter]:
    """The parameters that a caller can give, with their defaults as source."""
    for each, argument in zip(declared.parameters.values(), call.arguments, strict=True):
        if isinstance(argument, ConstArgument) and literal(argument.value) is None:
            continue
        is_keyword_only = each.kind is each.KEYWORD_ONLY
        if is_keyword_only and each.name in OPTIONS:
            raise ValueError(
                f"{name} cannot have the keyword-only parameter '{each.name}', "
                "since that keyword describes its launch; rename the parameter"
            )
        default = literal(_plain(each.default))
        yield ExportParameter(each.name, argument, default, is_keyword_only)


def _plain(value: object) -> object:
    """A default value with Python's numbers in the place of NumPy's."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _key(argument: Argument, numbers: bool) -> object:
    match argument:
        case ScalarArgument():
            return argument.type if numbers else ScalarArgument
        case ArrayArgument(element, ndim):
            return (element.dtype if isinstance(element, Record) else element), ndim
        case TupleArgument():
            return [_key(item, numbers) for item in argument.items]
        case ObjectArgument(items, names, owner):
            return owner.__name__, names, [_key(item, numbers) for item in items]
        case ConstArgument(value):
            return literal(value) or repr(value)
