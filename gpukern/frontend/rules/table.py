"""Which functions have a rule of their own. A module's rules are imported when first needed."""

from __future__ import annotations

import functools
import math
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from gpukern.captures import UFUNC_ATTRIBUTE
from gpukern.errors import CompileError
from gpukern.frontend.rules.arithmetic import binary, unary
from gpukern.frontend.rules.comparisons import compare
from gpukern.frontend.rules.elementwise import has_axes
from gpukern.frontend.rules.folding import at_compile_time, folding
from gpukern.frontend.rules.intrinsics import INTRINSICS
from gpukern.frontend.rules.iterators import ITERATORS
from gpukern.frontend.rules.operators import OPERATOR_MODULE
from gpukern.frontend.rules.python_builtins import BUILTINS, make_complex
from gpukern.frontend.rules.tuple_methods import TUPLE_METHODS
from gpukern.frontend.terms import Literal, Static, Term
from gpukern.frontend.terms.conversions import as_element, as_number, cast
from gpukern.frontend.terms.emitter import Dialect, Emitter, Rule
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.protocols import overridable
from gpukern.types import Record

_ZERO = Literal(0)
_Table = dict[int, Rule]
"""By the identity of a function, as not all callables hash."""


def rule_for(function: Any) -> Rule | None:
    if isinstance(function, type) and issubclass(function, np.generic):
        return functools.partial(_convert, function)
    if rule := _CORE.get(id(function)):
        return rule
    if hasattr(type(function), UFUNC_ATTRIBUTE):
        return rule_for(getattr(function, UFUNC_ATTRIBUTE))
    # An instance is not asked for its module: its `__getattr__` may raise.
    has_module = type(function) in (FunctionType, BuiltinFunctionType, type)
    module = str((function if has_module else type(function)).__module__)
    tables = _BY_MODULE.get(module) or _BY_MODULE.get(module.partition(".")[0], ())
    return next(filter(None, (table().get(id(function)) for table in tables)), None)


def _convert(
    scalar_class: type, emitter: Emitter, x: Term = _ZERO, imag: Term | None = None, /
) -> Term:
    """`np.float32(x)` and its like."""
    what = f"np.{scalar_class.__name__}()"
    element = as_element(emitter, Static(scalar_class), what)
    assert not isinstance(element, Record)
    if isinstance(x, Static) and isinstance(x.value, str):
        return at_compile_time(scalar_class, emitter, x)
    if imag is None and has_axes(x):
        from gpukern.frontend.rules.creation import convert_to

        return convert_to(emitter, x, Static(scalar_class))
    if imag is None:
        return cast(emitter, as_number(emitter, x, what), Kind(element))
    if not Kind(element).is_complex:
        raise CompileError(f"{what} takes one argument")
    return make_complex(emitter, Kind(element), x, imag)


def _table(rules: dict[Any, Rule]) -> _Table:
    """Some functions first ask their argument's class, as `abs` does for `__abs__`."""
    return {
        id(each): overridable(f"__{each.__name__}__", rule) if each in _DEFERRING else rule
        for each, rule in rules.items()
    }


@functools.cache
def _math() -> _Table:
    from gpukern.frontend.rules.math_modules import MATH_MODULES

    return _table({function: folding(function, rule) for function, rule in MATH_MODULES.items()})


@functools.cache
def _numpy() -> _Table:
    from gpukern.frontend.rules.numpy_table import NUMPY

    return _table(NUMPY)


@functools.cache
def _linalg() -> _Table:
    from gpukern.frontend.rules.linalg import LINALG

    return _table(LINALG)


@functools.cache
def _tile() -> _Table:
    from gpukern.frontend.rules.tiles.intrinsics import TILE_INTRINSICS

    return _table(TILE_INTRINSICS)


_BY_MODULE = {
    "math": (_math,),
    "cmath": (_math,),
    "numpy": (_numpy, _linalg),
    "gpukern.language.matrices": (_linalg,),
    "gpukern.language.tile": (_tile,),
}
_DEFERRING = {abs, len, int, float, complex, round, math.floor, math.ceil, math.trunc}
_FOLDED = {each: folding(each, BUILTINS[each]) for each in (int, float, complex, round, len)}
_CORE = _table(
    {**BUILTINS, **INTRINSICS, **ITERATORS, **TUPLE_METHODS, **OPERATOR_MODULE, **_FOLDED}
)

PYTHON = Dialect(binary, unary, compare, rule_for)
"""gpukern's own kernel language."""
