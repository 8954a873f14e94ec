"""The parameters of a GPU kernel's entry point, as the launches of both drivers read them."""

from typing import NamedTuple

POINTER = 0
"""The size of a parameter that points into global memory."""
SHARED_BLOCK = -1
"""The size of the dynamic shared block, whose word holds its length."""


class KernelParameter(NamedTuple):
    """A word of the frame. A number is the low `size` bytes of it."""

    word: int
    size: int
