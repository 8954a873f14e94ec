"""NVIDIA GPUs: PTX from LLVM, loaded through CuPy."""
