"""AMD GPUs: HSA code objects from LLVM, loaded through CuPy for ROCm or through AMD's OpenCL."""
