"""What loads and starts compiled code: OpenCL, CUDA and HIP through CuPy, and this process."""
