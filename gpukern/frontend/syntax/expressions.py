"""Expressions, each to the term that it stands for."""

from __future__ import annotations

import ast
import enum
import functools
from collections.abc import Callable

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend import limits
from gpukern.frontend.rules import arrays, printing, sequences
from gpukern.frontend.rules.comparisons import identical
from gpukern.frontend.rules.operator_module import apply_binary, apply_comparison, apply_unary
from gpukern.frontend.syntax import attributes, calls, chains
from gpukern.frontend.syntax.frames import Callee, Frame
from gpukern.frontend.syntax.paths import Binding, Variable
from gpukern.frontend.syntax.scopes import ALWAYS, EVERYTHING, Definition
from gpukern.frontend.terms import (
    NONE,
    Closure,
    Conflict,
    Keywords,
    Literal,
    Memory,
    Number,
    Range,
    Real,
    Slice,
    Static,
    Table,
    Term,
    Tuple,
    describe,
    protocols,
    python,
    real,
)
from gpukern.frontend.terms.conversions import truth
from gpukern.frontend.terms.emitter import Unreachable
from gpukern.frontend.terms.mistakes import (
    hint_for_operand,
    is_kernel,
    uncallable,
    unsupported_syntax,
)
from gpukern.language import func
from gpukern.types import BOOL

_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.MatMult: "@",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.UAdd: "+",
    ast.USub: "-",
    ast.Invert: "~",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def evaluate(frame: Frame, node: ast.expr) -> Term:
    emitter = frame.emitter
    emitter.expressions += 1
    if emitter.expressions > limits.EXPRESSIONS:
        frame.at(node)
        raise calls.too_large()
    match node:
        case ast.Name():
            term = frame.read(node)
            return attributes.resolve(emitter, term) if isinstance(term, Static) else term
        case ast.Constant(value):
            return Literal(value) if isinstance(value, int | float | complex) else Static(value)
        case ast.BinOp():
            return _binary(frame, node)
        case ast.Subscript():
            return _subscript(frame, node)
        case ast.Attribute(value, name):
            owner = evaluate(frame, value)
            frame.at(node)
            return attributes.attribute(frame, owner, frame.callee.mangled(name))
        case ast.Call():
            return _call(frame, node)
        case ast.Tuple(items):
            return Tuple(tuple(_spread(frame, items)))
        case ast.Compare():
            return _comparison(frame, node)
        case ast.UnaryOp(ast.Not()):
            return python(test(frame, node))
        case ast.UnaryOp(operator, operand):
            term = evaluate(frame, operand)
            frame.at(node)
            return apply_unary(_SYMBOLS[type(operator)], emitter, term)
        case ast.BoolOp():
            return _short_circuit(frame, node, evaluate)
        case ast.IfExp() if links := chains.long_chain(node):
            return _one_case(frame, links, chains.find_cases(frame, links))
        case ast.IfExp(condition, yes, no):
            chosen = test(frame, condition)
            return choose(
                frame, node, chosen, lambda: evaluate(frame, yes), lambda: evaluate(frame, no)
            )
        case ast.Slice(start, stop, step):
            bounds = start, stop, step
            return Slice(tuple(evaluate(frame, each) if each else NONE for each in bounds))
        case ast.NamedExpr(target, value):
            term = evaluate(frame, value)
            frame.at(target)
            frame.write(target.id, term)
            return term
        case ast.Lambda():
            return define_function(frame, node)
        case ast.JoinedStr():
            return _f_string(frame, node)
        case ast.Yield() | ast.YieldFrom() if frame.yielded is not None:
            frame.yielded += _yielded(frame, node)
            return NONE
    frame.at(node)
    raise unsupported_syntax(node)


def test(frame: Frame, node: ast.expr) -> ir.Value:
    """The truth of an expression. The operands of `and` and `or` here need no common type."""
    match node:
        case ast.BoolOp():
            term = _short_circuit(frame, node, lambda _, each: python(test(frame, each)))
        case ast.UnaryOp(ast.Not(), operand):
            value = test(frame, operand)
            return frame.emitter.op("not", value)
        case _:
            term = evaluate(frame, node)
    frame.at(node)
    if isinstance(term, Static) and type(term.value).__module__.startswith("gpukern"):
        problem = f"a condition needs a number, not {describe(term)}"
        raise CompileError(problem, hint=hint_for_operand(term))
    return truth(frame.emitter, term)


