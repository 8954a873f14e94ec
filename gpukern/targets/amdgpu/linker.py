"""Turns LLVM's relocatable ELF file into the shared object that AMD's loader insists on.

The input is one kernel with nothing undefined, so every relocation is settled here. The output has
three segments, each on its own pages: what is read, the code, and the dynamic section. An address
equals its offset in the file.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import astuple, field, replace

from gpukern.errors import InternalError
from gpukern.structs import dataclass

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_PAGE = 4096

_ET_DYN = 3
_PT_LOAD, _PT_DYNAMIC, _PT_NOTE = 1, 2, 4
_PF_X, _PF_W, _PF_R = 1, 2, 4
_SHT_SYMTAB, _SHT_STRTAB, _SHT_RELA, _SHT_HASH = 2, 3, 4, 5
_SHT_DYNAMIC, _SHT_NOTE, _SHT_DYNSYM = 6, 7, 11
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECINSTR = 1, 2, 4
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 0, 4, 5, 6, 10, 11
_STB_GLOBAL = 1

_RELATIVE_RELOCATIONS = {4: (0, 4), 5: (0, 8), 10: (0, 4), 11: (32, 4)}
"""For REL32, REL64, REL32_LO and REL32_HI: the distance's first bit to store, and the bytes."""


@dataclass(eq=False)
class _Section:
    name: bytes
    type: int
    flags: int
    data: bytearray
    alignment: int = 8
    entry_size: int = 0
    link: _Section | None = None
    info: int = 0
    offset: int = field(default=0, repr=False)

    @property
    def end(self) -> int:
        return self.offset + len(self.data)


@dataclass(frozen=True)
class _Symbol:
    name: int
    info: int
    other: int
    section: int
    value: int
    size: int


def link(relocatable: bytes) -> bytes:
    identity, _, machine, version, _, _, table, flags, *_, count, names = _HEADER.unpack_from(
        relocatable
    )
    inputs = _read_sections(relocatable, table, count, names)
    symbol_table = next(section for section in inputs if section.type == _SHT_SYMTAB)
    assert symbol_table.link is not None
    symbols = [_Symbol(*fields) for fields in _SYMBOL.iter_unpack(symbol_table.data)]
    exported = [each for each in symbols if each.info >> 4 == _STB_GLOBAL]
    loaded = [section for section in inputs if section.flags & _SHF_ALLOC and section.data]
    if any(section.flags & _SHF_WRITE for section in loaded) or not all(
        0 < symbol.section < count for symbol in exported
    ):
        raise InternalError("the code object has writable data or an undefined symbol")

    size = _SYMBOL.size * (1 + len(exported))
    strings = _Section(b".dynstr", _SHT_STRTAB, _SHF_ALLOC, symbol_table.link.data, 1)
    dynamic_symbols = _Section(
        b".dynsym", _SHT_DYNSYM, _SHF_ALLOC, bytearray(size), 8, _SYMBOL.size, strings, 1
    )
    # One bucket, whose chain runs through all the symbols.
    chain = [1, 1 + len(exported), len(exported), 0, *range(len(exported))]
    hashes = _Section(b".hash", _SHT_HASH, _SHF_ALLOC, _pack("I", chain), 4, 4, dynamic_symbols)
    dynamic = _Section(
        b".dynamic", _SHT_DYNAMIC, _SHF_ALLOC | _SHF_WRITE, bytearray(6 * 16), 8, 16, strings
    )
    # The loader reads this copy of the symbols, and not the dynamic one.
    static_strings = replace(strings, name=b".strtab", flags=0)
    static_symbols = replace(
        dynamic_symbols, name=b".symtab", type=_SHT_SYMTAB, flags=0, link=static_strings
    )
    section_names = _Section(b".shstrtab", _SHT_STRTAB, 0, bytearray(), 1)

    code = [section for section in loaded if section.flags & _SHF_EXECINSTR]
    data = [*(each for each in loaded if each not in code), dynamic_symbols, hashes, strings]
    nothing = _Section(b"", 0, 0, bytearray(), 0)
    outputs = [nothing, *data, *code, dynamic, static_symbols, static_strings, section_names]
    section_names.data += b"".join(section.name + b"\0" for section in outputs)
    end = _lay_out(outputs[1:], _HEADER.size + 5 * _SEGMENT.size, new_pages=(code[0], dynamic))

    for section in inputs:
        if section.type == _SHT_RELA and inputs[section.info] in loaded:
            _relocate(inputs[section.info], section, symbols, inputs)
    for position, symbol in enumerate(exported, 1):
        home = inputs[symbol.section]
        moved = replace(symbol, section=outputs.index(home), value=home.offset + symbol.value)
        _SYMBOL.pack_into(dynamic_symbols.data, position * _SYMBOL.size, *astuple(moved))
    tags = {
        _DT_SYMTAB: dynamic_symbols.offset,
        _DT_SYMENT: _SYMBOL.size,
        _DT_STRTAB: strings.offset,
        _DT_STRSZ: len(strings.data),
        _DT_HASH: hashes.offset,
        _DT_NULL: 0,
    }
    dynamic.data = _pack("Q", (word for entry in tags.items() for word in entry))

    note = next(section for section in data if section.type == _SHT_NOTE)
    segments = [
        _segment(_PT_LOAD, _PF_R, 0, data[-1].end, _PAGE),
        _segment(_PT_LOAD, _PF_R | _PF_X, code[0].offset, code[-1].end, _PAGE),
        _segment(_PT_LOAD, _PF_R | _PF_W, dynamic.offset, dynamic.end, _PAGE),
        _segment(_PT_DYNAMIC, _PF_R | _PF_W, dynamic.offset, dynamic.end, dynamic.alignment),
        _segment(_PT_NOTE, _PF_R, note.offset, note.end, note.alignment),
    ]
    places = 0, _HEADER.size, end  # of the entry point, the segment table and the section table
    sizes = _HEADER.size, _SEGMENT.size, len(segments), _SECTION.size, len(outputs)
    header = _HEADER.pack(
        identity, _ET_DYN, machine, version, *places, flags, *sizes, outputs.index(section_names)
    )
    return _write(header + b"".join(segments), outputs, end)


