"""`@vectorize` and `@guvectorize`."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from gpukern.jit.kernel import read_options
from gpukern.signature import Options
from gpukern.ufunc.definition import REORDERABLE, Definition, parameters_of, read_signatures
from gpukern.ufunc.layout import Layout, parse_layout
from gpukern.ufunc.wrapper import Ufunc

Signatures = str | Sequence[str | Sequence[DTypeLike]] | None
Decorator = Callable[[Callable[..., Any]], Ufunc]


class Settings(TypedDict, total=False):
    target: str
    fallback: Literal["python"] | None
    checks: bool
    fastmath: bool | Literal["strict"]
    default_float: DTypeLike | None
    cache: bool


@overload
def vectorize(
    signatures: Callable[..., Any], *, identity: Any = None, **settings: Unpack[Settings]
) -> Ufunc: ...


@overload
def vectorize(
    signatures: Signatures = None, *, identity: Any = None, **settings: Unpack[Settings]
) -> Decorator: ...


def vectorize(
    signatures: Callable[..., Any] | Signatures = None,
    *,
    identity: Any = None,
    target: str = "auto",
    fallback: Literal["python"] | None = None,
    checks: bool = True,
    fastmath: bool | Literal["strict"] = False,
    default_float: DTypeLike | None = None,
    cache: bool = True,
) -> Ufunc | Decorator:
    """Makes a function of numbers behave as a NumPy ufunc. It may return a tuple of them.

    Without `signatures`, such as `["float32(float32, float32)"]`, it is compiled for the types of
    each call. An `identity` starts a reduction, and lets a device run that as a tree. With
    `fallback="python"`, a function that cannot be compiled runs in Python. The other arguments
    are those of `@kernel`.

    >>> import numpy as np, gpukern as gk
    >>> @gk.vectorize
    ... def clipped_ratio(x, y):
    ...     return min(x / y, 1) if y else 0
    >>> clipped_ratio(np.float32([1, 2, 3]), np.float32([[2], [0]]))
    array([[0.5, 1. , 1. ],
           [0. , 0. , 0. ]], dtype=float32)
    """
    options = read_options(target, checks, fastmath, default_float, cache)
    function, signatures = (signatures, None) if callable(signatures) else (None, signatures)
    decorate = decorator(None, signatures, options, target, cache, fallback, identity)
    return decorate if function is None else decorate(function)


def guvectorize(
    layout: str,
    types: Signatures = None,
    *,
    target: str = "auto",
    fallback: Literal["python"] | None = None,
    checks: bool = True,
    fastmath: bool | Literal["strict"] = False,
    default_float: DTypeLike | None = None,
    cache: bool = True,
) -> Decorator:
    """Makes a function of small arrays a generalised ufunc, which loops over their leading axes.

    The outputs are the last parameters, and a scalar one is written as `out[0]`. Without `types`,
    such as `["void(float32[:], float32[:])"]`, a new output has the inputs' promoted type.

    >>> import numpy as np, gpukern as gk
    >>> @gk.guvectorize("(n),(n)->()")
    ... def dot(x, y, out):
    ...     total = 0
    ...     for a, b in zip(x, y):
    ...         total += a * b
    ...     out[0] = total
    >>> dot(np.arange(6).reshape(2, 3), [1, 0, -2]).tolist()
    [-4, -7]
    """
    if not isinstance(layout, str):
        raise TypeError(
            "guvectorize takes the layout first and the types after it, as in "
            "@gk.guvectorize('(n)->()', ['void(float32[:], float32[:])'])"
        )
    options = read_options(target, checks, fastmath, default_float, cache)
    return decorator(parse_layout(layout), types, options, target, cache, fallback)


def decorator(
    layout: Layout | None,
    signatures: Any,
    options: Options,
    target: str = "auto",
    cache: bool = True,
    fallback: str | None = None,
    identity: Any = None,
) -> Decorator:
    if fallback not in (None, "python"):
        raise ValueError(f"fallback must be None or 'python', not {fallback!r}")
    if not isinstance(identity, numbers.Number | np.generic | None) and identity != REORDERABLE:
        raise TypeError(f"identity must be a number, None or {REORDERABLE!r}, not {identity!r}")

    def decorate(function: Callable[..., Any]) -> Ufunc:
        if not isinstance(function, FunctionType):
            raise TypeError(
                f"a ufunc is made of a Python function, not {type(function).__name__}; "
                "call it from a def or a lambda"
            )
        parameters = parameters_of(function)
        if layout and len(parameters) != len(layout.cores):
            raise TypeError(
                f"{function.__name__}({', '.join(parameters)}) needs a parameter for each input "
                f"and output of {layout}: {len(layout.cores)} in all"
            )
        declared = read_signatures(signatures, function, layout)
        falls_back = fallback is not None
        return Ufunc(
            Definition(function, layout, declared, identity, target, options, cache, falls_back)
        )

    return decorate
