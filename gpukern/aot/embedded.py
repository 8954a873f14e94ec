"""The part of a built module that is seldom run, and easier to say in Python than in C.

This text is copied into each module, so it may import nothing but the standard library.
"""

from __future__ import annotations

import builtins
import json
import math
import struct
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_CODES = dict(zip(_TYPES.split(), "?bhiqBHIQefd", strict=True), complex64="f", complex128="d")
_LEAST_SCIENTIFIC = {"e": 1e3, "f": 1e6, "d": 1e16}


def element_name(array: Any) -> str:
    """What tells one element type from another, where the buffer protocol cannot."""
    dtype = getattr(array, "dtype", None)
    if dtype is not None:
        return str(dtype.descr if getattr(dtype, "names", None) else dtype).removeprefix("torch.")
    if interface := getattr(array, "__cuda_array_interface__", None):
        return repr(interface["typestr"])
    with memoryview(array) as view:
        names = [name for name, code in _CODES.items() if code == view.format]
        return names[0] if names else f"format {view.format!r}"


def device_array(array: Any) -> tuple[int, bool, str, int, int, bytes] | None:
    """A CUDA array's address, read-only flag, kind, item size, rank, and extents and strides."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise TypeError("a kernel cannot take a masked CUDA array")
    if any(getattr(array, lazy, bool)() for lazy in ("is_neg", "is_conj")):
        raise ValueError("call resolve_neg() and resolve_conj() on a tensor before passing it")
    shape, text = tuple(interface["shape"]), interface["typestr"]
    strides = tuple(interface.get("strides") or ())
    layout = struct.pack(f"{len(shape) * (2 if strides else 1)}n", *shape, *strides)
    address, is_read_only = interface["data"]
    kind = "\0" if text[0] == ">" else text[1]
    return address, is_read_only, kind, int(text[2:].partition("[")[0]), len(shape), layout


def refuse_call(name: str, failures: list[tuple[str, BaseException]]) -> NoReturn:
    """A value that is out of range, or read-only, says more than another signature's type."""
    lines = (f"\n  {summary}\n    {error}" for summary, error in failures)
    kinds = (type(error) for _, error in failures if type(error) in (OverflowError, ValueError))
    raise next(kinds, TypeError)(f"the arguments fit no signature of {name}:{''.join(lines)}")


def raise_failure(messages: str, mailbox: bytes) -> NoReturn:
    table, words = json.loads(messages), _words(mailbox)
    site = table["sites"][int.from_bytes(words[0][:4], "little") - 1]
    position = [int.from_bytes(word, "little") for word in words[table["position"] :]]
    kind = getattr(builtins, site["exception"])
    if kind.__name__ != site["name"]:
        kind = type(site["name"], (kind,), {"__module__": site["module"]})
    error = kind.__new__(kind)
    error.args = (_render(site["parts"], iter(words[table["values"] :])),)
    error.filename, error.lineno = site["filename"], site["line"]
    error.block, error.thread = tuple(position[:3]), tuple(position[3:6])
    error.add_note(f"{site['excerpt']}\n  in block {error.block}, thread {error.thread}")
    raise error


def write_log(messages: str, log: bytes) -> None:
    table, (used, *entries) = json.loads(messages), _words(log)
    lines, words, is_whole = [], iter(entries), int.from_bytes(used, "little") == len(entries)
    for word in words:
        if not any(word):
            is_whole = False
            break
        lines.append(_render(table["prints"][int.from_bytes(word, "little") - 1], words))
    if not is_whole:
        lines.append(f"{table['name']} printed more than its log holds; the rest is lost\n")
    print("".join(lines), end="", file=sys.stdout)


def _words(data: bytes) -> list[bytes]:
    return [data[start : start + 8] for start in range(0, len(data), 8)]


def _render(parts: list[Any], words: Iterator[bytes]) -> str:
    return "".join(part if isinstance(part, str) else _show(words, *part) for part in parts)


def _show(words: Iterator[bytes], type: str, weak: bool, conversion: str, spec: str) -> str:
    """A number as Python shows it or, if it is not `weak`, as NumPy would."""
    if type == "bfloat16":
        (number,) = struct.unpack("<f", b"\0\0" + next(words)[:2])
        return format(f"{number:g}" if conversion else number, spec)
    code = _CODES[type]
    (number,) = struct.unpack_from(f"<{code}", next(words))
    if type.startswith("complex"):
        number = complex(number, *struct.unpack_from(f"<{code}", next(words)))
    if not conversion:
        return format(number, spec)
    text = str(number)
    if not weak and isinstance(number, float):
        text = _shortest(number, code)
    elif not weak and isinstance(number, complex):
        real, imaginary = (
            _shortest(x, code).removesuffix(".0") for x in (number.real, number.imag)
        )
        sign = "" if imaginary.startswith("-") else "+"
        text = f"{imaginary}j" if real == "0" else f"({real}{sign}{imaginary}j)"
    if not weak and conversion != "s":
        text = f"np.{text}_" if type == "bool" else f"np.{type}({text.strip('()')})"
    return format(text, spec)


def _shortest(number: float, code: str) -> str:
    """The fewest digits that give the number back in its own type."""
    if code == "d" or not number or not math.isfinite(number):
        return str(number)
    for digits in range(9):
        text = f"{number:.{digits}e}"
        try:
            if struct.pack(code, float(text)) == struct.pack(code, number):
                break
        except OverflowError:
            continue
    return str(float(text)) if 1e-4 <= abs(number) < _LEAST_SCIENTIFIC[code] else text
