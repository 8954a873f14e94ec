"""Numba's types and jitted functions, as the objects that they stand for in a kernel.

They are known by their attributes, so that Numba need not be installed.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from gpukern.compat.cuda.intrinsics import literal_unroll
from gpukern.compat.dialect.overloads import Conversion, Numeric, distance
from gpukern.errors import CompileError
from gpukern.frontend.syntax.arguments import match_arguments
from gpukern.frontend.terms import Number, Static, Term, describe
from gpukern.frontend.terms.conversions import cast
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.promotion import Kind

_PACKAGES = ("numba.", "gpukern.compat.")
_EXTENSIONS = ("_Intrinsic", "ExternFunction")

Declaration = tuple[Numeric | None, tuple[Numeric | None, ...]]
"""The types of a result and of the parameters; `None` for one that is not a number."""


@dataclass(frozen=True)
class DeclaredFunction:
    """A device function with signatures, to which its arguments and its result are converted."""

    function: FunctionType
    declarations: tuple[Declaration, ...]

    def __call__(self, emitter: Emitter, /, *arguments: Term, **keywords: Term) -> Term:
        """The rule for a call of it."""
        name = self.function.__name__
        given = match_arguments(inspect.signature(self.function), arguments, keywords, name)
        result, types = self._choose(emitter, [*given.values()])
        inputs = [_as_declared(emitter, *each) for each in zip(given.values(), types, strict=True)]
        output = emitter.call_term(Static(self.function), inputs, {}, name)
        return _as_declared(emitter, output, result)

    def _choose(self, emitter: Emitter, arguments: Sequence[Term]) -> Declaration:
        def cost(declaration: Declaration) -> list[Conversion]:
            wanted = declaration[1]
            if [each is not None for each in wanted] != [isinstance(a, Number) for a in arguments]:
                return [Conversion.IMPOSSIBLE]
            given = [emitter.promotion.kind(a).type for a in arguments if isinstance(a, Number)]
            return distance(given, [each for each in wanted if each])

        best = min(self.declarations, key=cost)
        if Conversion.IMPOSSIBLE in cost(best):
            given = ", ".join(map(describe, arguments))
            raise CompileError(f"no signature of '{self.function.__name__}' takes ({given})")
        return best


def _as_declared(emitter: Emitter, term: Term, type: Numeric | None) -> Term:
    return cast(emitter, term, Kind(type)) if type and isinstance(term, Number) else term


def stand_in(value: Any) -> Any:
    """What a kernel sees of an object from outside."""
    if isinstance(value, enum.Enum) and not isinstance(value, int):
        return value.value
    owner = value if isinstance(value, type | FunctionType) else type(value)
    if not (owner.__module__ or "").startswith(_PACKAGES):
        return value
    name = owner.__name__
    if owner is value:
        return {"prange": range, "literal_unroll": literal_unroll}.get(name, value)
    if name in _EXTENSIONS:
        raise CompileError("Numba's extension API is not supported, as it is not portable")
    if declarations := getattr(value, "declarations", None):
        return DeclaredFunction(value.frozen, declarations)
    if function := getattr(value, "frozen", None) or getattr(value, "py_func", None):
        return function
    if name == "Record":
        return value.dtype
    if name in ("Boolean", "Integer", "Float", "Complex", "NumberType"):
        return np.dtype(value.name).type
    return value
