"""Functions that have their own derivative: helpers with a user's rule, and library functions.

Each becomes an IR function from numbers to numbers, and so does its rule (`ir.Derivative`). A small
array is therefore passed as its elements.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

from gpukern import ir
from gpukern.errors import CompileError, ShapeError, Span
from gpukern.frontend.rules.elementwise import has_axes
from gpukern.frontend.syntax import calls
from gpukern.frontend.syntax.activations import Activation, Callee
from gpukern.frontend.syntax.paths import Paths
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Closure,
    Compound,
    List,
    Literal,
    Memory,
    Pair,
    ReadOnly,
    Real,
    Reference,
    Table,
    Term,
    TileValue,
    Tuple,
    describe,
    form,
    is_none,
    leaves,
    map_leaves,
    run_time_leaves,
)
from gpukern.frontend.terms.conversions import as_number, cast
from gpukern.frontend.terms.emitter import Emitter, Unreachable
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.small_arrays import as_items, elements, format_shape, new_array
from gpukern.ir.nodes import with_callees
from gpukern.ir.ops import ACCESSES, EFFECTS
from gpukern.language.derivatives import JVP_ATTRIBUTE, VJP_ATTRIBUTE
from gpukern.types import Array, Space

_DEEPEST_RULE = 4
"""How many rules may enclose a call whose own rule is translated. Each order needs one more."""

_BY_VALUE = ReadOnly(
    "a helper with its own derivative cannot change its arguments", "Return a new array instead."
)
_SHARED_SPACES = Space.GLOBAL, Space.SHARED


class _Elements(Compound):
    """A small array as its numbers. The label is its shape and its element type."""


class Rules(NamedTuple):
    """A helper's rules, each a function or `None`."""

    jvp: Any
    vjp: Any


def rules_of(session: calls.Session, helper: FunctionType) -> Rules:
    found = (
        session.outside.reader.own_attribute(helper, x) for x in (JVP_ATTRIBUTE, VJP_ATTRIBUTE)
    )
    return Rules(*(x[1] if isinstance(x, tuple) and x[0] is helper else None for x in found))


def call_with_rules(
    emitter: Emitter, session: calls.Session, callee: Callee, rules: Rules, arguments: list[Term]
) -> Term:
    given = _unpacked(emitter, Tuple(tuple(arguments)), callee.scope.name)
    key = callee.function, rules, form(given)
    with calls.called_from(emitter):
        helper = session.specialisations.get(key) or _specialise(session, callee, rules, given, key)
    emitter.advice += helper.advice
    assert helper.result is not None
    result = _fresh(helper.result)
    operands, results = run_time_leaves(given), run_time_leaves(result)
    emitter.statements.append(ir.Call(helper.function, operands, results, emitter.span))
    return _packed(emitter, result)


def _specialise(
    session: calls.Session, callee: Callee, rules: Rules, given: Term, key: object
) -> calls.Specialisation:
    """The helper is known before its rules are translated, since they call it."""
    name, primals = callee.scope.name, _fresh(given)
    activation = _begin(session, callee)
    emitter = activation.emitter
    arguments = list(_items(_packed(emitter, primals, _BY_VALUE)))
    returned = calls.call_bound(activation, callee, arguments)
    result = _unpacked(emitter, returned, name)
    made: list[ir.Derivative] = []

    def derivative() -> ir.Derivative:
        if not made:
            problem = f"the rule of '{name}' needs other rules, nested too deeply"
            raise CompileError(problem, emitter.span, "Write the derivative out in the rule.")
        return made[0]

    function = _finish(activation, [primals], run_time_leaves(result))
    function = replace(function, derivative=derivative)
    known = calls.Specialisation(function, result, tuple(emitter.advice), (), 0)
    session.specialisations[key] = known
    # A rule that calls its helper is no recursion, so it starts a new stack of calls.
    enclosing = session.active[:]
    session.active[:] = [each for each in enclosing if each[0] is Rules] + [(Rules, name)]
    try:
        if len(session.active) <= _DEEPEST_RULE:
            jvp, vjp = rules
            forward = _forward_rule(session, jvp, primals, result) if jvp else None
            reverse = _reverse_rule(session, vjp, primals, result) if vjp else None
            made.append(ir.Derivative(forward, reverse))
    finally:
        session.active[:] = enclosing
    return known


