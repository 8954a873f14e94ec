"""What the decorators are told: the function, its layout, its declared types and its settings."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from gpukern.signature import Options
from gpukern.types import BFLOAT16, DType, as_dtype, element_of, is_number
from gpukern.ufunc.layout import Layout

REORDERABLE = "reorderable"
"""The identity of a function that has none, but may be reduced along several axes."""

_TYPE = r"\s*(\w+|\?)\s*(?:\[([\s\d:,]*)\])?\s*"
_ALIASES = {"boolean": "bool", "float": "float64"}


@dataclass(frozen=True)
class Declared:
    """One explicit signature. Without `outputs`, they are found as for an undeclared one."""

    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...] | None
    boxed: frozenset[int] = frozenset()
    """The scalar inputs of a generalised ufunc that are declared as arrays, of one element."""


@dataclass(frozen=True)
class Definition:
    function: FunctionType
    layout: Layout | None = None
    declared: tuple[Declared, ...] = ()
    identity: Any = None
    target: str = "auto"
    options: Options = Options()  # noqa: RUF009
    cache: bool = True
    falls_back: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @functools.cached_property
    def parameters(self) -> tuple[str, ...]:
        return parameters_of(self.function)

    @functools.cached_property
    def nin(self) -> int:
        return len(self.layout.inputs if self.layout else self.parameters)

    def operand_names(self, nout: int) -> tuple[str, ...]:
        if self.layout:
            return self.parameters
        return *self.parameters, *(f"out[{n}]" if nout > 1 else "out" for n in range(nout))


def parameters_of(function: FunctionType) -> tuple[str, ...]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    if not parameters or any(
        each.kind > each.POSITIONAL_OR_KEYWORD for each in parameters.values()
    ):
        raise TypeError(
            f"a ufunc needs a fixed number of positional parameters, at least one, and "
            f"{function.__name__} has ({', '.join(map(str, parameters.values()))})"
        )
    return tuple(parameters)


def loop_dtype(spelling: Any) -> DType:
    """The one dtype that stands for a type in loops. Raises `TypeError` if kernels have none."""
    if isinstance(spelling, str):
        spelling = BFLOAT16.dtype if spelling == "bfloat16" else _ALIASES.get(spelling, spelling)
    if spelling is None:
        raise TypeError("None is not a dtype")
    dtype = as_dtype(spelling)
    if is_number(native := dtype if dtype.isnative else dtype.newbyteorder("=")):
        return element_of(native).dtype
    raise TypeError(f"a ufunc takes bools and numbers, not dtype {dtype}")


def read_signatures(
    signatures: Any, function: FunctionType, layout: Layout | None
) -> tuple[Declared, ...]:
    if signatures is None:
        return ()
    if not isinstance(signatures, str | list | tuple):
        raise TypeError(f"signatures are a list of strings or of dtype tuples, not {signatures!r}")
    declared = []
    for each in [signatures] if isinstance(signatures, str) else signatures:
        try:
            declared.append(_declare(each, len(parameters_of(function)), layout))
        except (TypeError, ValueError) as error:
            raise type(error)(f"the signature {each!r} of {function.__name__}: {error}") from None
    if len({len(each.outputs) for each in declared if each.outputs}) > 1:
        raise ValueError(f"the signatures of {function.__name__} differ in their number of outputs")
    return tuple(declared)


def _declare(signature: Any, parameters: int, layout: Layout | None) -> Declared:
    nin = len(layout.inputs) if layout else parameters
    if isinstance(signature, str):
        types, ranks, inputs = _parse(signature)
    elif isinstance(signature, Sequence):
        types, ranks, inputs = list(signature), [None] * len(signature), None
    else:
        raise TypeError("write a string such as 'float32(float32, int32)', or a tuple of dtypes")
    dtypes = tuple(map(loop_dtype, types))
    if layout is None:
        if inputs not in (None, nin) or len(dtypes) < nin:
            raise ValueError(f"it has {inputs or len(dtypes)} inputs, and the function has {nin}")
        if any(ranks):
            raise ValueError("it has an array, which only guvectorize takes")
        return Declared(dtypes[:nin], dtypes[nin:] or None)
    if len(dtypes) != parameters or inputs not in (None, nin, parameters):
        raise ValueError(f"it must give a type for each of the {parameters} operands of {layout}")
    for rank, core in zip(ranks, layout.cores, strict=True):
        if rank and rank != max(len(core), 1):
            raise ValueError(f"it has an array of {rank} axes for ({','.join(core)}) in {layout}")
    boxed = frozenset(n for n, core in enumerate(layout.inputs) if ranks[n] and not core)
    return Declared(dtypes[:nin], dtypes[nin:], boxed)


def _parse(text: str) -> tuple[list[Any], list[int | None], int]:
    """The types, inputs first; the rank of each that is an array; the number of inputs."""
    if codes := re.fullmatch(r"\s*([A-Za-z?]+)\s*->\s*([A-Za-z?]+)\s*", text):
        return [*codes[1], *codes[2]], [None] * len(codes[1] + codes[2]), len(codes[1])
    call = re.fullmatch(r"\s*(?:\(([^()]*)\)|([^()]*))\s*\(([^()]*)\)\s*", text)
    results, arguments = (call[1] or call[2] or "", call[3]) if call else ("", text)
    inputs = _types(arguments)
    both = inputs + ([] if results.strip() in ("", "void", "none", "None") else _types(results))
    ranks = [axes.count(",") + 1 if axes else None for _, axes in both]
    return [name for name, _ in both], ranks, len(inputs)


def _types(text: str) -> list[tuple[str, str]]:
    if not re.fullmatch(rf"{_TYPE}(?:,{_TYPE})*,?\s*", text):
        raise ValueError("it is malformed; write it like 'float32(float32, int32)' or 'fi->f'")
    return re.findall(_TYPE, text)
