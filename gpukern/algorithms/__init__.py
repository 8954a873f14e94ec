"""The device-wide primitives that array functions are made of, as ordinary kernels.

Each takes and gives device arrays, and works only by launches and assignments. It reads nothing
back to the host, unless the size of a result depends on it or an index must be checked.
"""