def _forward_rule(
    session: calls.Session, rule: FunctionType, primals: Term, result: Term
) -> ir.Function:
    primals, result, tangents = _fresh(primals), _fresh(result), _seed(primals)
    activation = _begin(session, session.read_function(rule))
    emitter = activation.emitter
    returned = _call_rule(activation, rule, primals, tangents)
    if not isinstance(returned, Tuple) or len(returned.items) != 2:
        raise CompileError(
            f"a custom_jvp rule returns the result and its tangent, not {describe(returned)}",
            emitter.span,
            "End it with: return helper(*primals), tangent",
        )
    yields = list(_matched(emitter, result, returned.items[1], "tangent"))
    return _finish(activation, [primals, result, tangents], yields)


def _reverse_rule(
    session: calls.Session, rule: FunctionType, primals: Term, result: Term
) -> ir.Function:
    primals, result, cotangent = _fresh(primals), _fresh(result), _seed(result)
    activation = _begin(session, session.read_function(rule))
    returned = _call_rule(activation, rule, primals, cotangent)
    if not isinstance(returned, Tuple) or len(returned.items) != len(_items(primals)):
        raise CompileError(
            "a custom_vjp rule returns a tuple with a cotangent or None for each of the helper's "
            f"{len(_items(primals))} arguments, not {describe(returned)}",
            activation.emitter.span,
            "For one argument, write: return (cotangent,)",
        )
    yields = list(_matched(activation.emitter, primals, returned, "cotangent"))
    return _finish(activation, [primals, result, cotangent], yields)


def library_derivative(
    function: FunctionType, arguments: Sequence[Term], result: Term
) -> ir.Derivative | None:
    """The rule, if there is one, of a library function that was translated for these arguments."""
    from gpukern.library.derivatives import RULES

    if (rule := RULES.get(function)) is None:
        return None
    assert isinstance(rule, FunctionType)
    given = Tuple(tuple(arguments))
    terms = _fresh(given), _fresh(result), _seed(given)
    activation = _begin(calls.Session(None), calls.callee_of(rule))
    returned = calls.call_helper(activation, rule, list(terms), {})
    yields = list(_matched(activation.emitter, result, returned, "tangent"))
    return ir.Derivative(_finish(activation, terms, yields), None)


def _begin(session: calls.Session, callee: Callee) -> Activation:
    activation = Activation(session, Paths(session.emitter()), callee)
    activation.emitter.call_term = functools.partial(calls.call, activation)
    activation.at(callee.scope.node)
    return activation


def _finish(
    activation: Activation, parameters: Sequence[Term], yields: Sequence[ir.Value]
) -> ir.Function:
    emitter, name = activation.emitter, activation.scope.name
    body = ir.Region(tuple(emitter.statements), tuple(yields))
    function = ir.Function(name, run_time_leaves(*parameters), body, emitter.span)
    for op in ir.walk_ops(*(each.body for each in with_callees(function))):
        if op.has_tile:
            raise _uses_tiles(name, op.span)
        array = op.operands[0].type if op.name in ACCESSES else None
        is_shared = isinstance(array, Array) and array.space in _SHARED_SPACES
        if is_shared or EFFECTS[op.name] in (ir.Effect.WARP, ir.Effect.BLOCK):
            raise CompileError(
                f"'{name}' is, or has, a rule for derivatives, so it cannot meet other threads "
                "or use memory that they see",
                op.span,
                "Do that in the caller, and pass the numbers.",
            )
    return function


def _uses_tiles(name: str, span: Span) -> CompileError:
    return CompileError(
        f"'{name}' is, or has, a rule for derivatives, so it cannot use tiles",
        span,
        "To apply it to each element, call it from a @gk.vectorize function.",
    )


def _call_rule(activation: Activation, rule: FunctionType, *arguments: Term) -> Term:
    packed = [_packed(activation.emitter, each) for each in arguments]
    try:
        return calls.call_helper(activation, rule, packed, {})
    except Unreachable:
        raise CompileError("this rule never returns", activation.emitter.span) from None
    except CompileError as error:
        error.span = error.span or activation.emitter.span
        raise


