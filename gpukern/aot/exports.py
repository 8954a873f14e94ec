"""One signature of an exported function: a kernel, translated for the types of its examples."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpukern import targets
from gpukern.aot.subclasses import understood_classes
from gpukern.errors import CompileError
from gpukern.frontend import translate
from gpukern.ir import Function, walk_ops
from gpukern.jit.arguments import BoundCall
from gpukern.jit.geometry import read_portable_block
from gpukern.jit.kernel import Kernel
from gpukern.passes.inline import inline
from gpukern.passes.positions import check_forall
from gpukern.pipeline import compile_kernel
from gpukern.signature import (
    Argument,
    ArrayArgument,
    ConstArgument,
    Options,
    ScalarArgument,
    Signature,
    TupleArgument,
)
from gpukern.types import FLOAT32, Record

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
    function: Function
    function_without_float64: Function
    """For devices on which Python's floats are float32."""
    forall_refusal: str
    written: frozenset[str]
    """The names of the leaves that the kernel may write."""
    shapes: tuple[tuple[int, ...], ...]
    """Those of the example arrays, which only suggest what the fastest version may assume."""
    understood: str
    """The names of the classes and modules whose special methods make no difference to it."""

    def key(self, *, numbers: bool = True) -> tuple[object, ...]:
        """What a call can tell of it. Without `numbers`, the types of those are left out."""
        return tuple(_key(each.argument, numbers) for each in self.parameters)


def describe(name: str, kernel: Kernel, examples: Sequence[object], block: object) -> Overload:
    """Translates a kernel for the types of some example arguments, and a default block."""
    source, options = kernel.__wrapped__, kernel._versions.options
    call = kernel._parameters.call(examples, {})
    fixed = None if block is None else read_portable_block(block)
    signature = Signature(call.names, call.arguments, fixed)
    translation = translate(source, signature, options)
    kernel._versions.advise(translation.advice)
    function = translation.function
    narrow = function
    if options.default_float is None:
        with contextlib.suppress(CompileError):
            narrowed = dataclasses.replace(options, default_float=FLOAT32)
            narrow = translate(source, signature, narrowed).function
    rank, refusal = _forall_rank(function)
    words = compile_kernel(function, signature, options, targets.INTERPRETED, "", None).written
    return Overload(
        name,
        inspect.getdoc(source) or "",
        tuple(_parameters(name, inspect.signature(source, follow_wrapped=False), call)),
        dataclasses.replace(signature, forall=rank),
        options,
        function,
        narrow,
        refusal,
        frozenset(leaf.name for leaf in signature.leaves() if leaf.word in words),
        tuple(view.shape for view in call.views),
        understood_classes(source, signature, options),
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
        case ConstArgument():
            return literal(argument.value)
    return argument
