"""Compiling and linking code for this machine."""

import ctypes
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import llvmlite.binding as llvm
import pytest

from gpukern.cache.host_cpu import host_cpu
from gpukern.drivers import elf
from gpukern.drivers.host_code import load_host_code
from gpukern.host_llvm import compile_for, stack_probes
from tests.host_code import compile_host_code

# It has code, constants and variables, which are three sections, and imports a function and data.
SECTIONS = """
@table = internal constant [3 x i64] [i64 5, i64 7, i64 11]
@total = global i64 100
@given = external global i64
declare i64 @twice(i64)

define i64 @run(i64 %index) {
  %at = getelementptr i64, ptr @table, i64 %index
  %entry = load i64, ptr %at
  %doubled = call i64 @twice(i64 %entry)
  %given = load i64, ptr @given
  %sum = add i64 %doubled, %given
  %before = atomicrmw add ptr @total, i64 %sum monotonic
  ret i64 %before
}
"""
Function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


@pytest.fixture(autouse=True)
def llvm_links(monkeypatch):
    """x86-64 Linux has a loader of its own, which is tested with the cache."""
    monkeypatch.setattr(elf, "load", mock.Mock(side_effect=elf.UnsupportedObjectError))


def link_and_run(binary, prefix=""):
    given, twice = ctypes.c_int64(1000), Function(lambda x: 2 * x)
    imports = {
        f"{prefix}given": ctypes.addressof(given),
        f"{prefix}twice": ctypes.cast(twice, ctypes.c_void_p).value,
    }
    code = load_host_code(binary, [f"{prefix}run"], imports)
    run = Function(code.symbols[f"{prefix}run"])
    assert [run(2), run(0), run(0)] == [100, 1122, 2132]
    return code


def test_imported_data_and_functions_are_reached():
    link_and_run(compile_host_code(SECTIONS))


@pytest.mark.skipif(sys.platform != "linux", reason="Linux is missing")
def test_a_mach_o_object_is_linked_as_it_would_be_on_macos():
    link_and_run(compile_for(f"{platform.machine()}-apple-darwin23", SECTIONS), prefix="_")


def test_a_frame_of_many_pages_on_a_new_stack():
    text = f"""
        define i64 @deep(i64 %value) {stack_probes(llvm.get_process_triple())} {{
          %frame = alloca [200000 x i8], align 8
          store volatile i64 %value, ptr %frame
          %result = load volatile i64, ptr %frame
          ret i64 %result
        }}"""
    code = load_host_code(compile_host_code(text), ["deep"])
    with ThreadPoolExecutor() as threads:
        assert threads.submit(Function(code.symbols["deep"]), 42).result() == 42


def test_a_symbol_that_is_missing_is_named(capfd):
    with pytest.raises(RuntimeError, match="Failed to materialize"):
        load_host_code(compile_host_code(SECTIONS), ["run"], {"given": 8})
    assert "twice" in capfd.readouterr().err


def test_a_processor_whose_features_llvm_cannot_list(monkeypatch):
    monkeypatch.setattr(llvm, "get_host_cpu_features", mock.Mock(side_effect=RuntimeError))
    assert host_cpu() == (llvm.get_host_cpu_name(), "")
