"""Calls of gpukern's ufuncs: the function is a helper, between the casts of the ufunc's loop."""

from __future__ import annotations

import functools
from typing import Any

from gpukern.captures import LOOP_METHOD
from gpukern.errors import CompileError
from gpukern.frontend.rules import elementwise
from gpukern.frontend.syntax import calls
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.terms import Number, Static, Term, Tuple, number_of
from gpukern.frontend.terms.conversions import as_element, as_number, cast, convert_all
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.small_arrays import settled
from gpukern.types import FLOAT64, INT64, Complex, Record, Scalar

_WEAK = {1: int, 2: float, 3: complex}
_choosing: set[int] = set()
"""The ufuncs that are choosing a loop. One thread translates at a time."""


def is_ufunc(value: object) -> bool:
    return hasattr(type(value), LOOP_METHOD)


def call_ufunc(
    activation: Activation, ufunc: Any, arguments: list[Term], keywords: dict[str, Term], name: str
) -> Term:
    emitter = activation.emitter
    if keywords:
        raise CompileError(f"in a kernel, the ufunc {name}() takes no keywords")
    if getattr(ufunc, "signature", None) and not all(isinstance(x, Number) for x in arguments):
        raise CompileError(
            f"a kernel cannot call the generalised ufunc {name}()",
            hint=f"Call its function, {name}.__wrapped__, with views for its outputs.",
        )
    on_numbers = functools.partial(_on_numbers, activation, ufunc, name)
    result = elementwise.apply(emitter, on_numbers, arguments, f"{name}()")
    return settled(emitter, result) if isinstance(result, Tuple) else result


def _on_numbers(activation: Activation, ufunc: Any, name: str, *terms: Term) -> Term:
    emitter = activation.emitter
    arguments = [as_number(emitter, each, f"the ufunc {name}()") for each in terms]
    kinds = list(map(emitter.promotion.kind, arguments))
    operands = [_WEAK[k.category] if k.weak and k.category else k.type.dtype for k in kinds]
    function, options, loop = _choose_loop(emitter, ufunc, operands, name)
    classes = loop.kinds
    inputs: list[Term] = [
        _as_input(emitter, *each, options.default_float)
        for each in zip(arguments, classes, strict=False)
    ]
    result = calls.call_helper(activation, function, inputs, {}, options)
    results = result.items if isinstance(result, Tuple) else (result,)
    outputs = [
        cast(emitter, as_number(emitter, each, f"the result of {name}()"), _kind(emitter, cls))
        for each, cls in zip(results, classes[len(inputs) :], strict=True)
    ]
    return outputs[0] if len(outputs) == 1 else Tuple(tuple(outputs))


def _choose_loop(emitter: Emitter, ufunc: Any, operands: list[Any], name: str) -> Any:
    """The ufunc translates its function to choose, and so may come to this call again."""
    if id(ufunc) in _choosing:
        raise CompileError(f"kernels do not support recursion ({name})", hint="Write a loop.")
    _choosing.add(id(ufunc))
    try:
        return getattr(ufunc, LOOP_METHOD)(operands)
    except TypeError as error:
        raise CompileError(f"a kernel cannot call {name}() like this: {error}") from None
    except CompileError as error:
        error.calls.insert(0, emitter.span)
        raise
    finally:
        _choosing.remove(id(ufunc))


def _kind(emitter: Emitter, cls: type) -> Kind:
    element = as_element(emitter, Static(cls), "a ufunc")
    assert not isinstance(element, Record)
    return Kind(element)


def _as_input(emitter: Emitter, term: Term, cls: type, default_float: Scalar | None) -> Number:
    """A Python number stays one where the loop has its class, at the ufunc's own precision."""
    part = default_float or FLOAT64
    weak: dict[type, Scalar | Complex] = {int: INT64, float: part, complex: Complex(part)}
    kind = Kind(weak[cls], weak=True) if cls in weak else _kind(emitter, cls)
    return number_of(convert_all(emitter, as_number(emitter, term, "a ufunc"), kind), kind.weak)
