"""Turns a Python code object into bytes that depend on nothing but the code, and back.

From version 3, `marshal`'s bytes depend on reference counts. Version 2 cannot write a slice, which
from Python 3.14 may be a constant. So a slice is written as a list, which no constant can be.
"""

from __future__ import annotations

import marshal
from types import CodeType
from typing import Any

_VERSION_WITHOUT_REFERENCES = 2


def dump_code(code: CodeType) -> bytes:
    """This has the file's name and the position of every instruction."""
    return marshal.dumps(_swap_slices_and_lists(code), _VERSION_WITHOUT_REFERENCES)


def load_code(data: bytes) -> CodeType:
    """Pickles name this function, so it must keep its name and its module."""
    code: CodeType = _swap_slices_and_lists(marshal.loads(data))
    return code


def _swap_slices_and_lists(constant: Any) -> Any:
    match constant:
        case slice():
            return [constant.start, constant.stop, constant.step]
        case list():
            return slice(*constant)
        case tuple():
            return tuple(map(_swap_slices_and_lists, constant))
        case CodeType():
            return constant.replace(co_consts=_swap_slices_and_lists(constant.co_consts))
    return constant
