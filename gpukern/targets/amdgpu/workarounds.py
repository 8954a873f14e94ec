"""Mends two patterns in which LLVM 22's AMD back end loses the sign of a zero.

The optimiser can make either out of other code, so this works on the text that it has left.
`llvm.arithmetic.fence` would be shorter, but on a value that all lanes share it ends the process.
"""

from __future__ import annotations

import re

_ZERO = r"(?:0\.000000e\+00|0x[HR]0000)"
_NAME = r"%(?:[-\w.$]+)"
_WITH_ZERO = re.compile(
    rf"^ *(?P<result>{_NAME}) = (?P<opcode>fadd|fsub) (?P<flags>[a-z ]*?)"
    rf"(?P<type>half|bfloat|float) (?:{_ZERO}, (?P<right>{_NAME})|(?P<left>{_NAME}), {_ZERO})"
    r"(?:,.*)?$",
    re.MULTILINE,
)
_TO_HALF = re.compile(
    rf"^ *(?P<result>{_NAME}) = fptrunc [a-z ]*float (?P<operand>{_NAME}) to half.*$", re.MULTILINE
)
_NO_PRODUCT = re.compile(rf"^ *({_NAME}) = (?:fadd|fsub|load|[su]itofp) ", re.MULTILINE)


def keep_signs_of_zeros(text: str) -> str:
    """Each function is taken by itself, since its names are its own."""
    functions = re.split(r"(?m)^(?=define )", text)
    return "".join(_mend_roundings(_WITH_ZERO.sub(_choose_zero, each)) for each in functions)


def _choose_zero(found: re.Match[str]) -> str:
    """`0 - a` becomes a modifier that negates `a`, and sums such as `a * -2 + 0` turn into that.

    Float64 has no subtraction for LLVM to mistake.
    """
    subtracts = found["opcode"] == "fsub"
    if "nsz" in found["flags"] or "fast" in found["flags"] or (subtracts and found["left"]):
        return found[0]
    result, type, operand = found["result"], found["type"], found["left"] or found["right"]
    stem = f"%signed.{result[1:]}"
    negation = f"  {stem}.negated = fneg {type} {operand}\n" if subtracts else ""
    otherwise = f"{stem}.negated" if subtracts else operand
    return (
        f"{negation}  {stem}.is_zero = fcmp oeq {type} {operand}, 0.0\n"
        f"  {result} = select i1 {stem}.is_zero, {type} 0.0, {type} {otherwise}"
    )


def _mend_roundings(function: str) -> str:
    """A product that is rounded to float16 becomes `v_fma_mix`, which adds +0 to it."""
    safe = set(_NO_PRODUCT.findall(function)) if " to half" in function else set()

    def restore_sign(found: re.Match[str]) -> str:
        result, operand = found["result"], found["operand"]
        if operand in safe:
            return found[0]
        stem = f"%signed.{result[1:]}"
        return (
            f"  {stem}.rounded = fptrunc float {operand} to half\n"
            f"  {stem}.bits = bitcast half {stem}.rounded to i16\n"
            f"  {stem}.wide = bitcast float {operand} to i32\n"
            f"  {stem}.shifted = lshr i32 {stem}.wide, 16\n"
            f"  {stem}.top = trunc i32 {stem}.shifted to i16\n"
            f"  {stem}.sign = and i16 {stem}.top, -32768\n"
            f"  {stem}.mended = or i16 {stem}.bits, {stem}.sign\n"
            f"  {result} = bitcast i16 {stem}.mended to half"
        )

    return _TO_HALF.sub(restore_sign, function)
