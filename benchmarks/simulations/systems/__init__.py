"""For each system, how to `start` it on the CPU and how to `read` and `write` its arrays.

Starting includes a trivial kernel, so that the compiler has been loaded and used once.
"""
