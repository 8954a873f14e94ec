"""Ufuncs and generalised ufuncs: broadcasting and loops around a user's function.

`decorators` make the objects of `wrapper`, which ask `resolution` for a loop: one choice of types.
A loop runs one of the `kernels`, either inside a real NumPy ufunc (`on_host`) or as an ordinary
launch (`on_device`).
"""

from gpukern.ufunc.decorators import guvectorize, vectorize

__all__ = ["guvectorize", "vectorize"]
