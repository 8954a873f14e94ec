"""What a kernel's author can say about derivatives."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, Final, TypeVar

from gpukern.language.functions import Function, remember_source

Data = TypeVar("Data")

JVP_ATTRIBUTE: Final = "__gpukern_jvp__"
VJP_ATTRIBUTE: Final = "__gpukern_vjp__"
"""On a helper, itself and its rule. `functools.wraps` copies that to wrappers, which have none."""


def stop_gradient(x: Data, /) -> Data:
    """The same numbers, through which no derivative passes. It works in kernels and on the host.

    >>> import gpukern as gk
    >>> gk.stop_gradient(2.0)
    2.0
    """
    from gpukern.gradients.stopping import stop_gradient as on_host

    return on_host(x)  # type: ignore[no-any-return]


def custom_jvp(helper: Callable[..., Any], /) -> Callable[[Function], Function]:
    """Gives a helper its own derivative in kernels, for both modes.

    The rule takes a tuple of the helper's arguments and a tuple of their tangents. It returns the
    helper's result and its tangent, which must be linear in the tangents.

    >>> import math, gpukern as gk
    >>> def softplus(x):
    ...     return max(x, 0) + math.log1p(math.exp(-abs(x)))
    >>> @gk.custom_jvp(softplus)
    ... def softplus_jvp(primals, tangents):
    ...     (x,), (dx,) = primals, tangents
    ...     return softplus(x), dx / (1 + math.exp(-x))
    >>> softplus_jvp((0.0,), (1.0,))[1]
    0.5
    """
    return _registrar("custom_jvp", JVP_ATTRIBUTE, helper)


def custom_vjp(helper: Callable[..., Any], /) -> Callable[[Function], Function]:
    """Gives a helper its own gradient in kernels.

    The rule takes a tuple of the helper's arguments and the cotangent of its result. It returns a
    tuple with a cotangent, or `None`, for each argument. Unless the helper has a `custom_jvp` too,
    forward mode calls the rule on unit vectors.

    >>> import gpukern as gk
    >>> def clip_gradient(x, limit):
    ...     return x
    >>> @gk.custom_vjp(clip_gradient)
    ... def clip_gradient_vjp(primals, cotangent):
    ...     _, limit = primals
    ...     return min(max(cotangent, -limit), limit), None
    >>> clip_gradient_vjp((1.0, 2.0), 5.0)
    (2.0, None)
    """
    return _registrar("custom_vjp", VJP_ATTRIBUTE, helper)


def _registrar(name: str, attribute: str, helper: object) -> Callable[[Function], Function]:
    if not isinstance(helper, FunctionType):
        raise TypeError(
            f"gk.{name} needs the Python function that the rule is for, as in "
            f"@gk.{name}(helper), not {type(helper).__name__}"
        )

    def register(rule: Function) -> Function:
        if not isinstance(rule, FunctionType):
            raise TypeError(
                f"@gk.{name}({helper.__name__}) decorates the rule, a Python function, and was "
                f"given {type(rule).__name__}"
            )
        remember_source(rule)
        setattr(helper, attribute, (helper, rule))
        return rule

    return register
