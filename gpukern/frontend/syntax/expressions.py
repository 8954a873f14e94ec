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
from gpukern.frontend.rules.operators import apply_binary, apply_comparison, apply_unary
from gpukern.frontend.syntax import attributes, calls, chains, comprehensions, deferred
from gpukern.frontend.syntax.activations import Activation, Callee
from gpukern.frontend.syntax.scopes import ALWAYS, EVERYTHING, FunctionNode
from gpukern.frontend.syntax.variables import Binding, Variable
from gpukern.frontend.terms import (
    NONE,
    ArrayExpression,
    Closure,
    Conflict,
    Keywords,
    List,
    Literal,
    Memory,
    Method,
    Number,
    Range,
    Real,
    Slice,
    Static,
    Table,
    Term,
    TileValue,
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
from gpukern.frontend.terms.small_arrays import settled
from gpukern.language import func
from gpukern.types import BOOL

SYMBOLS: dict[type[ast.AST], str] = {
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


def evaluate(activation: Activation, node: ast.expr) -> Term:
    """A term that may be kept."""
    term = operand(activation, node)
    return settled(activation.emitter, term) if isinstance(term, ArrayExpression | Method) else term


def operand(activation: Activation, node: ast.expr) -> Term:
    """A term that is about to be used, and so may be an array that has no memory yet."""
    emitter = activation.emitter
    emitter.expressions += 1
    if emitter.expressions > limits.EXPRESSIONS:
        activation.at(node)
        raise calls.too_large()
    match node:
        case ast.Name():
            term = activation.read(node)
            if isinstance(term, ArrayExpression):
                activation.at(node)
                return deferred.resumed(activation, node.id, term)
            return attributes.resolve(emitter, term) if isinstance(term, Static) else term
        case ast.Constant(value):
            return Literal(value) if isinstance(value, int | float | complex) else Static(value)
        case ast.BinOp():
            return _binary(activation, node)
        case ast.Subscript():
            return _subscript(activation, node)
        case ast.Attribute(value, name):
            owner = operand(activation, value)
            activation.at(node)
            return attributes.attribute(activation, owner, activation.callee.mangled(name))
        case ast.Call():
            return _call(activation, node)
        case ast.Tuple(items):
            return Tuple(tuple(_spread(activation, items)))
        case ast.List(items):
            return List(tuple(_spread(activation, items)))
        case ast.Compare():
            return _comparison(activation, node)
        case ast.UnaryOp(ast.Not()):
            return python(test(activation, node))
        case ast.UnaryOp(operator, value):
            term = operand(activation, value)
            activation.at(node)
            return apply_unary(SYMBOLS[type(operator)], emitter, term)
        case ast.BoolOp():
            return _short_circuit(activation, node, evaluate)
        case ast.IfExp() if links := chains.long_chain(node):
            return _one_case(activation, links, chains.find_cases(activation, links))
        case ast.IfExp(condition, yes, no):
            chosen = test(activation, condition)
            return choose(
                activation,
                node,
                chosen,
                lambda: evaluate(activation, yes),
                lambda: evaluate(activation, no),
            )
        case ast.Slice(start, stop, step):
            bounds = start, stop, step
            return Slice(tuple(evaluate(activation, each) if each else NONE for each in bounds))
        case ast.NamedExpr(target, value):
            term = evaluate(activation, value)
            activation.at(target)
            activation.write(target.id, term)
            return term
        case ast.Lambda():
            return define_function(activation, node)
        case ast.ListComp() | ast.GeneratorExp():
            return comprehensions.evaluate(activation, node)
        case ast.JoinedStr():
            return _f_string(activation, node)
        case ast.Yield() | ast.YieldFrom() if activation.yielded is not None:
            activation.yielded += _yielded(activation, node)
            return NONE
    activation.at(node)
    raise unsupported_syntax(node)


def test(activation: Activation, node: ast.expr) -> ir.Value:
    """The truth of an expression. The operands of `and` and `or` here need no common type."""
    match node:
        case ast.BoolOp():
            term = _short_circuit(activation, node, lambda _, each: python(test(activation, each)))
        case ast.UnaryOp(ast.Not(), negated):
            return activation.emitter.op("not", test(activation, negated))
        case _:
            term = operand(activation, node)
    activation.at(node)
    if isinstance(term, Static) and type(term.value).__module__.startswith("gpukern"):
        problem = f"a condition needs a number, not {describe(term)}"
        raise CompileError(problem, hint=hint_for_operand(term))
    return truth(activation.emitter, term)


def choose(
    activation: Activation,
    node: ast.expr,
    condition: ir.Value,
    yes: Callable[[], Term],
    no: Callable[[], Term],
) -> Term:
    """Evaluates just one of two expressions in each thread."""
    if isinstance(condition, ir.Constant):
        return yes() if condition.value else no()
    paths, result = activation.paths, Variable("", ALWAYS)
    activation.at(node)
    span = activation.emitter.span
    then = paths.arm(lambda: paths.bind(result, Binding(yes(), span)))
    otherwise = paths.arm(lambda: paths.bind(result, Binding(no(), span)))
    activation.emitter.span = span
    paths.merge(condition, then, otherwise, lambda _: EVERYTHING)
    paths.forget([result])
    if result.binding is None:
        raise Unreachable
    term = result.binding.term
    if isinstance(term, Conflict):
        raise CompileError(f"this expression {term.problem}", hint=term.hint)
    return term


def _one_case(activation: Activation, links: list[ast.IfExp], cases: chains.Cases) -> Term:
    if len(cases.numbers) == 1:
        (number,) = cases.numbers
        return evaluate(activation, links[number].body if number < len(links) else links[-1].orelse)
    is_first, halves = cases.halves(activation)
    first, second = (functools.partial(_one_case, activation, links, half) for half in halves)
    return choose(activation, links[0], is_first, first, second)


def _short_circuit(
    activation: Activation, node: ast.BoolOp, read: Callable[[Activation, ast.expr], Term]
) -> Term:
    is_and = isinstance(node.op, ast.And)
    values = list(node.values)
    while isinstance(last := values[-1], ast.BoolOp) and type(last.op) is type(node.op):
        values[-1:] = last.values  # `a or (b or c)` need not nest
    result = read(activation, values[0])
    for following in values[1:]:
        second = functools.partial(read, activation, following)
        result = _unless_decided(activation, node, result, is_and, second)
    return result


def _unless_decided(
    activation: Activation, node: ast.expr, first: Term, is_and: bool, second: Callable[[], Term]
) -> Term:
    """`first and second()`, or `first or second()`."""
    activation.at(node)
    condition = truth(activation.emitter, first)
    if isinstance(first, Real) and first.type is BOOL:
        first = real(ir.constant(BOOL, not is_and), first.weak)
    if is_and:
        return choose(activation, node, condition, second, lambda: first)
    return choose(activation, node, condition, lambda: first, second)


def _comparison(activation: Activation, node: ast.Compare) -> Term:
    def link(left: Term, position: int) -> Term:
        right = operand(activation, node.comparators[position])
        activation.at(node)
        result = _relate(activation, node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return settled(activation.emitter, result) if position else result
        return _unless_decided(activation, node, result, True, lambda: link(right, position + 1))

    return link(operand(activation, node.left), 0)


def _relate(activation: Activation, operator: ast.cmpop, left: Term, right: Term) -> Term:
    emitter = activation.emitter
    match operator, left, right:
        case ast.Is() | ast.IsNot(), _, _:
            holds = identical(emitter, left, right)
        case ast.In() | ast.NotIn(), Static(str() as part), Static(str() as whole):
            holds = ir.constant(BOOL, part in whole)
        case ast.In() | ast.NotIn(), _, _:
            holds = sequences.contains(emitter, right, left)
        case _:
            return apply_comparison(SYMBOLS[type(operator)], emitter, left, right)
    return python(holds if isinstance(operator, ast.Is | ast.In) else emitter.op("not", holds))


def _binary(activation: Activation, node: ast.BinOp) -> Term:
    """A long sum leans to the left, so that side is walked without recursion."""
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    result = operand(activation, chain[-1].left)
    for link in reversed(chain):
        right = operand(activation, link.right)
        activation.at(link)
        result = apply_binary(SYMBOLS[type(link.op)], activation.emitter, result, right)
    return result


def _subscript(activation: Activation, node: ast.Subscript) -> Term:
    owner, key = evaluate(activation, node.value), evaluate(activation, node.slice)
    activation.at(node)
    return get_item(activation, owner, key, activation.text(node.value))


def get_item(activation: Activation, owner: Term, key: Term, name: str) -> Term:
    emitter = activation.emitter
    if own := protocols.invoke(emitter, owner, "__getitem__", key):
        return own
    match owner:
        case Memory() | Table():
            return arrays.get_item(emitter, owner, sequences.as_sequence(emitter, key), name)
        case TileValue():
            from gpukern.frontend.rules.tiles.methods import subscript

            return subscript(emitter, owner, key)
        case Tuple() | List():
            return sequences.tuple_item(emitter, owner, key, name)
        case Range():
            return sequences.range_item(emitter, owner, key, name)
        case Static(enum.EnumType() as members) if isinstance(getattr(key, "value", 0), str):
            assert isinstance(key, Static)
            return activation.session.outside.attribute(members, key.value)
        case Static(value) if is_kernel(value):
            raise uncallable(value)
    hint = hint_for_operand(owner)
    if isinstance(owner, Number):
        hint = "Pass an array, or drop the subscript. Each index takes one dimension away."
    elif protocols.is_object(owner):
        hint = "It is not a tuple. Name a field, or define __getitem__ in its class."
    raise CompileError(f"'{name}' is {describe(owner)}, which cannot be indexed", hint=hint)


def _spread(
    activation: Activation,
    nodes: list[ast.expr],
    read: Callable[[Activation, ast.expr], Term] = evaluate,
) -> list[Term]:
    terms: list[Term] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            term = evaluate(activation, node.value)
            activation.at(node)
            terms += sequences.listed(activation.emitter, term, "unpacking with *")
        else:
            terms.append(read(activation, node))
    return terms


def _call(activation: Activation, node: ast.Call) -> Term:
    function = operand(activation, node.func)
    activation.at(node)
    name = activation.text(node.func)
    # This comes first, or an argument's error would hide it.
    calls.require_callable(activation, function, name)
    arguments = _spread(activation, node.args, operand)
    keywords: dict[str, Term] = {}
    for keyword in node.keywords:
        term = operand(activation, keyword.value)
        activation.at(keyword)
        if keyword.arg is None and not isinstance(term, Keywords):
            raise CompileError(f"** needs a function's own **kwargs, not {describe(term)}")
        given = Keywords((term,), (keyword.arg,)) if keyword.arg else term
        assert isinstance(given, Keywords)
        if repeated := keywords.keys() & given.label:
            raise CompileError(f"{name}() got the argument '{min(repeated)}' twice")
        keywords.update(zip(given.label, given.items, strict=True))
    activation.at(node)
    return calls.call(activation, function, arguments, keywords, name)


def define_function(activation: Activation, node: FunctionNode) -> Term:
    decorators = [evaluate(activation, each) for each in getattr(node, "decorator_list", ())]
    defaults = (*node.args.defaults, *filter(None, node.args.kw_defaults))
    values = tuple(evaluate(activation, each) for each in defaults)
    activation.at(node)
    outer = activation.callee
    function: Term = Closure(
        values, Callee(activation.scope.nested[node], outer.source, outer.function, activation)
    )
    for decorator in reversed(decorators):
        if not (isinstance(decorator, Static) and decorator.value is func):
            calls.require_callable(activation, decorator, "the decorator")
            function = calls.call(activation, decorator, [function], {}, "the decorator")
    return function


def _yielded(activation: Activation, node: ast.Yield | ast.YieldFrom) -> tuple[Term, ...]:
    term = evaluate(activation, node.value) if node.value else NONE
    activation.at(node)
    if activation.paths.depth != activation.depth:
        raise CompileError(
            "what __iter__ yields must not depend on a branch or a loop at run time",
            hint="Yield each item unconditionally, or return iter(...) of a tuple or a range.",
        )
    return (
        (term,)
        if isinstance(node, ast.Yield)
        else sequences.listed(activation.emitter, term, "yield")
    )


def _f_string(activation: Activation, node: ast.JoinedStr) -> Term:
    pieces = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            term = evaluate(activation, part.value)
            spec = evaluate(activation, part.format_spec) if part.format_spec else Static("")
            activation.at(node)
            conversion = chr(part.conversion) if part.conversion >= 0 else ""
            pieces += printing.formatted(activation.emitter, term, conversion, spec)
        else:
            pieces += printing.formatted(
                activation.emitter, evaluate(activation, part), "s", Static("")
            )
    return printing.text_of(pieces)
