"""The two linkers that load object code into this process."""

import ctypes
import platform
import sys

import pytest

from gpukern.drivers import elf
from gpukern.drivers.host_code import load_host_code
from tests.host_code import compile_host_code

x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="x86-64 Linux is missing"
)


LINKED = """
@counter = global i64 0
@squares = internal constant [3 x i64] [i64 0, i64 1, i64 4]
@pointer = global ptr @squares
@given = external global i64
declare i64 @labs(i64)
define i64 @run(i64 %x) {
    %table = load ptr, ptr @pointer
    %place = getelementptr i64, ptr %table, i64 2
    %four = load i64, ptr %place
    %size = call i64 @labs(i64 %x) nobuiltin
    %factor = load i64, ptr @given
    %product = mul i64 %size, %factor
    %sum = add i64 %product, %four
    %before = atomicrmw add ptr @counter, i64 %sum monotonic
    ret i64 %before
}
"""


@x86_linux
@pytest.mark.parametrize("linker", ["own", "LLVM's"])
def test_both_linkers_load_data_calls_and_imports(linker, monkeypatch):
    def refuse(*_):
        raise elf.UnsupportedObjectError

    if linker != "own":
        monkeypatch.setattr(elf, "load", refuse)
    given = ctypes.c_int64(10)
    imports = {"given": ctypes.addressof(given)}
    code = load_host_code(compile_host_code(LINKED), ["run", "counter"], imports)
    assert (type(code.tracker).__name__ == "mmap") == (linker == "own")
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.symbols["run"])
    assert [run(-3), run(5)] == [0, 34]
    assert ctypes.c_int64.from_address(code.symbols["counter"]).value == 34 + 54


@x86_linux
def test_the_loader_leaves_to_llvm_what_it_does_not_know():
    local = "@x = thread_local global i64 1\ndefine ptr @f() { ret ptr @x }"
    for binary in (b"\xcf\xfa\xed\xfe" * 20, compile_host_code(local), compile_host_code(LINKED)):
        with pytest.raises(elf.UnsupportedObjectError):
            elf.load(binary, {})
