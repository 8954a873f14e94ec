"""The host: SIMD across the threads of a block, and blocks across cores."""
