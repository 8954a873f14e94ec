"""Operators on any terms, and the functions of the `operator` module that are named for them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from gpukern.errors import CompileError
from gpukern.frontend.rules import array_operators, maths, printing, sequences
from gpukern.frontend.terms import Number, Term, Tuple, describe, protocols, python
from gpukern.frontend.terms.conversions import as_integer, truth
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.mistakes import no_operator


def apply_binary(
    symbol: str,
    emitter: Emitter,
    left: Term,
    right: Term,
    in_place: bool = False,
    rule: Callable[..., Number] | None = None,
) -> Term:
    """A class's own method, else the operator of arrays or of sequences, else that of numbers.

    The last is the dialect's, unless a `rule` is given.
    """
    rule = rule or emitter.dialect.binary
    if not (isinstance(left, Number) and isinstance(right, Number)):
        result = (
            protocols.binary(symbol, emitter, left, right, in_place)
            or array_operators.binary(symbol, emitter, left, right, in_place, rule)
            or sequences.combine_tuples(symbol, left, right)
            or sequences.combine_lists(symbol, left, right, in_place)
            or (symbol == "+" and printing.concatenate(left, right))
        )
        if result:
            return result
        if protocols.is_object(left) or protocols.is_object(right):
            side = "" if protocols.is_object(left) else "r"
            raise protocols.no_method(symbol, f"__{side}{protocols.BINARY[symbol]}__", left, right)
        if isinstance(left, Tuple) or isinstance(right, Tuple):
            name = protocols.BINARY[symbol]
            raise no_operator(symbol, name if isinstance(left, Tuple) else f"r{name}", left, right)
    if symbol == "@":
        problem = f"'@' is not defined for {describe(left)} and {describe(right)}"
        raise CompileError(problem, hint="It takes arrays. To multiply numbers, write *.")
    return rule(symbol, emitter, left, right)


def apply_unary(symbol: str, emitter: Emitter, operand: Term) -> Term:
    if result := protocols.unary(symbol, emitter, operand):
        return result
    if protocols.is_object(operand):
        raise protocols.no_method(symbol, f"__{protocols.UNARY[symbol]}__", operand)
    if isinstance(operand, Tuple):
        raise no_operator(symbol, protocols.UNARY[symbol], operand)
    return array_operators.apply(symbol, emitter, emitter.dialect.unary, operand)


def apply_comparison(symbol: str, emitter: Emitter, left: Term, right: Term) -> Term:
    own = protocols.compare(symbol, emitter, left, right)
    return own or array_operators.apply(symbol, emitter, emitter.dialect.compare, left, right)


def _index(emitter: Emitter, a: Term, /) -> Term:
    return maths.to_python_int(None, emitter, as_integer(emitter, a, "operator.index()"))


def _of_one(symbol: str) -> Rule:
    return lambda emitter, a, /: apply_unary(symbol, emitter, a)


def _of_two(apply: Callable[..., Term], symbol: str, **options: Any) -> Rule:
    return lambda emitter, a, b, /: apply(symbol, emitter, a, b, **options)


_BY_NAME: dict[str, Rule] = {
    "index": _index,
    "truth": lambda emitter, a, /: python(truth(emitter, a)),
    "not_": lambda emitter, a, /: python(emitter.op("not", truth(emitter, a))),
    **{name: _of_one(symbol) for symbol, name in protocols.UNARY.items()},
    **{name: _of_two(apply_comparison, symbol) for symbol, name in protocols.COMPARISONS.items()},
    **{f"__{name}__": _of_two(apply_binary, symbol) for symbol, name in protocols.BINARY.items()},
    **{
        f"__i{name}__": _of_two(apply_binary, symbol, in_place=True)
        for symbol, name in protocols.BINARY.items()
    },
}
OPERATOR_MODULE = {getattr(operator, name): rule for name, rule in _BY_NAME.items()}
