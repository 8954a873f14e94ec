"""The syntax tree of a function, from text that is known to match its code object."""

from __future__ import annotations

import ast
import threading
import weakref
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType

from gpukern.captures import make_quotable, source_texts
from gpukern.errors import CompileError, Span
from gpukern.frontend.syntax.bytecode import compiles_to
from gpukern.frontend.syntax.scopes import FunctionNode, Scope
from gpukern.structs import dataclass

SOURCE_HINT = (
    "Put its text in a .py file and import that; ast.unparse() gives the text of a syntax tree. "
    "If its file was edited, reload the module."
)


@dataclass(frozen=True, eq=False)
class Source:
    """A function's definition, and the lines of the whole file that holds it."""

    scope: Scope
    filename: str
    lines: Sequence[str]
    has_guessed_loops: bool = False
    """Whether it was rebuilt from bytecode that does not show how its loops were nested."""

    def span(self, node: ast.AST, function: str) -> Span:
        """Where a node begins, to its end or that of the line."""
        number, start = node.lineno, node.col_offset  # type: ignore[attr-defined]
        line = self.lines[number - 1]
        end = node.end_col_offset if node.end_lineno == number else len(line.encode())  # type: ignore[attr-defined]
        if not line.isascii():  # the parser counts bytes
            start, end = (len(line.encode()[:at].decode(errors="ignore")) for at in (start, end))
        return Span(self.filename, number, start, end, function)


_sources: weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, Source]]
_sources = weakref.WeakKeyDictionary()
_parsing = threading.Lock()  # CPython 3.11 can fail when two threads build syntax trees at once


def source_of(function: FunctionType) -> Source:
    """Text that is missing, or no longer says what the function does, is rebuilt from bytecode."""
    code = function.__code__
    known = _sources.get(function)
    if known is None or known[0] is not code:
        with _parsing:
            known = _sources[function] = code, _find(function)
    return known[1]


def _find(function: FunctionType) -> Source:
    code = function.__code__
    filename = code.co_filename
    for lines in source_texts(function):
        for node in _candidates(lines, code):
            if compiles_to(node, function, lines):
                make_quotable(filename, lines)
                return Source(Scope(node), filename, lines)
    return _rebuild(function)


def _rebuild(function: FunctionType) -> Source:
    from gpukern.decompiler import DecompileError, decompile

    code = function.__code__
    try:
        filename, lines, has_guessed_loops = decompile(function)
    except DecompileError as error:
        raise CompileError(
            f"the source of '{code.co_name}' is missing or has changed, and cannot be rebuilt "
            f"from its bytecode: {error}",
            Span(code.co_filename, error.line or code.co_firstlineno),
            SOURCE_HINT,
        ) from None
    make_quotable(filename, lines)
    (statement,) = ast.parse("".join(lines)).body
    node = statement.value if isinstance(statement, ast.Expr) else statement
    assert isinstance(node, FunctionNode)
    return Source(Scope(node), filename, lines, has_guessed_loops)


def _candidates(lines: Sequence[str], code: CodeType) -> Iterator[FunctionNode]:
    """The definitions with the function's name, the likeliest first."""
    if code.co_name != "<lambda>":
        yield from _definitions(_block(lines, code.co_firstlineno), code.co_name, deep=False)
    found = _definitions("".join(lines), code.co_name, deep=True)
    yield from sorted(found, key=lambda node: abs(first_line(node) - code.co_firstlineno))


def _block(lines: Sequence[str], first: int) -> str:
    """The lines of a `def` as its indentation suggests, which spares parsing the whole file."""
    if not 0 < first <= len(lines):
        return ""
    indent = len(lines[first - 1]) - len(lines[first - 1].lstrip())
    last, has_begun = first - 1, False
    while last < len(lines):
        text = lines[last].lstrip()
        if text and text[0] not in "#)" and len(lines[last]) - len(text) <= indent:
            if has_begun:
                break
            has_begun = text.startswith("def")
        last += 1
    padding = "\n" * (first - 2) + "if 1:\n" if indent else "\n" * (first - 1)
    return padding + "".join(lines[first - 1 : last])


def _definitions(text: str, name: str, deep: bool) -> list[FunctionNode]:
    try:
        module = ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return []
    outermost = [node.body[0] if isinstance(node, ast.If) else node for node in module.body[:1]]
    return [
        node
        for node in (ast.walk(module) if deep else outermost)
        if isinstance(node, FunctionNode) and getattr(node, "name", "<lambda>") == name
    ]


def first_line(node: FunctionNode) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
