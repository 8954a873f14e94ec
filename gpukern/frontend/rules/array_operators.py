"""Operators and ufuncs on whole arrays: those of numbers, element by element."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from functools import partial

from gpukern.errors import CompileError
from gpukern.frontend.rules import elementwise
from gpukern.frontend.rules.elementwise import has_axes
from gpukern.frontend.rules.stores import store_result
from gpukern.frontend.terms import NONE, List, Number, Term, Tuple, has_tile, is_none
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.small_arrays import is_array

_UFUNCS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "@": "matmul",
    "/": "divide",
    "//": "floor_divide",
    "%": "remainder",
    "**": "power",
    "<<": "left_shift",
    ">>": "right_shift",
    "&": "bitwise_and",
    "|": "bitwise_or",
    "^": "bitwise_xor",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_UNARY_UFUNCS = {"+": "positive", "-": "negative", "~": "invert"}


def binary(
    symbol: str,
    emitter: Emitter,
    left: Term,
    right: Term,
    in_place: bool,
    rule: Callable[..., Number],
) -> Term | None:
    """Gives `None` unless an operand is an array or a tile. `rule` is the operator of numbers."""
    if has_tile((left, right)):  # A tile is a value, so nothing is done in place.
        from gpukern.frontend.rules.tiles.products import multiply

        if symbol == "@":
            return multiply("'@'", emitter, left, right)
        return apply(symbol, emitter, rule, left, right)
    if not (is_array(left) or is_array(right)):
        return None
    if in_place and isinstance(left, List):
        hint = "Make an array of it first, with np.array(...)."
        raise CompileError(f"'{symbol}=' would change a list, which kernels cannot do", hint=hint)
    if symbol == "@":
        from gpukern.frontend.rules.products import matmul

        result = matmul(emitter, left, right)
    elif own := emitter.dialect.array_operator:
        return own(_UFUNCS[symbol], emitter, (left, right), in_place and is_array(left))
    else:
        result = apply(symbol, emitter, rule, left, right)
    if in_place and is_array(left):
        return store_result(emitter, left, result, _UFUNCS[symbol])
    return result


def apply(symbol: str, emitter: Emitter, rule: Callable[..., Number], *operands: Term) -> Term:
    """`rule(symbol, emitter, *operands)`, broadcast if an operand is an array or a tile."""
    of_numbers = partial(rule, symbol, emitter)
    if has_tile(operands):
        return elementwise.apply(emitter, of_numbers, operands, f"'{symbol}'")
    if not any(map(is_array, operands)):
        return of_numbers(*operands)
    if own := emitter.dialect.array_operator:
        names = _UNARY_UFUNCS if len(operands) == 1 else _UFUNCS
        return own(names[symbol], emitter, operands, False)
    return elementwise.apply(emitter, of_numbers, operands, f"'{symbol}'")


def broadcasting(rule: Rule, what: str, takes_sequences: bool = True) -> Rule:
    """The rule of a function of numbers, as one that takes arrays too."""

    @functools.wraps(rule, assigned=(), updated=())
    def call(emitter: Emitter, /, *arguments: Term, **keywords: Term) -> Term:
        operands = (*arguments, *keywords.values())
        if not any(map(has_axes if takes_sequences else is_array, operands)):
            return rule(emitter, *arguments, **keywords)
        inspect.signature(rule).bind(emitter, *arguments, **keywords)

        def of_numbers(*numbers: Term) -> Term:
            named = dict(zip(keywords, numbers[len(arguments) :], strict=True))
            return rule(emitter, *numbers[: len(arguments)], **named)

        return elementwise.apply(emitter, of_numbers, operands, what)

    return call


def with_output(name: str, inputs: int, rule: Rule) -> Rule:
    """The rule of a function that has one result, which `out` may take."""

    @functools.wraps(rule, assigned=(), updated=())
    def call(emitter: Emitter, /, *arguments: Term, out: Term = NONE, **keywords: Term) -> Term:
        if len(arguments) == inputs + 1 and is_none(out):
            arguments, out = arguments[:-1], arguments[-1]
        result = rule(emitter, *arguments, **keywords)
        if isinstance(out, Tuple) and len(out.items) == 1:
            (out,) = out.items
        return result if is_none(out) else store_result(emitter, out, result, name)

    return call
