"""The native core: choosing a version, the CPU's thread pool, and starting a kernel on a driver.

It knows nothing of CPython. The JIT loads it, and a built module or any other C program links it.
It is written in the subset of Python that `subset.py` defines and `translate.py` compiles.
"""