def choose(
    frame: Frame,
    node: ast.expr,
    condition: ir.Value,
    yes: Callable[[], Term],
    no: Callable[[], Term],
) -> Term:
    """Evaluates just one of two expressions in each thread."""
    if isinstance(condition, ir.Constant):
        return yes() if condition.value else no()
    paths, result = frame.paths, Variable("", ALWAYS)
    frame.at(node)
    span = frame.emitter.span
    then = paths.arm(lambda: paths.bind(result, Binding(yes(), span)))
    otherwise = paths.arm(lambda: paths.bind(result, Binding(no(), span)))
    frame.emitter.span = span
    paths.merge(condition, then, otherwise, lambda _: EVERYTHING)
    paths.forget([result])
    if result.binding is None:
        raise Unreachable
    term = result.binding.term
    if isinstance(term, Conflict):
        raise CompileError(f"this expression {term.problem}", hint=term.hint)
    return term


def _one_case(frame: Frame, links: list[ast.IfExp], cases: chains.Cases) -> Term:
    if len(cases.numbers) == 1:
        (number,) = cases.numbers
        return evaluate(frame, links[number].body if number < len(links) else links[-1].orelse)
    is_first, halves = cases.halves(frame)
    first, second = (functools.partial(_one_case, frame, links, half) for half in halves)
    return choose(frame, links[0], is_first, first, second)


def _short_circuit(
    frame: Frame, node: ast.BoolOp, operand: Callable[[Frame, ast.expr], Term]
) -> Term:
    is_and = isinstance(node.op, ast.And)
    values = list(node.values)
    while isinstance(last := values[-1], ast.BoolOp) and type(last.op) is type(node.op):
        values[-1:] = last.values  # `a or (b or c)` need not nest
    result = operand(frame, values[0])
    for following in values[1:]:
        result = _unless_decided(frame, node, result, is_and, lambda: operand(frame, following))  # noqa: B023
    return result


def _unless_decided(
    frame: Frame, node: ast.expr, first: Term, is_and: bool, second: Callable[[], Term]
) -> Term:
    """`first and second()`, or `first or second()`."""
    frame.at(node)
    condition = truth(frame.emitter, first)
    if isinstance(first, Real) and first.type is BOOL:
        first = real(ir.constant(BOOL, not is_and), first.weak)
    if is_and:
        return choose(frame, node, condition, second, lambda: first)
    return choose(frame, node, condition, lambda: first, second)


