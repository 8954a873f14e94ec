"""Runs a function at compile time, where its arguments are constants."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.errors import CompileError
from gpukern.frontend.terms import Literal, Static, Term, Tuple, describe, parts
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.outside import Outside
from gpukern.frontend.terms.protocols import own_class
from gpukern.ir import reference
from gpukern.language.subclasses import has_own_meaning
from gpukern.types import as_dtype, is_torch_dtype

_LARGEST_FOLDED = 1 << 10  # for functions such as `factorial`, whose result grows without bound
_GROWING = frozenset({"factorial", "comb", "perm", "round"})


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


def at_compile_time(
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


def folding(function: Any, rule: Rule) -> Rule:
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


_MORE_ACCURATE = {each: _corrected(each) for each in (math.sin, math.cos, math.tan, math.lgamma)}
