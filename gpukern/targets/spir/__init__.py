"""The OpenCL target: SPIR-V where the driver takes it, and OpenCL C 1.2 everywhere else."""