def _items(term: Term) -> tuple[Term, ...]:
    assert isinstance(term, Compound)
    return term.items


def _with_items(term: Compound, change: Callable[[Term], Term]) -> Term:
    return replace(term, items=tuple(map(change, term.items)))


def _unpacked(emitter: Emitter, term: Term, name: str) -> Term:
    if isinstance(term, ArrayView | ArrayExpression):
        try:
            items, element = elements(emitter, term, f"a call of '{name}', which has a rule,")
        except CompileError as error:
            error.hint = "A helper with its own derivative takes numbers and small arrays."
            raise
        return _Elements(tuple(items.flat), (items.shape, element))
    if isinstance(term, TileValue):
        raise _uses_tiles(name, emitter.span)
    if isinstance(term, Memory | Closure | Reference):
        raise CompileError(
            f"'{name}' has its own derivative, so it cannot take or return {describe(term)}",
            emitter.span,
            "Use numbers, small arrays, and tuples or frozen dataclasses of them.",
        )
    if isinstance(term, Compound):
        return _with_items(term, lambda item: _unpacked(emitter, item, name))
    return term


def _packed(emitter: Emitter, term: Term, read_only: ReadOnly | None = None) -> Term:
    if isinstance(term, _Elements):
        shape, element = term.label
        array = new_array(emitter, as_items(term.items, shape), element)
        return replace(array, read_only=read_only)
    if isinstance(term, Compound):
        return _with_items(term, lambda item: _packed(emitter, item, read_only))
    return term


def _fresh(term: Term) -> Term:
    """The same term over new values. Its constants stay."""
    return map_leaves(term, lambda x: x if isinstance(x, ir.Constant) else ir.Value(x.type))


def _varies(value: ir.Value) -> bool:
    return value.scalar.is_float and not isinstance(value, ir.Constant)


def _seed(term: Term) -> Term:
    """A tangent or a cotangent: a new value for each float that may vary, and else zero."""
    if isinstance(term, Compound):
        return _with_items(term, _seed)
    if isinstance(term, Literal):
        return Literal(term.value * 0 if isinstance(term.value, int) else type(term.value)())
    if isinstance(term, Table):
        zeros = term.contents.copy()
        zeros[...] = 0
        return Table(replace(term.allocation, data=zeros.tobytes()), zeros, term.view)
    return map_leaves(term, lambda x: ir.Value(x.type) if _varies(x) else ir.constant(x.scalar, 0))


def _matched(emitter: Emitter, model: Term, given: Term, what: str) -> Iterator[ir.Value]:
    """From what a rule has returned, the derivative of each float of `model` that may vary."""
    wanted = list(filter(_varies, leaves(model)))
    if is_none(given) or not wanted:
        yield from (ir.constant(each.scalar, 0) for each in wanted)
    elif isinstance(model, Real | Pair):
        if has_axes(given):
            raise _mismatch(emitter, what, "a number", describe(given))
        parts = leaves(cast(emitter, as_number(emitter, given, f"a {what}"), Kind(model.type)))
        yield from (part for own, part in zip(leaves(model), parts, strict=True) if _varies(own))
    else:
        for pair in zip(_items(model), _items_like(emitter, model, given, what), strict=True):
            yield from _matched(emitter, *pair, what)


def _items_like(emitter: Emitter, model: Term, given: Term, what: str) -> Sequence[Term]:
    if isinstance(model, _Elements):
        items = elements(emitter, given, f"a {what}")[0]
        if items.shape != model.label[0]:
            shapes = (f"of shape {format_shape(each)}" for each in (model.label[0], items.shape))
            raise _mismatch(emitter, what, *shapes)
        return list(items.flat)
    is_alike = isinstance(given, Tuple | List if isinstance(model, Tuple | List) else type(model))
    if not is_alike or len(_items(given)) != len(_items(model)):
        raise _mismatch(emitter, what, describe(model), describe(given))
    return _items(given)


def _mismatch(emitter: Emitter, what: str, wanted: str, found: str) -> CompileError:
    problem = f"this rule returns a {what} that is {found}, for a value that is {wanted}"
    return ShapeError(problem, emitter.span, "Give it the form of its value, or None for zero.")
