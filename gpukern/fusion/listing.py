"""A loop nest as text in the kernel language, for `explain` to show and for errors to quote.

It says what is computed. How threads share the work, and how sums keep their error, is left out.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gpukern.fusion.nest import Apply, Load, LoopNest, Reduction, Statement, Store


def listing(nest: LoopNest) -> list[str]:
    row = [*_lines(nest, nest.before)]
    if nest.inside:
        row += _in_loops(nest, nest.inner, _lines(nest, nest.inside))
    row += _lines(nest, nest.after)
    parameters = ", ".join([*nest.sizes, *nest.scalars, *nest.arrays])
    return [f"def fused({parameters}):\n", *_indented(_in_loops(nest, nest.outer, row))]


def _lines(nest: LoopNest, statements: Iterable[Statement]) -> Iterator[str]:
    for statement in statements:
        match statement:
            case Load(result, array, loops):
                yield f"{result} = {_element(array, loops)}\n"
            case Store(array, loops, value):
                yield f"{_element(array, loops)} = {value}\n"
            case Apply(result, dtype, operation, operands):
                arguments = [*map(_call, operation.casts, operands)] or operands
                value = _call(operation.function, *arguments, *map(_name, operation.constants))
                item = "" if operation.item is None else f"[{operation.item}]"
                yield f"{result} = {_call(dtype.type, value + item)}\n"
            case Reduction(result, dtype, combine, identity, body, term):
                yield f"{result} = {_call(dtype.type, str(identity).replace('inf', 'np.inf'))}\n"
                step = f"{result} = {_call(combine, result, term)}\n"
                yield from _in_loops(nest, nest.inner, [*_lines(nest, body), step])


def _in_loops(nest: LoopNest, loops: range, body: Iterable[str]) -> Iterable[str]:
    for loop in reversed(loops):
        bounds = f"n{loop}"
        if loop == nest.chunked:
            bounds = f"i0 * chunk, min((i0 + 1) * chunk, {bounds})"
        body = [f"for i{loop} in range({bounds}):\n", *_indented(body)]
    return body


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _element(array: str, loops: Iterable[int]) -> str:
    return f"{array}[{', '.join(f'i{loop}' for loop in loops) or '()'}]"


def _call(function: Any, *arguments: str) -> str:
    return f"{_name(function)}({', '.join(arguments)})" if function else arguments[0]


def _name(value: Any) -> str:
    name = getattr(value, "__name__", str(value))
    return f"np.{name}" if getattr(np, name, None) is value else name
