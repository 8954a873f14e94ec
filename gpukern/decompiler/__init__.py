"""Rebuilds the source of a function from its bytecode, where Python has kept no text.

That is so after `exec`, for a compiled syntax tree, and for `python -c`, `python -` and the plain
prompt. Only the kernel language is covered. The steps are:

    bytecode     reads any supported Python's instructions into one graph, with `loops`
    copies       merges the code that Python's compiler duplicated
    conditions   folds `and`, `or` and `x if c else y` into single instructions
    statements   groups the instructions into a graph of statements, with `expressions`
    structure    turns that graph into `if`, `for` and `while`
    layout       puts each statement on the line where it was

None of them is trusted: the text is compiled again, and must give an equivalent graph. That
fixes what one thread does, but not always in which loop it does it, which barriers and warp calls
observe. Line numbers settle that; where there are none, `Rebuilt.has_guessed_loops` says so.
"""

from __future__ import annotations

import zlib
from types import CodeType, FunctionType
from typing import NamedTuple

from gpukern.decompiler import bytecode, conditions, copies, expressions, statements, structure
from gpukern.decompiler.bytecode import DecompileError
from gpukern.decompiler.layout import Line, lay_out

__all__ = ["DecompileError", "Rebuilt", "decompile"]


class Rebuilt(NamedTuple):
    filename: str
    """Tells this text from others, since every `exec` calls its own `<string>`."""
    lines: list[str]
    has_guessed_loops: bool
    """Whether its loops may be nested otherwise than the original's. One thread cannot tell."""


def decompile(function: FunctionType) -> Rebuilt:
    """
    >>> print(*decompile(eval("lambda x: x if 0 < x <= 1 else -x")).lines, end="")
    lambda x: x if 0 < x <= 1 else -x
    """
    code = function.__code__
    # The front end takes the values of the defaults from the function.
    defaults = ["..."] * len(function.__defaults__ or ())
    keywords = dict.fromkeys(function.__kwdefaults__ or (), "...")
    try:
        body = _body(code)
        made = expressions.function(code, body, defaults, keywords, {})
        lines = lay_out(made.definition or [Line(made.text, code.co_firstlineno)])
        is_faithful = bytecode.same_function(_compile(lines, code), code)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise DecompileError(
            "it is nested too deeply, or has a name that Python cannot parse"
        ) from error
    if not is_faithful:
        raise DecompileError("the rebuilt text does not compile to the same bytecode")
    checksum = zlib.crc32("".join(lines).encode())
    filename = f"<{code.co_filename.strip('<>')}, rebuilt {checksum:08x}>"
    return Rebuilt(filename, lines, any(line.is_guess for line in body))


def _body(code: CodeType) -> list[Line]:
    try:
        return _structured(code, is_retry=False)
    except DecompileError:
        # Two things were guessed: that tests on two lines are two `if`s and not `a and b`, and
        # that equal statements without a place are copies of one.
        return _structured(code, is_retry=True)


def _structured(code: CodeType, is_retry: bool) -> list[Line]:
    entry = copies.merge(bytecode.read(code), by_equality=not is_retry)
    declarations = set()
    for instruction in bytecode.reachable(entry):
        if instruction.op == "FUNCTION":
            instruction.body = _body(instruction.argument[0])
        elif instruction.op in ("STORE", "DELETE", "NAME") and instruction.argument[0] != "local":
            declarations.add(" ".join(instruction.argument))
    conditions.fold(entry, across_lines=is_retry, is_lambda=code.co_name == "<lambda>")
    body = structure.structure(statements.group(entry), code.co_firstlineno)
    return [Line("; ".join(sorted(declarations))), *body] if declarations else body


def _compile(lines: list[str], code: CodeType) -> CodeType:
    """The code of the text, among the same closure variables."""
    name = bytecode.identifier(code.co_name)
    text = f"def outer({', '.join(map(bytecode.identifier, code.co_freevars))}):\n"
    if name not in code.co_freevars:
        text += f" global {name}\n"
    text += "".join(f" {line}" for line in lines)
    compiled: CodeType = compile(text, "<rebuilt>", "exec", dont_inherit=True, optimize=0)
    for _ in ("outer", "definition"):
        compiled = next(each for each in compiled.co_consts if isinstance(each, CodeType))
    return compiled