def _comparison(frame: Frame, node: ast.Compare) -> Term:
    def link(left: Term, position: int) -> Term:
        right = evaluate(frame, node.comparators[position])
        frame.at(node)
        result = _relate(frame, node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return result
        return _unless_decided(frame, node, result, True, lambda: link(right, position + 1))

    return link(evaluate(frame, node.left), 0)


def _relate(frame: Frame, operator: ast.cmpop, left: Term, right: Term) -> Term:
    emitter = frame.emitter
    match operator, left, right:
        case ast.Is() | ast.IsNot(), _, _:
            holds = identical(emitter, left, right)
        case ast.In() | ast.NotIn(), Static(str() as part), Static(str() as whole):
            holds = ir.constant(BOOL, part in whole)
        case ast.In() | ast.NotIn(), _, _:
            holds = sequences.contains(emitter, right, left)
        case _:
            return apply_comparison(_SYMBOLS[type(operator)], emitter, left, right)
    return python(holds if isinstance(operator, ast.Is | ast.In) else emitter.op("not", holds))


def _binary(frame: Frame, node: ast.BinOp) -> Term:
    """A long sum leans to the left, so that side is walked without recursion."""
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    result = evaluate(frame, chain[-1].left)
    for link in reversed(chain):
        right = evaluate(frame, link.right)
        frame.at(link)
        result = operate(frame, link.op, result, right)
    return result


def operate(
    frame: Frame, operator: ast.operator, left: Term, right: Term, in_place: bool = False
) -> Term:
    return apply_binary(_SYMBOLS[type(operator)], frame.emitter, left, right, in_place)


def _subscript(frame: Frame, node: ast.Subscript) -> Term:
    owner, key = evaluate(frame, node.value), evaluate(frame, node.slice)
    frame.at(node)
    return get_item(frame, owner, key, frame.text(node.value))


def get_item(frame: Frame, owner: Term, key: Term, name: str) -> Term:
    emitter = frame.emitter
    if own := protocols.invoke(emitter, owner, "__getitem__", key):
        return own
    match owner:
        case Memory() | Table():
            return arrays.get_item(emitter, owner, sequences.as_sequence(emitter, key), name)
        case Tuple():
            return sequences.tuple_item(emitter, owner, key, name)
        case Range():
            return sequences.range_item(emitter, owner, key, name)
        case Static(enum.EnumType() as members) if isinstance(getattr(key, "value", 0), str):
            assert isinstance(key, Static)
            return frame.session.outside.attribute(members, key.value)
        case Static(value) if is_kernel(value):
            raise uncallable(value)
    hint = hint_for_operand(owner)
    if isinstance(owner, Number):
        hint = "Pass an array, or drop the subscript. Each index takes one dimension away."
    raise CompileError(f"'{name}' is {describe(owner)}, which cannot be indexed", hint=hint)


def _spread(frame: Frame, nodes: list[ast.expr]) -> list[Term]:
    terms: list[Term] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            term = evaluate(frame, node.value)
            frame.at(node)
            terms += sequences.listed(frame.emitter, term, "unpacking with *")
        else:
            terms.append(evaluate(frame, node))
    return terms


def _call(frame: Frame, node: ast.Call) -> Term:
    function = evaluate(frame, node.func)
    frame.at(node)
    name = frame.text(node.func)
    calls.require_callable(frame, function, name)  # first, or an argument's error would hide it
    arguments = _spread(frame, node.args)
    keywords: dict[str, Term] = {}
    for keyword in node.keywords:
        term = evaluate(frame, keyword.value)
        frame.at(keyword)
        if keyword.arg is None and not isinstance(term, Keywords):
            raise CompileError(f"** needs a function's own **kwargs, not {describe(term)}")
        given = Keywords((term,), (keyword.arg,)) if keyword.arg else term
        assert isinstance(given, Keywords)
        if repeated := keywords.keys() & given.label:
            raise CompileError(f"{name}() got the argument '{min(repeated)}' twice")
        keywords.update(zip(given.label, given.items, strict=True))
    frame.at(node)
    return calls.call(frame, function, arguments, keywords, name)


def define_function(frame: Frame, node: Definition) -> Term:
    decorators = [evaluate(frame, each) for each in getattr(node, "decorator_list", ())]
    defaults = (*node.args.defaults, *filter(None, node.args.kw_defaults))
    values = tuple(evaluate(frame, each) for each in defaults)
    frame.at(node)
    outer = frame.callee
    function: Term = Closure(
        values, Callee(frame.scope.nested[node], outer.source, outer.function, frame)
    )
    for decorator in reversed(decorators):
        if not (isinstance(decorator, Static) and decorator.value is func):
            calls.require_callable(frame, decorator, "the decorator")
            function = calls.call(frame, decorator, [function], {}, "the decorator")
    return function


def _yielded(frame: Frame, node: ast.Yield | ast.YieldFrom) -> tuple[Term, ...]:
    term = evaluate(frame, node.value) if node.value else NONE
    frame.at(node)
    if frame.paths.depth != frame.depth:
        raise CompileError(
            "what __iter__ yields must not depend on a branch or a loop at run time",
            hint="Yield each item unconditionally, or return iter(...) of a tuple or a range.",
        )
    return (
        (term,) if isinstance(node, ast.Yield) else sequences.listed(frame.emitter, term, "yield")
    )


def _f_string(frame: Frame, node: ast.JoinedStr) -> Term:
    pieces = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            term = evaluate(frame, part.value)
            spec = evaluate(frame, part.format_spec) if part.format_spec else Static("")
            frame.at(node)
            conversion = chr(part.conversion) if part.conversion >= 0 else ""
            pieces += printing.formatted(frame.emitter, term, conversion, spec)
        else:
            pieces += printing.formatted(frame.emitter, evaluate(frame, part), "s", Static(""))
    return printing.text_of(pieces)
