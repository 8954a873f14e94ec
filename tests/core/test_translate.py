"""Functions in the native subset give, compiled, what they give as Python."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from gpukern.core import translate as translator
from gpukern.core.subset import (
    Int32,
    Library,
    Packed,
    Padded,
    Struct,
    Words,
    native,
    overflows,
    stack,
    static,
)
from gpukern.drivers.host_code import load_host_code
from gpukern.host_llvm import native_llvm
from tests.host_code import compile_host_code

LIMIT = 5


def compiled(function):
    text = translator.translate([function], native_llvm().get_process_triple())
    code = load_host_code(compile_host_code(text), [f"gk_{function.__name__}"])
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * function.__code__.co_argcount)
    result = prototype(*code.symbols.values())
    result.code = code
    return result


def arithmetic(a: int, b: int) -> int:
    total = (a + b) * (a - b) + (a & b) - (a | ~b) + (-a << 3) + (b >> 1)
    total += abs(a) // (abs(b) + 1) + abs(a) % LIMIT
    return total + min(a, b) * max(a, 2)


def logic(a: int, b: int) -> int:
    if -3 < a <= b and not b == LIMIT:
        return a or b
    elif a >= b or a != 0:
        return (a and b) + (a > b)
    return 7 if b else 9


def loops(a: int, b: int) -> int:
    total = 0
    for i in range(a, b):
        if i == 2:
            continue
        for j in range(i):
            if j > LIMIT:
                break
            total += i * j
    while a > 0:
        a -= 3
        total += a
    return total


def twice(a: int) -> int:
    return 2 * a


def apply(function: Callable[[int], int], a: int) -> int:
    return function(a)


def calls_and_arrays(a: int, b: int) -> int:
    fixed = stack(int, 2)
    count = abs(b) + 1
    sized = stack(int, count)
    for i in range(count):
        sized[i] = apply(twice, i + a)
    fixed[1] = sized[count - 1]
    fixed[0] = sized[0]
    return fixed[0] * 100 + fixed[1]


FUNCTIONS = [arithmetic, logic, loops, calls_and_arrays]


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_agrees_with_python(function, has_source, monkeypatch):
    if not has_source:
        monkeypatch.setattr(translator, "_parse", lambda module: None)
    native_function = compiled(function)
    for pair in itertools.product((-11, -3, -1, 0, 1, 2, 5, 12), repeat=2):
        assert native_function(*pair) == function(*pair), pair


class Row(NamedTuple):
    scale: int
    items: tuple[int, ...]


class Table(NamedTuple):
    first: Row
    rows: tuple[Row, ...]
    lists: tuple[tuple[int, ...], ...]


def read_table(table: Table) -> int:
    total = table.first.scale + len(table.rows) + table.rows[1].items[0]
    for row in table.rows:
        for item in row.items:
            total += row.scale * item
    for items in table.lists:
        total = 10 * total + len(items)
    return total


def test_packed_tables_are_read_as_python_reads_them():
    table = Table(Row(-4, ()), (Row(2, (1, 2, 3)), Row(-7, (5,)), Row(9, ())), ((), (1, 2)))
    packed = Packed(table)
    assert compiled(read_table)(packed.address) == read_table(table)


def wraps(a: int, b: int) -> int:
    return 2 * overflows(a * b) + overflows(a + b)


def test_overflow_is_that_of_int64():
    function = compiled(wraps)
    for a, b in itertools.product((0, -1, 3, 2**32, -(2**63), 2**63 - 1), repeat=2):
        product, total = (not -(2**63) <= x < 2**63 for x in (a * b, a + b))
        assert function(a, b) == 2 * product + total


class Counter(Struct):
    gap: Padded
    count: int
    narrow: Int32


counter = static(Counter)


class libc(Library):
    abs: Callable[[Int32], Int32]


def count(step: int, out: Words) -> int:
    out[0] = native.atomic_add(counter.count, step)
    out[1] = native.compare_and_swap(counter.count, 3, 100)
    out[2] = native.atomic_swap(counter.narrow, -step)
    out[3] = libc.abs(native.atomic_load(counter.narrow))
    return native.size_of(Counter)


def test_static_records_atomics_and_c_functions():
    function, out = compiled(count), np.zeros(4, np.int64)
    assert function(3, out.ctypes.data) == 128 + 8 + 8
    assert out.tolist() == [0, 1, 0, 3]
    function(2**32 + 4, out.ctypes.data)
    assert out.tolist() == [100, 0, -3, 4]


def rounded(bits: int) -> int:
    return native.float32_bits(bits)


def test_rounding_to_float32():
    function = compiled(rounded)
    for number in (0.1, -0.0, -3e38, float("inf")):
        [bits] = struct.unpack("q", struct.pack("d", number))
        assert function(bits) == np.float32(number).view(np.uint32)


def divides(a: int) -> int:
    return a / 2


def builds_a_list(a: int) -> int:
    return len([a])


@pytest.mark.parametrize(("function", "text"), [(divides, "a / 2"), (builds_a_list, r"\[a\]")])
def test_what_is_outside_the_subset_is_named(function, text):
    with pytest.raises(NotImplementedError, match=f"`{text}` in {function.__name__} is outside"):
        translator.translate([function], "x86_64")
