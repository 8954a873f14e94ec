"""Finds the source of functions that were made by `exec`, which Numba compiles from bytecode.

Python keeps no such text, but announces it to audit hooks, so the latest texts are kept here.
"""

from __future__ import annotations
import __future__

import collections
import linecache
import sys
import zlib
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_texts: collections.deque[bytes] = collections.deque(maxlen=4096)  # dataclasses make many


def _listen(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "compile":
        text, filename = arguments
        is_generated = isinstance(text, bytes) and filename == "<string>"
        if is_generated and (b"def " in text or b"lambda" in text):
            _texts.append(text)


sys.addaudithook(_listen)


def with_source(function: FunctionType) -> FunctionType:
    """The function, or if it came from one of the texts, a copy whose file is that text."""
    code = function.__code__
    if code.co_filename != "<string>":
        return function
    flags = code.co_flags & __future__.annotations.compiler_flag
    name = code.co_name.strip("<>").encode()
    for text in (each for each in reversed(_texts.copy()) if name in each):
        filename = f"<generated {zlib.crc32(text):08x}>"
        try:
            module = compile(text, filename, "exec", flags, dont_inherit=True)
        except (SyntaxError, ValueError):
            continue
        if twin := next((each for each in nested_code(module) if each == code), None):
            linecache.cache[filename] = 0, None, text.decode().splitlines(True), filename
            copy = FunctionType(
                twin, function.__globals__, None, function.__defaults__, function.__closure__
            )
            copy.__kwdefaults__ = function.__kwdefaults__
            return copy
    return function


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)
