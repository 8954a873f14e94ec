"""Compiles a test's own LLVM text."""

from gpukern.host_llvm import compile_for, native_llvm


def compile_host_code(text):
    return compile_for(native_llvm().get_process_triple(), text)