def _read_sections(image: bytes, table: int, count: int, names: int) -> list[_Section]:
    rows = list(_SECTION.iter_unpack(image[table : table + count * _SECTION.size]))
    sections, first_name = [], rows[names][4]
    for name, kind, flags, _, offset, size, _, info, alignment, entry_size in rows:
        text = image[first_name + name : image.index(0, first_name + name)]
        data = bytearray(image[offset : offset + size])
        sections.append(_Section(text, kind, flags, data, alignment, entry_size, info=info))
    for section, row in zip(sections, rows, strict=True):
        section.link = sections[row[6]] if row[6] else None
    return sections


def _lay_out(sections: Iterable[_Section], start: int, new_pages: tuple[_Section, ...]) -> int:
    """Gives each section its offset, and returns the first aligned one that is free."""
    for section in sections:
        alignment = _PAGE if section in new_pages else max(section.alignment, 1)
        section.offset = start + -start % alignment
        start = section.end
    return start + -start % 8


def _relocate(
    target: _Section, relocations: _Section, symbols: list[_Symbol], inputs: list[_Section]
) -> None:
    for offset, kind, number, addend in _RELOCATION.iter_unpack(relocations.data):
        symbol = symbols[number]
        if kind not in _RELATIVE_RELOCATIONS or not 0 < symbol.section < len(inputs):
            raise InternalError(f"the code object has a relocation of type {kind} left open")
        distance = inputs[symbol.section].offset + symbol.value + addend - target.offset - offset
        shift, size = _RELATIVE_RELOCATIONS[kind]
        stored = (distance >> shift).to_bytes(8, "little", signed=True)
        target.data[offset : offset + size] = stored[:size]


def _segment(kind: int, flags: int, start: int, end: int, alignment: int) -> bytes:
    return _SEGMENT.pack(kind, flags, start, start, start, end - start, end - start, alignment)


def _write(headers: bytes, sections: list[_Section], end: int) -> bytes:
    image, name = bytearray(headers.ljust(end, b"\0")), 0
    for section in sections:
        image[section.offset : section.end] = section.data
        address = section.offset if section.flags & _SHF_ALLOC else 0
        image += _SECTION.pack(
            *(name, section.type, section.flags, address, section.offset, len(section.data)),
            sections.index(section.link) if section.link else 0,
            *(section.info, section.alignment, section.entry_size),
        )
        name += len(section.name) + 1
    return bytes(image)


def _pack(code: str, numbers: Iterable[int]) -> bytearray:
    return bytearray(b"".join(struct.pack("<" + code, number) for number in numbers))
