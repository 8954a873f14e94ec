"""Operators on any terms, and the functions of the `operator` module that are named for them."""

from __future__ import annotations

import operator
from collections.abc import Callable

from gpukern.errors import CompileError
from gpukern.frontend.rules import maths, printing, sequences
from gpukern.frontend.terms import Number, Term, Tuple, protocols, python
from gpukern.frontend.terms.conversions import as_integer, truth
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.mistakes import no_operator

Operator = Callable[..., Number]
"""A dialect's rule for numbers. It takes the symbol, the `Emitter` and the operands."""


def apply_binary(
    rule: Operator, symbol: str, emitter: Emitter, left: Term, right: Term, in_place: bool = False
) -> Term:
    """A class's own method, else the operator of tuples or of strings, else that of numbers."""
    if not (isinstance(left, Number) and isinstance(right, Number)):
        result = (
            protocols.binary(symbol, emitter, left, right, in_place)
            or sequences.combine_tuples(symbol, left, right)
            or (symbol == "+" and printing.concatenate(left, right))
        )
        if result:
            return result
        if isinstance(left, Tuple) or isinstance(right, Tuple):
            name = protocols.BINARY[symbol]
            raise no_operator(symbol, name if isinstance(left, Tuple) else f"r{name}", left, right)
    if symbol == "@":
        hint = "A thread works on single elements: write a `for` loop over them."
        raise CompileError("kernels do not support '@'", hint=hint)
    return rule(symbol, emitter, left, right)


def apply_unary(rule: Operator, symbol: str, emitter: Emitter, operand: Term) -> Term:
    if result := protocols.unary(symbol, emitter, operand):
        return result
    if isinstance(operand, Tuple):
        raise no_operator(symbol, protocols.UNARY[symbol], operand)
    return rule(symbol, emitter, operand)


def _index(emitter: Emitter, a: Term, /) -> Term:
    return maths.to_python_int(None, emitter, as_integer(emitter, a, "operator.index()"))


def operator_rules(binary: Operator, unary: Operator, compare: Operator) -> dict[object, Rule]:
    def of_one(symbol: str) -> Rule:
        return lambda emitter, a, /: apply_unary(unary, symbol, emitter, a)

    def of_two(symbol: str, in_place: bool) -> Rule:
        return lambda emitter, a, b, /: apply_binary(binary, symbol, emitter, a, b, in_place)

    def comparing(symbol: str) -> Rule:
        return lambda e, a, b, /: protocols.compare(symbol, e, a, b) or compare(symbol, e, a, b)

    rules: dict[str, Rule] = {
        **{f"__{name}__": of_two(symbol, False) for symbol, name in protocols.BINARY.items()},
        **{f"__i{name}__": of_two(symbol, True) for symbol, name in protocols.BINARY.items()},
        **{name: of_one(symbol) for symbol, name in protocols.UNARY.items()},
        **{name: comparing(symbol) for symbol, name in protocols.COMPARISONS.items()},
        "index": _index,
        "truth": lambda emitter, a, /: python(truth(emitter, a)),
        "not_": lambda emitter, a, /: python(emitter.op("not", truth(emitter, a))),
    }
    return {getattr(operator, name): rule for name, rule in rules.items()}
