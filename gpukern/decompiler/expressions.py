"""Runs the instructions of expressions on a stack of their texts.

Text, unlike a syntax tree, takes a sum of a thousand terms without recursion.
"""

from __future__ import annotations

import ast
import enum
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from gpukern.decompiler.bytecode import DecompileError, Instruction, identifier, parameters
from gpukern.decompiler.layout import Line, indented


class Precedence(enum.IntEnum):
    STATEMENT, LAMBDA, CHOICE, OR, AND, NOT, COMPARISON = range(7)
    BIT_OR, BIT_XOR, BIT_AND, SHIFT, SUM, TERM, UNARY, POWER, ATOM = range(7, 16)


_BINARY = {
    "|": Precedence.BIT_OR,
    "^": Precedence.BIT_XOR,
    "&": Precedence.BIT_AND,
    **dict.fromkeys(("<<", ">>"), Precedence.SHIFT),
    **dict.fromkeys(("+", "-"), Precedence.SUM),
    **dict.fromkeys(("*", "/", "//", "%", "@"), Precedence.TERM),
}
_UNARY = {"UNARY_NEGATIVE": "-", "UNARY_POSITIVE": "+", "UNARY_INVERT": "~"}
_CONVERSIONS = -1, ord("s"), ord("r"), ord("a")
_HAS_SPECIFICATION = 4
_serials = itertools.count()


class Underflow(Exception):
    """An instruction needs values from before the point where the stack was begun."""


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    precedence: int = Precedence.ATOM
    value: Any = None
    """That of a constant."""
    items: tuple[Expression, ...] | None = None
    """Those of a tuple or a list."""
    keywords: tuple[tuple[str | None, Expression], ...] | None = None
    """Those of a dict of keyword arguments. `**` has no name."""
    pieces: tuple[ast.expr, ...] | None = None
    """Those of an f-string."""
    conversion: int = -1
    """The `!r` that an f-string is about to apply."""
    opposite: str = ""
    """A plainer way to write `not` this."""
    definition: Sequence[Line] = ()
    """The lines of a `def`, which is an expression until it is stored."""
    is_open: bool = False
    """Whether it is a chain of comparisons that goes on."""
    serial: int = field(default_factory=lambda: next(_serials))
    """Tells which of two was evaluated first."""

    def __str__(self) -> str:
        return self.text

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


ASSERTION_ERROR = Expression("AssertionError")


def take(stack: list[Expression], count: int) -> list[Expression]:
    if count > len(stack):
        raise Underflow
    taken = stack[len(stack) - count :]
    del stack[len(stack) - count :]
    return taken


def run(instruction: Instruction, stack: list[Expression]) -> bool:
    """Applies an instruction to the stack, unless it is no part of an expression."""
    op, argument = instruction.op, instruction.argument
    if op == "COPY":
        top = take(stack, argument)
        stack += (*top, top[0])
    elif op == "SWAP":
        top = take(stack, argument)
        stack += (top[-1], *top[1:-1], top[0])
    elif result := _operate(op, argument, stack) or _build(instruction, stack):
        stack.append(result)
    else:
        return False
    return True


def _operate(op: str, argument: Any, stack: list[Expression]) -> Expression | None:
    match op:
        case "LOAD":
            return Expression(argument[1])
        case "CONSTANT":
            return constant(argument)
        case "LOAD_ASSERTION_ERROR":
            return ASSERTION_ERROR
        case "NAME":
            return Expression(f"({argument[1]} := {take(stack, 1)[0]})")
        case "LOAD_ATTR":
            return attribute(take(stack, 1)[0], argument)
        case "BINARY_SUBSCR":
            return subscript(*take(stack, 2))
        case "BINARY_OP":
            return _binary(argument, *take(stack, 2))
        case "COMPARE" | "LINK":
            left, right = take(stack, 2)
            first = left.text if left.is_open else left.within(Precedence.BIT_OR)
            second = right.within(Precedence.BIT_OR)
            negative = None if left.is_open else {"is": "is not", "in": "not in"}.get(argument)
            return Expression(
                f"{first} {argument} {second}",
                Precedence.COMPARISON,
                opposite=f"{first} {negative} {second}" if negative else "",
                is_open=op == "LINK",
            )
        case "UNARY_NOT":
            return _not(*take(stack, 1))
        case "TO_BOOL":
            return _not(_not(*take(stack, 1)))
        case "UNARY_NEGATIVE" | "UNARY_POSITIVE" | "UNARY_INVERT":
            operand = take(stack, 1)[0].within(Precedence.UNARY)
            return Expression(_UNARY[op] + operand, Precedence.UNARY)
        case "APPLY":  # what `conditions` made of a branch
            return argument(*take(stack, 1))  # type: ignore[no-any-return]
        case "CALL" | "CALL_KW" | "CALL_FUNCTION_EX":
            return _call(op, argument, stack)
    return None


