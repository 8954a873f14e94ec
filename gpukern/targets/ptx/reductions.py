"""Turns each `atom` whose result is unused into `red`, for which no reply comes back from memory.

LLVM never chooses that instruction, and the assembler does not always.
"""

from __future__ import annotations

import re
from collections import Counter

_REGISTER = re.compile(r"%[a-z]+\d+")
_ATOM = re.compile(r"\batom(\.\S*\b(?:add|min|max|and|or|xor)\.\S+\s+)(%[a-z]+\d+), ")


def use_reductions(ptx: str) -> str:
    """Each function is taken by itself, since its registers are its own."""
    return "\n}".join(map(_in_function, ptx.split("\n}"))) if "atom." in ptx else ptx


def _in_function(text: str) -> str:
    mentions = Counter(_REGISTER.findall(text))
    return _ATOM.sub(lambda found: f"red{found[1]}" if mentions[found[2]] == 1 else found[0], text)
