"""Which functions have a rule of their own, and which are simply run at compile time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.errors import CompileError
from gpukern.frontend.rules import creation, views
from gpukern.frontend.rules.arithmetic import binary, unary
from gpukern.frontend.rules.array_operators import broadcasting, with_output
from gpukern.frontend.rules.comparisons import compare
from gpukern.frontend.rules.elementwise import has_axes
from gpukern.frontend.rules.intrinsics import INTRINSICS
from gpukern.frontend.rules.iterators import ITERATORS
from gpukern.frontend.rules.linalg import LINALG
from gpukern.frontend.rules.math_modules import MATH_MODULES
from gpukern.frontend.rules.operators import OPERATOR_MODULE
from gpukern.frontend.rules.products import PRODUCTS
from gpukern.frontend.rules.python_builtins import BUILTINS, make_complex
from gpukern.frontend.rules.reductions import REDUCTIONS
from gpukern.frontend.rules.tuple_methods import TUPLE_METHODS
from gpukern.frontend.rules.ufuncs import NUMPY_FUNCTIONS
from gpukern.frontend.terms import ArrayView, Literal, Static, Term, Tuple, describe, parts
from gpukern.frontend.terms.conversions import as_element, as_number, cast
from gpukern.frontend.terms.emitter import Dialect, Emitter, Rule
from gpukern.frontend.terms.outside import Outside
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.protocols import overridable, own_class
from gpukern.ir import reference
from gpukern.language.subclasses import has_own_meaning
from gpukern.types import Record, as_dtype, is_torch_dtype

_ZERO = Literal(0)
_LARGEST_FOLDED = 1 << 10  # for functions such as `factorial`, whose result grows without bound
_GROWING = frozenset({"factorial", "comb", "perm", "round"})


def rule_for(function: Any) -> Rule | None:
    if isinstance(function, type) and issubclass(function, np.generic):
        return functools.partial(_convert, function)
    return _BY_IDENTITY.get(id(function))


def _convert(
    scalar_class: type, emitter: Emitter, x: Term = _ZERO, imag: Term | None = None, /
) -> Term:
    """`np.float32(x)` and its like."""
    what = f"np.{scalar_class.__name__}()"
    element = as_element(emitter, Static(scalar_class), what)
    assert not isinstance(element, Record)
    if isinstance(x, Static) and isinstance(x.value, str):
        return _at_compile_time(scalar_class, emitter, x)
    if imag is None and has_axes(x):
        return creation.convert_to(emitter, x, Static(scalar_class))
    if imag is None:
        return cast(emitter, as_number(emitter, x, what), Kind(element))
    if not Kind(element).is_complex:
        raise CompileError(f"{what} takes one argument")
    return make_complex(emitter, Kind(element), x, imag)


def _is_known(term: Term) -> bool:
    return all(
        isinstance(part, Literal | Static | Tuple) and not has_own_meaning(own_class(part))
        for part in parts(term)
    )


def _value(term: Any) -> Any:
    if isinstance(term, Tuple):
        return tuple(map(_value, term.items))
    return as_dtype(term.value) if is_torch_dtype(term.value) else term.value


def _run(
    function: Callable[..., Any], arguments: tuple[Term, ...], keywords: dict[str, Term]
) -> Term:
    result = function(*map(_value, arguments), **{k: _value(v) for k, v in keywords.items()})
    return Outside().lift(result, function.__name__)


def _at_compile_time(
    function: Callable[..., Any], emitter: Emitter, /, *arguments: Term, **keywords: Term
) -> Term:
    """A function of dtypes, such as `np.finfo`."""
    for argument in (*arguments, *keywords.values()):
        if not _is_known(argument):
            problem = f"np.{function.__name__}() needs a dtype, not {describe(argument)}"
            raise CompileError(problem, hint="Pass its .dtype.")
    try:
        return _run(function, arguments, keywords)
    except (TypeError, ValueError) as error:
        raise CompileError(f"np.{function.__name__}(): {error}") from None


def _folding(function: Any, rule: Rule) -> Rule:
    """Python itself computes a function of Python constants, unless it would raise."""

    @functools.wraps(rule, assigned=(), updated=())
    def apply(emitter: Emitter, /, *arguments: Term, **keywords: Term) -> Term:
        given = (*arguments, *keywords.values())
        if all(map(_is_known, given)) and not (function.__name__ in _GROWING and _is_large(given)):
            try:
                return _run(_MORE_ACCURATE.get(function, function), arguments, keywords)
            except (ArithmeticError, LookupError, TypeError, ValueError):
                pass
        return rule(emitter, *arguments, **keywords)

    return apply


def _corrected(function: Callable[[float], float]) -> Callable[[float], float]:
    """A function of `math` with the value of the op table, which keeps to the manual's bounds."""

    @functools.wraps(function)
    def apply(x: float, /) -> float:
        function(x)  # for its exceptions
        return float(getattr(reference, function.__name__)(np.float64(x)))

    return apply


def _is_large(terms: tuple[Term, ...]) -> bool:
    values = map(_value, terms)
    return any(isinstance(value, int) and abs(value) > _LARGEST_FOLDED for value in values)


def _of_arrays(function: Any, rule: Rule) -> Rule:
    """One of NumPy's functions of numbers, for arrays too."""
    general = broadcasting(rule, f"np.{function.__name__}()")
    if isinstance(function, np.ufunc) and function.nout == 1:
        return with_output(function.__name__, function.nin, general)
    return with_output("clip", 3, general) if function is np.clip else general


def _part(which: int, emitter: Emitter, val: Term) -> Term:
    """`np.real` or `np.imag`, which give views."""
    if (
        isinstance(val, ArrayView)
        and val.shape
        and (not which or val.type.element.dtype.kind == "c")
    ):
        return views.part(which, emitter, val)
    function = (np.real, np.imag)[which]
    return _of_arrays(function, NUMPY_FUNCTIONS[function])(emitter, val)


_MORE_ACCURATE = {each: _corrected(each) for each in (math.sin, math.cos, math.tan, math.lgamma)}
_ON_DTYPES = np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.result_type
_FOLDED = MATH_MODULES | {each: BUILTINS[each] for each in (int, float, complex, round, len)}
_RULES: dict[object, Rule] = {
    **BUILTINS,
    **{function: _of_arrays(function, rule) for function, rule in NUMPY_FUNCTIONS.items()},
    np.real: functools.partial(_part, 0),
    np.imag: functools.partial(_part, 1),
    **creation.CREATION,
    **views.VIEWS,
    **REDUCTIONS,
    **PRODUCTS,
    np.matmul: with_output("matmul", 2, PRODUCTS[np.matmul]),
    **LINALG,
    **INTRINSICS,
    **ITERATORS,
    **TUPLE_METHODS,
    **OPERATOR_MODULE,
    **{function: _folding(function, rule) for function, rule in _FOLDED.items()},
    **{function: functools.partial(_at_compile_time, function) for function in _ON_DTYPES},
}
_DEFERRING = abs, len, int, float, complex, round, math.floor, math.ceil, math.trunc
_RULES |= {each: overridable(f"__{each.__name__}__", _RULES[each]) for each in _DEFERRING}
_BY_IDENTITY = {id(function): rule for function, rule in _RULES.items()}  # not all callables hash

PYTHON = Dialect(binary, unary, compare, rule_for)
"""gpukern's own kernel language."""