def _build(instruction: Instruction, stack: list[Expression]) -> Expression | None:
    argument = instruction.argument
    match instruction.op:
        case "BUILD_TUPLE":
            return _tuple(take(stack, argument))
        case "BUILD_LIST":
            return _list(take(stack, argument))
        case "LIST_APPEND" | "LIST_EXTEND":
            whole, more = take(stack, 2)
            if instruction.op == "LIST_EXTEND":
                more = Expression(f"*{more.within(Precedence.BIT_OR)}")
            return _list([*(whole.items or ()), more])
        case "LIST_TO_TUPLE":
            return _tuple(take(stack, 1)[0].items or ())
        case "BUILD_SLICE":
            return _slice(take(stack, argument))
        case "BUILD_MAP":
            return _dict(_pairs(take(stack, 2 * argument)))
        case "BUILD_CONST_KEY_MAP":
            *values, keys = take(stack, argument + 1)
            return _dict([*zip(keys.value, values, strict=True)])
        case "MAP_ADD":
            whole, key, value = take(stack, 3)
            return _dict([*(whole.keywords or ()), (key.value, value)])
        case "DICT_MERGE":
            whole, more = take(stack, 2)
            return _dict([*(whole.keywords or ()), *(more.keywords or [(None, more)])])
        case "CONVERT_VALUE":
            (value,) = take(stack, 1)
            return Expression(value.text, value.precedence, conversion=_CONVERSIONS[argument])
        case "FORMAT_VALUE":
            operands = take(stack, 2 if argument & _HAS_SPECIFICATION else 1)
            return _formatted(_CONVERSIONS[argument % _HAS_SPECIFICATION], *operands)
        case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
            operands = take(stack, 1 if instruction.op == "FORMAT_SIMPLE" else 2)
            return _formatted(operands[0].conversion, *operands)
        case "BUILD_STRING":
            return _f_string([piece for each in take(stack, argument) for piece in _pieces(each)])
        case "FUNCTION":
            code, flags = argument
            given = {bit: take(stack, 1)[0] for bit in (4, 2, 1) if flags & bit}
            defaults, keywords, notes = (given.get(bit, Expression("")) for bit in (1, 2, 4))
            annotations = dict(_pairs(notes.items or ()))
            return function(
                code,
                instruction.body,
                defaults.items or (),
                dict(keywords.keywords or ()),
                annotations,
            )
    return None


def constant(value: object) -> Expression:
    match value:
        case tuple():
            items = tuple(map(constant, value))
            return Expression(_tuple(items).text, value=value, items=items)
        case frozenset():
            return Expression(f"{{{_listed(map(constant, value))}}}")
        case slice(start=start, stop=stop, step=step):
            bounds = (start, stop) if step is None else (start, stop, step)
            return _slice([*map(constant, bounds)])
        case complex(real=real, imag=imag) if math.copysign(1, real) < 0 and not real:
            return Expression(
                f"-{constant(complex(0, -imag)).within(Precedence.ATOM)}", Precedence.UNARY
            )
        case complex(real=0, imag=imag) if math.copysign(1, imag) < 0:
            text = f"(0 - {constant(complex(0, -imag))})"
        case int() if abs(value) > 2**64:
            text = hex(value)  # `repr` refuses very long ones
        case _:
            text = ast.unparse(ast.Constant(value))  # type: ignore[arg-type]
    return Expression(text, Precedence.UNARY if text.startswith("-") else Precedence.ATOM, value)


def attribute(owner: Expression, name: str) -> Expression:
    text = f"({owner})" if owner.text.isdigit() else owner.within(Precedence.ATOM)
    return Expression(f"{text}.{name}")


def subscript(owner: Expression, index: Expression) -> Expression:
    text = index.text[1:-1] if index.items and index.text.startswith("(") else index.text
    return Expression(f"{owner.within(Precedence.ATOM)}[{text}]")


def negate(condition: Expression) -> Expression:
    """For where only the truth counts, so that `not not x` is `x`."""
    if condition.opposite:
        return Expression(condition.opposite, Precedence.NOT, opposite=condition.text)
    return _not(condition)


def _not(operand: Expression) -> Expression:
    text = operand.within(Precedence.NOT)
    return Expression(f"not {text}", Precedence.NOT, opposite=text)


def both(word: str, first: Expression, second: Expression) -> Expression:
    precedence = Precedence.AND if word == "and" else Precedence.OR
    return Expression(f"{first.within(precedence)} {word} {second.within(precedence)}", precedence)


def choice(condition: Expression, yes: Expression, no: Expression) -> Expression:
    text = f"{yes.within(Precedence.OR)} if {condition.within(Precedence.OR)} else {no}"
    return Expression(text, Precedence.CHOICE)


