"""Kernel IR to LLVM IR by a table of rules, or to C source by a dialect. It names no target."""
