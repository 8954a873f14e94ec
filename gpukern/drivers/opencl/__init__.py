"""Devices reached through PyOpenCL, which serve `spir` and, without CuPy, `amdgpu`."""
