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
    OUTSIDE,
    ArrayExpression,
    ArrayView,
    Instance,
    Literal,
    Members,
    Method,
    Pair,
    Real,
    Reference,
    Static,
    Table,
    Term,
    Tuple,
    describe,
    python,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.outside import Outside
from gpukern.language.subclasses import is_dataclass, is_standard
from gpukern.types import INT64, UINT64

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
_CONVERSIONS = "repr str format bool len int float complex round floor ceil trunc"
_RUN_BY_PYTHON = frozenset(f"__{name}__" for name in (*_CONVERSIONS.split(), "call"))
"""Of a captured object's special methods, those that are not looked for here."""


def own_class(term: Term) -> type | None:
    """The class of a term, if that is one which may define methods."""
    return (
        term.label.owner if isinstance(term, Tuple | Instance | Reference) and term.label else None
    )


def class_with_methods(term: Term) -> type | None:
    """As `own_class`, but a captured dataclass has one too."""
    if isinstance(term, Static) and is_dataclass(type(term.value)):
        return type(term.value)
    return own_class(term)


def is_object(term: Term) -> bool:
    """Whether a term has a class with methods, and is not a tuple."""
    return not isinstance(term, Tuple) and class_with_methods(term) is not None


def _member(emitter: Emitter, term: Term, name: str) -> Any:
    cls = class_with_methods(term)
    if cls is None or (isinstance(term, Tuple) and not emitter.dialect.calls_special_methods):
        return MISSING
    if isinstance(term, Static) and name in _RUN_BY_PYTHON:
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
    member, cls = _member(emitter, term, name), class_with_methods(term)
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
    classes, name = (
        (class_with_methods(left), class_with_methods(right)),
        BINARY.get(symbol, symbol),
    )
    if classes == (None, None):
        return _in_python(f"__{'i' if in_place else ''}{name}__", left, right)
    forward, reflected = f"__{name}__", f"__r{name}__"
    attempts = [(left, forward, right)]
    if classes[0] is not classes[1] and defines(emitter, right, reflected):
        left = _after_numpy(symbol, emitter, left, right)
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
        are_captured = isinstance(left, Static) and isinstance(right, Static)
        if not (is_object(left) or is_object(right)) or (are_captured and symbol in ("==", "!=")):
            return _in_python(f"__{COMPARISONS[symbol]}__", left, right)
    forward, reflected = (f"__{COMPARISONS[each]}__" for each in (symbol, _MIRRORED[symbol]))
    attempts = [(left, forward, right), (right, reflected, left)]
    has_object = is_object(left) or is_object(right)
    if not has_object and not any(defines(emitter, each, name) for each, name, _ in attempts):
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
        elif name == "__ne__" and is_object(receiver):  # `object` negates what `__eq__` gives.
            equal = _accepted(invoke(emitter, receiver, "__eq__", other))
            if equal:
                return emitter.call_term(Static(operator.not_), [equal], {}, "!=")
    # Python is left with `is`, which for tuples only different classes settle.
    if symbol in ("==", "!="):
        if has_object:
            return Literal(is_same_object(left, right) == (symbol == "=="))
        if own_class(left) is not own_class(right):
            return Literal(symbol == "!=")
    if not any(defines(emitter, receiver, name) for receiver, name, _ in attempts):
        raise no_method(symbol, forward, left, right)
    raise _declined(symbol, left, right)


def is_same_object(left: Term, right: Term) -> bool:
    """`left is right`, where one is an instance. Raises unless every thread has the same answer."""
    if class_with_methods(left) is not class_with_methods(right):
        return False
    if isinstance(left, Reference) and isinstance(right, Reference) and left.label is right.label:
        return True
    first, second = map(_origins, (left, right))
    if not first & second:
        return False
    raise CompileError(
        f"a kernel cannot tell whether {describe(left)} is the same object as another here",
        hint="Compare their fields, or keep an index that says which one it is.",
    )


def _origins(term: Term) -> frozenset[int]:
    if not isinstance(term, Instance | Reference):
        return frozenset({OUTSIDE})
    members: Members = term.label.members if isinstance(term, Reference) else term.label
    # A frozen instance that was made here has no origin, so one from outside may also be it.
    is_frozen = getattr(getattr(members.owner, "__dataclass_params__", None), "frozen", False)
    return members.origins | {OUTSIDE} if is_frozen else members.origins


def no_method(symbol: str, name: str, *operands: Term) -> CompileError:
    """The error for an operator that an instance lacks. `name` is the method for it."""
    owner = next(filter(None, map(class_with_methods, filter(is_object, operands))))
    hint = f"Define {name} in the class {owner.__name__}"
    if symbol in ("<", "<=", ">", ">=") and is_dataclass(owner):
        hint += ", or give @dataclass order=True"
    problem = f"'{symbol}' is not defined for {' and '.join(map(describe, operands))}"
    return CompileError(problem, hint=f"{hint}.")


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
    cls = class_with_methods(term)
    base = class_with_methods(other) or (tuple if isinstance(other, Tuple) else None)
    return cls is not None and cls is not base and base in cls.__mro__


def _accepted(result: Term | None) -> Term | None:
    return None if isinstance(result, Static) and result.value is NotImplemented else result


def _declined(symbol: str, left: Term, right: Term) -> CompileError:
    return CompileError(
        f"'{symbol}' is not defined for {describe(left)} and {describe(right)}",
        hint="The method for it returned NotImplemented.",
    )


def _numpy_goes_first(emitter: Emitter, left: Term, right: Term) -> bool:
    """A NumPy scalar or array converts the other operand, unless that one's class opts out."""
    is_scalar = isinstance(left, Real | Pair) and not left.weak
    is_numpy = is_scalar or isinstance(left, ArrayView | Table | ArrayExpression)
    if not is_numpy or class_with_methods(right) is None:
        return False
    opt_out = _member(emitter, right, "__array_ufunc__")
    priority = _member(emitter, right, "__array_priority__")
    return not (opt_out is None or (opt_out is MISSING and isinstance(priority, int | float)))


def _after_numpy(symbol: str, emitter: Emitter, left: Term, right: Term) -> Term:
    """What a reflected method is given. To an object with no items, NumPy passes `left.item()`."""
    converters = "__getitem__", "__array__", "__array_ufunc__"
    if (
        _numpy_goes_first(emitter, left, right)
        and isinstance(left, Real)
        and left.type is not UINT64
        and symbol in BINARY
        and is_object(right)
        and not any(defines(emitter, right, name) for name in converters)
    ):
        wide = {"b": left.type, "f": emitter.promotion.default_float}.get(left.type.kind, INT64)
        return python(emitter.cast(left.value, wide))
    _refuse_numpy_first(symbol, emitter, left, right)
    return left


def _refuse_numpy_first(symbol: str, emitter: Emitter, left: Term, right: Term) -> None:
    cls = class_with_methods(right)
    if cls is None or not _numpy_goes_first(emitter, left, right):
        return
    raise CompileError(
        f"with {describe(left)} on the left of '{symbol}', NumPy makes an array of the "
        f"{cls.__name__} and never calls its method",
        hint=f"Add `__array_ufunc__ = None` to the class {cls.__name__}, or put it on the left.",
    )
