"""Reads a Numba signature, given as text, in Numba's own types or in those of `types`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpukern.compat import types


class DeclaredType(NamedTuple):
    """A number, a record or, if it has a rank, an array. Any other value has no `dtype`."""

    dtype: np.dtype[Any] | None
    ndim: int | None = None

    def __str__(self) -> str:
        axes = "" if self.ndim is None else f"[{', '.join(':' * self.ndim)}]"
        return f"{'any' if self.dtype is None else self.dtype}{axes}"


Parameter = DeclaredType
"""Its name in the pickles of release 0.1."""


class Prototype(NamedTuple):
    result: DeclaredType | None
    """`None` if it is void or was not given."""
    parameters: tuple[DeclaredType, ...]

    def __str__(self) -> str:
        return f"{self.result or 'void'}({', '.join(map(str, self.parameters))})"


def is_signature(value: object) -> bool:
    return isinstance(value, str | tuple) or type(value).__name__ == "Signature"


def is_type(value: object) -> bool:
    return any(base.__name__ == "Type" for base in type(value).__mro__)


def read_signatures(given: Any) -> tuple[Prototype, ...]:
    if given is None:
        return ()
    return tuple(map(_read, given if isinstance(given, list) else [given]))


def _read(signature: Any) -> Prototype:
    if isinstance(signature, str):
        # As in Numba, the text is an expression over the names of the types.
        names = {"__builtins__": {}, "Array": types.Array, **types.BY_NAME}
        try:
            signature = eval(signature, names)
        except (NameError, SyntaxError, TypeError) as error:
            raise TypeError(f"cannot read the signature {signature!r}: {error}") from None
    if isinstance(signature, tuple):
        return Prototype(None, tuple(map(_parameter, signature)))
    if not is_signature(signature):
        raise TypeError(f"{signature!r} is not a signature, such as 'void(float32[:], int64)'")
    result = signature.return_type
    is_void = result is None or type(result).__name__ == "NoneType"
    return Prototype(None if is_void else _parameter(result), (*map(_parameter, signature.args),))


def _parameter(declared: Any) -> DeclaredType:
    match type(declared).__name__:
        case "Array":
            return DeclaredType(dtype_of(declared.dtype), declared.ndim)
        case "Tuple" | "UniTuple" | "NamedTuple" | "NamedUniTuple" | "NoneType" | "Omitted":
            return DeclaredType(None)
    return DeclaredType(dtype_of(declared))


def dtype_of(declared: Any) -> np.dtype[Any]:
    """The dtype that a Numba type, or anything that NumPy takes for a dtype, stands for."""
    kind = type(declared)
    if not kind.__module__.startswith(("numba.", "gpukern.compat.")):
        return np.dtype(declared)  # type: ignore[no-any-return]
    if kind.__name__ == "Record":
        return np.dtype(declared.dtype)  # type: ignore[no-any-return]
    if kind.__name__ in ("Boolean", "Integer", "Float", "Complex", "NumberType"):
        return np.dtype(declared.name)  # type: ignore[no-any-return]
    raise NotImplementedError(f"gpukern does not support Numba's type {declared}")
