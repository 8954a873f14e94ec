"""The functions of the `operator` module, as the operators that they are named for."""

from __future__ import annotations

import operator
from collections.abc import Callable

from gpukern.frontend.conversions import truth
from gpukern.frontend.emitter import Rule
from gpukern.frontend.values import Number, python

Operator = Callable[..., Number]
"""It takes the symbol, the `Emitter` and the operands."""

_BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "lshift": "<<",
    "rshift": ">>",
    "and_": "&",
    "or_": "|",
    "xor": "^",
}
_UNARY = {"neg": "-", "pos": "+", "invert": "~"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def operator_rules(binary: Operator, unary: Operator, compare: Operator) -> dict[object, Rule]:
    def of_one(symbol: str) -> Rule:
        return lambda emitter, a, /: unary(symbol, emitter, a)

    def of_two(rule: Operator, symbol: str) -> Rule:
        return lambda emitter, a, b, /: rule(symbol, emitter, a, b)

    rules: dict[str, Rule] = {
        **{name: of_two(binary, symbol) for name, symbol in _BINARY.items()},
        **{f"i{name.rstrip('_')}": of_two(binary, symbol) for name, symbol in _BINARY.items()},
        **{name: of_one(symbol) for name, symbol in _UNARY.items()},
        **{name: of_two(compare, symbol) for name, symbol in _COMPARISONS.items()},
        "truth": lambda emitter, a, /: python(truth(emitter, a)),
        "not_": lambda emitter, a, /: python(emitter.op("not", truth(emitter, a))),
    }
    return {getattr(operator, name): rule for name, rule in rules.items()}
