"""The tile kernels on NVIDIA's matrix units, beside Triton: their code, and their speed."""
