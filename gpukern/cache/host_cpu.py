"""Asks LLVM about this machine's processor, for the code generator and for the keys of its code."""

from __future__ import annotations


def host_cpu() -> tuple[str, str]:
    """The name and the features, such as `("znver4", "+avx2,-amx-tile,...")`."""
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""  # On Arm without /proc, LLVM may know only those that the name implies.
    return llvm.get_host_cpu_name(), features
