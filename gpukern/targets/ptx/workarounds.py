"""Respells valid PTX that the assembler of CUDA 13.0, and so driver 580, translates wrongly.

LLVM chooses these instructions last of all, so nothing in its input can keep them out.
"""

from __future__ import annotations

import re

_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}

_STORE = re.compile(r"(st\.[\w.]*\.b(8|16|32)\s+\[[^]]*\]), (%(rs|r|rd)\d+);")
_SIGN_CHANGE = re.compile(r"\b(neg|abs)\.s16\s+(%rs\d+), (%rs\d+);")


def respell(ptx: str) -> str:
    return _SIGN_CHANGE.sub(_change_sign_in_32_bits, _STORE.sub(_truncate_before_storing, ptx))


def _truncate_before_storing(found: re.Match[str]) -> str:
    """A narrow store of a register that holds a float converts the number, not its low bits."""
    store, bits, register, kind = found.groups()
    held = _REGISTER_BITS[kind]
    if int(bits) == held:
        return found[0]
    mask = 2 ** int(bits) - 1
    return f"{{ .reg .b{held} low; and.b{held} low, {register}, {mask}; {store}, low; }}"


def _change_sign_in_32_bits(found: re.Match[str]) -> str:
    """`neg.s16` and `abs.s16` leave 32768 in the register, where -32768 should wrap to itself."""
    name, result, operand = found.groups()
    return (
        f"{{ .reg .b32 wide; cvt.s32.s16 wide, {operand}; {name}.s32 wide, wide; "
        f"cvt.u16.u32 {result}, wide; }}"
    )
