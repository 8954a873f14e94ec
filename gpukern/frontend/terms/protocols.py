"""Special methods: what an operator or a builtin does to a term whose class defines one.

This is the one place that dispatches by a term's class, in the order of Python's data model. Each
function gives `None` where no such method applies, and the caller's own rule then does.
"""

from __future__ import annotations

import functools
import operator
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from gpukern.captures import MISSING
from gpukern.errors import CompileError
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Literal,
    Method,
    Pair,
    Real,
    Static,
    Table,
    Term,
    Tuple,
    describe,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.outside import Outside
from gpukern.language.subclasses import is_standard

BINARY = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "@": "matmul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "<<": "lshift",
    ">>": "rshift",
    "&": "and",
    "|": "or",
    "^": "xor",
}
UNARY = {"-": "neg", "+": "pos", "~": "invert"}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
IN_PYTHON = {
    sign: getattr(operator, f"__{name}__") for sign, name in (BINARY | COMPARISONS).items()
}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def own_class(term: Term) -> type | None:
    """The class of a term, if that is one which may define methods."""
    return term.label.owner if isinstance(term, Tuple) and term.label else None


def _member(emitter: Emitter, term: Term, name: str) -> Any:
    cls = own_class(term)
    if cls is None or not emitter.dialect.calls_special_methods:
        return MISSING
    member = emitter.reader.member(cls.__mro__[:-1], name)
    return MISSING if is_standard(member, name) else member


def defines(emitter: Emitter, term: Term, name: str) -> bool:
    return _member(emitter, term, name) is not MISSING


def bind(member: Any, receiver: Term, cls: type) -> Term | None:
    """A member of `cls` as Python's descriptors bind it, if it is a method of some kind."""
    if isinstance(member, FunctionType | WrapperDescriptorType | MethodDescriptorType):
        return Method((receiver,), Static(member))
    if type(member) is classmethod:
        return Method((Static(cls),), Static(member.__func__))
    return Static(member.__func__) if type(member) is staticmethod else None


def method(emitter: Emitter, term: Term, name: str) -> Term | None:
    """A special method of the term's own class, bound to it."""
    member, cls = _member(emitter, term, name), own_class(term)
    if member is MISSING or cls is None:
        return None
    if bound := bind(member, term, cls):
        return bound
    problem = f"{name} of '{cls.__name__}' is {describe(Static(member))}, not a method"
    raise CompileError(problem, hint="Define it with `def`.")


def invoke(emitter: Emitter, term: Term, name: str, *arguments: Term) -> Term | None:
    bound = method(emitter, term, name)
    return bound and emitter.call_term(bound, list(arguments), {}, name)


def overridable(name: str, rule: Rule) -> Rule:
    """The rule of a function, such as `abs`, that defers to a method of its first argument."""

    @functools.wraps(rule, assigned=(), updated=())
    def apply(emitter: Emitter, /, *arguments: Term, **keywords: Term) -> Term:
        result = arguments and invoke(
            emitter, arguments[0], name, *arguments[1:], *keywords.values()
        )
        return result or rule(emitter, *arguments, **keywords)

    return apply


def unary(symbol: str, emitter: Emitter, operand: Term) -> Term | None:
    name = f"__{UNARY[symbol]}__"
    return invoke(emitter, operand, name) or _in_python(name, operand)


def binary(
    symbol: str, emitter: Emitter, left: Term, right: Term, in_place: bool = False
) -> Term | None:
    """`symbol` may also be "divmod"."""
    classes, name = (own_class(left), own_class(right)), BINARY.get(symbol, symbol)
    if classes == (None, None):
        return _in_python(f"__{'i' if in_place else ''}{name}__", left, right)
    forward, reflected = f"__{name}__", f"__r{name}__"
    attempts = [(left, forward, right)]
    if classes[0] is not classes[1] and defines(emitter, right, reflected):
        _refuse_numpy_first(symbol, emitter, left, right)
        inherited, own = (_member(emitter, each, reflected) for each in (left, right))
        if _is_subclass(right, left) and own is not inherited:
            attempts.insert(0, (right, reflected, left))
        elif not _concatenates_first(symbol, emitter, left, right):
            attempts.append((right, reflected, left))
    if in_place:
        attempts.insert(0, (left, f"__i{name}__", right))
    for receiver, name, other in attempts:
        if result := _accepted(invoke(emitter, receiver, name, other)):
            return result
    if defines(emitter, left, forward) or (symbol == "*" and defines(emitter, right, reflected)):
        raise _declined(symbol, left, right)
    return None