def _binary(symbol: str, left: Expression, right: Expression) -> Expression:
    if symbol.endswith("="):
        return Expression(f"{left} {symbol} {right}", Precedence.STATEMENT)
    if symbol == "**":
        text = f"{left.within(Precedence.ATOM)} ** {right.within(Precedence.UNARY)}"
        return Expression(text, Precedence.POWER)
    precedence = _BINARY[symbol]
    return Expression(
        f"{left.within(precedence)} {symbol} {right.within(precedence + 1)}", precedence
    )


def _call(op: str, count: int, stack: list[Expression]) -> Expression:
    if op == "CALL" and stack and stack[-1].definition:
        decorator, defined = take(stack, 2)
        return Expression(defined.text, definition=[Line(f"@{decorator}"), *defined.definition])
    named: Sequence[tuple[str | None, Expression]]
    if op == "CALL_FUNCTION_EX":
        has_keywords = bool(stack) and stack[-1].keywords is not None
        named = (stack.pop().keywords or ()) if has_keywords else ()
        callee, packed = take(stack, 2)
        positional = [Expression(f"*{packed.within(Precedence.BIT_OR)}")]
        if packed.items is not None and packed.text.startswith("("):
            is_spread = any(each.text.startswith("*") for each in packed.items)
            if is_spread or any(name is None for name, _ in named):
                positional = list(packed.items)
    else:
        names = take(stack, 1)[0].value if op == "CALL_KW" else ()
        callee, *positional = take(stack, count + 1)
        named = [*zip(names, take(positional, len(names)), strict=True)]
    keywords = (f"{name}={value}" if name else f"**{value}" for name, value in named)
    return Expression(f"{callee.within(Precedence.ATOM)}({_listed([*positional, *keywords])})")


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _tuple(items: Sequence[Expression]) -> Expression:
    text = f"({items[0]},)" if len(items) == 1 else f"({_listed(items)})"
    return Expression(text, items=tuple(items))


def _list(items: Sequence[Expression]) -> Expression:
    return Expression(f"[{_listed(items)}]", items=tuple(items))


def _pairs(alternating: Sequence[Expression]) -> list[tuple[Any, Expression]]:
    names = (each.value for each in alternating[::2])
    return [*zip(names, alternating[1::2], strict=True)]


def _dict(pairs: Sequence[tuple[str | None, Expression]]) -> Expression:
    text = _listed(f"{key!r}: {value}" for key, value in pairs)
    return Expression(f"{{{text}}}", keywords=tuple(pairs))


def _slice(bounds: Sequence[Expression]) -> Expression:
    texts = ["" if each.text == "None" else each.within(Precedence.CHOICE) for each in bounds]
    if len(bounds) == 3:
        texts[2] = texts[2] or "None"
    return Expression(":".join(texts))


def _formatted(
    conversion: int, value: Expression, specification: Expression | None = None
) -> Expression:
    inner = ast.JoinedStr(list(_pieces(specification))) if specification else None
    return _f_string([ast.FormattedValue(ast.Name(value.within(Precedence.OR)), conversion, inner)])


def _pieces(string: Expression) -> Sequence[ast.expr]:
    return string.pieces or [ast.Constant(string.value)]


def _f_string(pieces: list[ast.expr]) -> Expression:
    return Expression(ast.unparse(ast.JoinedStr(pieces)), pieces=tuple(pieces))


def function(
    code: CodeType,
    body: list[Line],
    defaults: Sequence[object],
    keyword_defaults: Mapping[Any, object],
    annotations: Mapping[str, object],
) -> Expression:
    """A lambda, or a `def`."""
    every = parameters(code)
    positional = [each.name for each in every[: code.co_argcount]]
    values = dict(zip(reversed(positional), reversed(defaults), strict=False), **keyword_defaults)
    written = []
    for at, each in enumerate(every):
        previous = every[at - 1].kind if at else each.POSITIONAL_OR_KEYWORD
        if each.kind is each.KEYWORD_ONLY and previous < each.VAR_POSITIONAL:
            written.append("*")
        note = f": {annotations[each.name]}" if each.name in annotations else ""
        written.append(
            f"{each}{note}={values[each.name]}" if each.name in values else f"{each}{note}"
        )
        if at + 1 == code.co_posonlyargcount:
            written.append("/")
    if code.co_name == "<lambda>":
        results = [line.text.removeprefix("return ") for line in body or [Line("None")]]
        if len(results) > 1:
            raise DecompileError("a lambda in it is not one expression", code.co_firstlineno)
        return Expression(f"lambda {_listed(written)}: {results[0]}", Precedence.LAMBDA)
    name = identifier(code.co_name)
    result = f" -> {annotations['return']}" if "return" in annotations else ""
    header = Line(f"def {name}({_listed(written)}){result}:", code.co_firstlineno)
    return Expression(name, definition=[header, *indented(body)])
