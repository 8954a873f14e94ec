"""Helper functions, compile-time parameters and unrolled loops."""

import linecache
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from gpukern.captures import SOURCE_ATTRIBUTE

Function = TypeVar("Function", bound=Callable[..., Any])
Constant = TypeVar("Constant")


class Const(Any):  # type: ignore[misc]
    """Marks a kernel parameter as a compile-time value: a number, dtype, tuple or function.

    Each value gets its own code.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def apply(function: gk.Const, a):
    ...     a[gk.grid(1)] = function(a[gk.grid(1)])
    >>> a = np.array([-1, 2])
    >>> apply.forall(2)(abs, a); a
    array([1, 2])
    """


def func(function: Function) -> Function:
    """Marks a function that kernels call. It stays an ordinary Python function.

    Kernels may call undecorated functions too. A decorated one keeps its source text, so
    errors quote it after its file has changed, and in a process that received it by pickle.

    >>> import gpukern as gk
    >>> @gk.func
    ... def lerp(a, b, t):
    ...     return a + t * (b - a)
    >>> lerp(2.0, 4.0, 0.5)
    3.0
    """
    if not isinstance(function, FunctionType):
        raise TypeError(f"@gk.func needs a Python function, not {type(function).__name__}")
    remember_source(function)
    return function


def _of_wrapped(name: str, is_readable: bool = True) -> Any:
    def read(self: Any) -> Any:
        return getattr(self.__wrapped__, name)

    def write(self: Any, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    return property(read if is_readable else None, write)


class Decorated:
    """What a decorator makes of a function. Setting its defaults or code sets the function's."""

    __defaults__ = _of_wrapped("__defaults__")
    __kwdefaults__ = _of_wrapped("__kwdefaults__")
    # Libraries take whatever has code for a plain function.
    __code__ = _of_wrapped("__code__", is_readable=False)


def static(iterable: Constant, /) -> Constant:
    """Unrolls the loop over an iterable of constant length. In plain Python it changes nothing.

    The body is compiled once for each item, so the numbers of a range are constants in it.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def lengths(arrays, out):
    ...     for k in gk.static(range(len(arrays))):
    ...         out[k] = arrays[k].size  # The arrays may differ in type, since k is a constant.
    >>> out = np.zeros(2, int)
    >>> lengths[1, 1]((np.ones(3), np.ones((2, 2), bool)), out); out
    array([3, 4])
    """
    return iterable


def remember_source(function: Callable[..., Any]) -> None:
    """Keeps on a function the name of its file, and the lines that the file has now."""
    if not isinstance(function, FunctionType):
        return
    filename = function.__code__.co_filename
    # functools.wraps copies the attribute to a wrapper, which may be in another file.
    if getattr(function, SOURCE_ATTRIBUTE, (None,))[0] != filename:
        linecache.checkcache(filename)
        if lines := linecache.getlines(filename, function.__globals__):
            setattr(function, SOURCE_ATTRIBUTE, (filename, lines))
