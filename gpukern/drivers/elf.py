"""Loads an x86-64 ELF object file into this process, so that cached code runs without LLVM."""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
from collections.abc import Mapping
from typing import NamedTuple

_HEADER = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian
_RELOCATABLE_X86_64 = b"\x01\x00\x3e\x00"
_SYMBOLS, _RELOCATIONS, _ZEROS = 2, 4, 8  # types of section
_WRITE, _ALLOCATE, _THREAD_LOCAL = 0x1, 0x2, 0x400  # their flags
_ABSOLUTE, _RELATIVE, _CALL = 1, 2, 4  # types of relocation
_THROUGH_TABLE = 9, 41, 42

# A stub is an address and a jump through it: the GOT's entry and the PLT's, side by side.
_STUB = struct.Struct("<Q8s")
_JUMP_BACK = b"\xff\x25" + struct.pack("<i", -14) + b"\xcc\xcc"


class UnsupportedObjectError(Exception):
    """The object needs more of a linker than this is, or the system refuses executable memory."""


class _SectionHeader(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def load(binary: bytes, imports: Mapping[str, int]) -> tuple[dict[str, int], mmap.mmap]:
    """The address of each symbol, and the memory that must be kept for as long as they are used."""
    if not binary.startswith(_HEADER) or binary[16:20] != _RELOCATABLE_X86_64:
        raise UnsupportedObjectError
    start, count = struct.unpack_from("<Q12xH", binary, 40)
    headers = struct.iter_unpack("<IIQQQQIIQQ", binary[start : start + 64 * count])
    sections = list(map(_SectionHeader._make, headers))

    def contents(section: _SectionHeader) -> bytes:
        return binary[section.offset : section.offset + section.size]

    table = next(section for section in sections if section.type == _SYMBOLS)
    strings = contents(sections[table.link])
    symbols = list(struct.iter_unpack("<I2xHQ8x", contents(table)))
    places, fixed_bytes, all_bytes = _lay_out(sections, _STUB.size * len(symbols))
    try:
        memory = mmap.mmap(-1, all_bytes, mmap.MAP_PRIVATE)
    except OSError:
        raise UnsupportedObjectError from None
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for index, place in places.items():
        if sections[index].type != _ZEROS:
            memory[place : place + sections[index].size] = contents(sections[index])

    names = [strings[at : strings.index(0, at)].decode() for at, _, _ in symbols]
    addresses: dict[int, int] = {}
    for number, (name, (_, home, offset)) in enumerate(zip(names, symbols, strict=True)):
        if home in places:
            addresses[number] = base + places[home] + offset
        elif name and not home:
            addresses[number] = imports.get(name) or _process_symbol(name)
        _STUB.pack_into(memory, _STUB.size * number, addresses.get(number, 0), _JUMP_BACK)

    for section in sections:
        if section.type == _RELOCATIONS and section.info in places:
            for offset, kind, number, addend in struct.iter_unpack("<QIIq", contents(section)):
                if number not in addresses:
                    raise UnsupportedObjectError
                place, stub = places[section.info] + offset, _STUB.size * number
                if kind == _ABSOLUTE:
                    struct.pack_into("<Q", memory, place, addresses[number] + addend)
                else:
                    goal = _goal(kind, addresses[number] - base, stub, all_bytes)
                    struct.pack_into("<i", memory, place, goal + addend - place)

    protection = mmap.PROT_READ | mmap.PROT_EXEC
    if _process().mprotect(ctypes.c_void_p(base), ctypes.c_size_t(fixed_bytes), protection):
        raise UnsupportedObjectError
    return {names[number]: address for number, address in addresses.items()}, memory


def _lay_out(sections: list[_SectionHeader], stub_bytes: int) -> tuple[dict[int, int], int, int]:
    """The offset of each section, the end of the pages that never change, and the end of all."""
    places, ends, end = {}, [], stub_bytes
    for writable in (0, _WRITE):
        for index, section in enumerate(sections):
            if section.flags & _ALLOCATE and section.flags & _WRITE == writable:
                if section.flags & _THREAD_LOCAL or section.alignment > mmap.PAGESIZE:
                    raise UnsupportedObjectError
                places[index] = _round_up(end, section.alignment or 1)
                end = places[index] + section.size
        end = _round_up(end, mmap.PAGESIZE)
        ends.append(end)
    if end >= 2**31:
        raise UnsupportedObjectError
    return places, ends[0], end


def _goal(kind: int, symbol: int, stub: int, size: int) -> int:
    """The offset at which a relative relocation points."""
    if kind in _THROUGH_TABLE:
        return stub
    if kind in (_RELATIVE, _CALL) and 0 <= symbol <= size:
        return symbol
    if kind == _CALL:
        return stub + 8
    raise UnsupportedObjectError


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@functools.cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _process_symbol(name: str) -> int:
    try:
        return ctypes.cast(_process()[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise UnsupportedObjectError from None
