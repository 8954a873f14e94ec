"""Builds kernels into an extension module that runs without gpukern, LLVM or NumPy."""

from gpukern.aot.module import Module

__all__ = ["Module"]
