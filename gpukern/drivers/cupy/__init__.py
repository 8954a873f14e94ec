"""GPUs reached through CuPy, which serve `ptx` and `amdgpu`."""
