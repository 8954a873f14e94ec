"""The syntax tree of a function, from text that is known to match its code object."""

from __future__ import annotations

import ast
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType

from gpukern.captures import make_quotable, source_texts
from gpukern.errors import CompileError, Span
from gpukern.frontend.bytecode import compiles_to
from gpukern.frontend.scopes import Definition, Scope
from gpukern.language.functions import remember_source

__all__ = ["Source", "remember_source", "source_of"]


@dataclass(frozen=True, eq=False)
class Source:
    """A function's definition, and the lines of the whole file that holds it."""

    scope: Scope
    filename: str
    lines: Sequence[str]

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
    """Raises `CompileError` if the text is missing, or no longer says what the function does."""
    code = function.__code__
    known = _sources.get(function)
    if known is None or known[0] is not code:
        with _parsing:
            known = _sources[function] = code, _find(function)
    return known[1]


def _find(function: FunctionType) -> Source:
    code = function.__code__
    filename = code.co_filename
    has_text = False
    for lines in source_texts(function):
        has_text = True
        for node in _candidates(lines, code):
            if compiles_to(node, function, lines):
                make_quotable(filename, lines)
                return Source(Scope(node), filename, lines)
    place = Span(filename, code.co_firstlineno)
    if has_text:
        raise CompileError(
            f"the source of '{code.co_name}' has changed since Python loaded it",
            place,
            "Reload its module or restart Python. @gk.func keeps a helper's text as it was loaded.",
        )
    raise CompileError(
        f"the source of '{code.co_name}' is not available, and kernels are compiled from source",
        place,
        "Define it in a .py file or a notebook cell, not with exec(), `python -c` or a plain "
        "prompt. A frozen application must ship that file.",
    )


def _candidates(lines: Sequence[str], code: CodeType) -> Iterator[Definition]:
    """The definitions with the function's name, the likeliest first."""
    if code.co_name != "<lambda>":
        yield from _definitions(_block(lines, code.co_firstlineno), code.co_name, deep=False)
    found = _definitions("".join(lines), code.co_name, deep=True)
    yield from sorted(found, key=lambda node: abs(_first_line(node) - code.co_firstlineno))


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


def _definitions(text: str, name: str, deep: bool) -> list[Definition]:
    try:
        module = ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return []
    outermost = [node.body[0] if isinstance(node, ast.If) else node for node in module.body[:1]]
    return [
        node
        for node in (ast.walk(module) if deep else outermost)
        if isinstance(node, Definition) and getattr(node, "name", "<lambda>") == name
    ]


def _first_line(node: Definition) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