def _concatenates_first(symbol: str, emitter: Emitter, left: Term, right: Term) -> bool:
    """A class with only `__radd__` takes part in `+` as numbers do, with the tuple's `__add__`."""
    is_reflected_only = defines(emitter, left, "__radd__") and not defines(emitter, left, "__add__")
    return symbol == "+" and isinstance(right, Tuple) and is_reflected_only


def compare(symbol: str, emitter: Emitter, left: Term, right: Term) -> Term | None:
    if own_class(left) is None and own_class(right) is None:
        return _in_python(f"__{COMPARISONS[symbol]}__", left, right)
    forward, reflected = (f"__{COMPARISONS[each]}__" for each in (symbol, _MIRRORED[symbol]))
    attempts = [(left, forward, right), (right, reflected, left)]
    if not any(defines(emitter, receiver, name) for receiver, name, _ in attempts):
        return None
    _refuse_numpy_first(symbol, emitter, left, right)
    if _is_subclass(right, left):
        attempts.reverse()
    for receiver, name, other in attempts:
        if defines(emitter, receiver, name):
            if result := _accepted(invoke(emitter, receiver, name, other)):
                return result
        elif isinstance(receiver, Tuple) and isinstance(other, Tuple):
            return None
    # Python is left with `is`, which only different classes settle.
    if symbol in ("==", "!=") and own_class(left) is not own_class(right):
        return Literal(symbol == "!=")
    raise _declined(symbol, left, right)


def _in_python(name: str, *operands: Term) -> Term | None:
    """Python itself applies an operator to constants, if one is a number of a class of its own."""
    if not any(isinstance(each, Static) for each in operands) or not hasattr(operator, name):
        return None
    values = [each.value if isinstance(each, Static | Literal) else None for each in operands]
    if not all(isinstance(value, int | float | complex) for value in values):
        return None
    try:
        return Outside().lift(getattr(operator, name)(*values), name)
    except Exception as error:
        raise CompileError(f"{name} raised {error!r}") from None


def _is_subclass(term: Term, other: Term) -> bool:
    cls, base = own_class(term), own_class(other) or tuple
    return isinstance(other, Tuple) and cls is not None and cls is not base and base in cls.__mro__


def _accepted(result: Term | None) -> Term | None:
    return None if isinstance(result, Static) and result.value is NotImplemented else result


def _declined(symbol: str, left: Term, right: Term) -> CompileError:
    return CompileError(
        f"'{symbol}' is not defined for {describe(left)} and {describe(right)}",
        hint="The method for it returned NotImplemented.",
    )


def _refuse_numpy_first(symbol: str, emitter: Emitter, left: Term, right: Term) -> None:
    """A NumPy scalar or array converts the other operand, unless that one's class opts out."""
    cls = own_class(right)
    is_scalar = isinstance(left, Real | Pair) and not left.weak
    if cls is None or not (is_scalar or isinstance(left, ArrayView | Table | ArrayExpression)):
        return
    opt_out = _member(emitter, right, "__array_ufunc__")
    priority = _member(emitter, right, "__array_priority__")
    if opt_out is None or (opt_out is MISSING and isinstance(priority, int | float)):
        return
    raise CompileError(
        f"with {describe(left)} on the left of '{symbol}', NumPy makes an array of the "
        f"{cls.__name__} and never calls its method",
        hint=f"Add `__array_ufunc__ = None` to the class {cls.__name__}, or put it on the left.",
    )
