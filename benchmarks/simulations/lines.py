"""Measures the length of a program's kernel code.

That is every function but `bind` and the `step` in it, from `def` on. A statement is one line
however it is wrapped; blank lines, comments, docstrings and decorators are none. Tokens (names,
numbers and punctuation) are counted too, since long lines do not make them fewer.
"""

import ast
import io
import tokenize
from typing import NamedTuple

_HOST_FUNCTIONS = ("bind", "step")
_TOKENS = (tokenize.NAME, tokenize.NUMBER, tokenize.OP, tokenize.STRING)


class Length(NamedTuple):
    lines: int
    tokens: int


def kernel_length(source: str) -> Length:
    rows = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and node.name not in _HOST_FUNCTIONS:
            own = set(_rows(node))
            rows |= own - set(_rows(node.body[0])) if ast.get_docstring(node) else own
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    kinds = [token.type for token in tokens if token.start[0] in rows]
    return Length(kinds.count(tokenize.NEWLINE), sum(kind in _TOKENS for kind in kinds))


def _rows(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
