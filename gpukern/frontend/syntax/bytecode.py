"""Tells whether a definition is the one from which Python made a function."""

import __future__

import ast
import dis
import itertools
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType

from gpukern.frontend.syntax.scopes import FunctionNode


def compiles_to(node: FunctionNode, function: FunctionType, lines: Sequence[str]) -> bool:
    """`lines` are those of the file in which `node` was found."""
    code = function.__code__
    try:
        if _is_rewritten(code):
            return _agrees_outside_asserts(node, _compile(node, code, ()), code)
        return any(
            _contents(_compile(node, code, imports)) == _contents(code)
            for imports in _guess_imports(function, lines)
        )
    except SyntaxError:
        return False


def _guess_imports(function: FunctionType, lines: Sequence[str]) -> Iterator[Iterable[str]]:
    """`name.method()` compiles differently if its file imports `name`. The cheap guesses first."""
    namespace = function.__globals__
    yield [n for n in function.__code__.co_names if isinstance(namespace.get(n), ModuleType)]
    yield ()  # a notebook compiles each statement apart
    pending: list[ast.AST] = [ast.parse("".join(lines))]
    names = set()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            pending += ast.iter_child_nodes(node)
    yield names


def _compile(node: FunctionNode, code: CodeType, imports: Iterable[str]) -> CodeType:
    """The code of a definition, among the same closure variables and in the same class."""
    scopes = code.co_qualname.split(".")
    classes = [a for a, b in itertools.pairwise(scopes) if "<locals>" not in (a, b)]
    owner = classes[-1] if classes and classes[-1].isidentifier() else "_"
    text = "".join(f"import {name}\n" for name in imports if name.isidentifier())
    text += f"class {owner}:\n def outer({', '.join(code.co_freevars)}):\n  global _"
    module = ast.parse(text)
    outer = module.body[-1].body[0]  # type: ignore[attr-defined]
    if isinstance(node, ast.Lambda):
        outer.body = [ast.copy_location(ast.Expr(node), node)]
    elif node.name in code.co_freevars:
        outer.body = [node]
    else:
        outer.body[0].names = [node.name]
        outer.body.append(node)
    flags = code.co_flags & __future__.annotations.compiler_flag
    compiled: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in ("class", "outer", "definition"):
        compiled = _nested(compiled)[-1]
    return compiled


def _nested(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


def _parameters(code: CodeType) -> object:
    count = code.co_argcount + code.co_kwonlyargcount
    return code.co_varnames[:count], code.co_argcount, code.co_posonlyargcount


def _contents(code: CodeType) -> object:
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, list(map(_constant, code.co_consts)), names, _parameters(code)


def _constant(value: object) -> object:
    """A form in which 1, 1.0 and True differ, and so do the two zeros."""
    if isinstance(value, CodeType):
        return _contents(value)
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_constant, value))
    if isinstance(value, str):
        return value.rpartition("<locals>.")[2]  # a nested class holds its qualified name
    return value if type(value) is int else (type(value), repr(value))


def _is_rewritten(code: CodeType) -> bool:
    return "@pytest_ar" in code.co_names or any(map(_is_rewritten, _nested(code)))


def _agrees_outside_asserts(node: FunctionNode, fresh: CodeType, code: CodeType) -> bool:
    """pytest compiles the `assert` statements of a test file its own way."""
    skipped = {
        line - fresh.co_firstlineno
        for each in ast.walk(node)
        if isinstance(each, ast.Assert)
        for line in range(each.lineno, (each.end_lineno or 0) + 1)
    }
    first, second = (_outline(each, each.co_firstlineno, skipped) for each in (fresh, code))
    return first == second


def _outline(code: CodeType, first_line: int, skipped: set[int]) -> object:
    """The names, constants and operators of a code object, each with the place where it ends."""
    steps = set()
    for step in dis.get_instructions(code):
        place, name, argument = step.positions, step.opname, step.argval
        if place is None or place.lineno is None or place.lineno - first_line in skipped:
            continue
        if isinstance(argument, CodeType):
            argument = _outline(argument, first_line, skipped)
        elif step.opcode in dis.hasconst and argument is not None:
            argument = _constant(argument)
        elif step.opcode in dis.hasname + dis.haslocal + dis.hasfree:
            name = name.partition("_")[0]
        elif not any(part in name for part in ("_OP", "UNARY", "BINARY", "BUILD", "SUBSCR")):
            continue
        steps.add((name, argument, (place.end_lineno or 0) - first_line, place.end_col_offset))
    return _parameters(code), frozenset(steps)
