"""Counter-based random numbers (Philox). A seed and a counter give one number, with no state.

>>> import numpy as np, gpukern as gk
>>> @gk.kernel
... def noise(seed, out):
...     i = gk.grid(1)
...     out[i] = gk.random.uniform(seed, i)
>>> out = np.zeros(10_000, np.float32)
>>> noise.forall(out.size)(42, out)
>>> round(float(out.mean()), 1)
0.5
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.language.host import outside_kernel

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def bits(seed: int, counter: int) -> Any:
    """Random bits, as an unsigned integer. They are the same on every target."""
    raise outside_kernel("random.bits")


def uniform(seed: int, counter: int, dtype: DTypeLike = np.float32) -> Any:
    """A float that is at least 0 and less than 1."""
    raise outside_kernel("random.uniform")


def normal(seed: int, counter: int, dtype: DTypeLike = np.float32) -> Any:
    """A float from the standard normal distribution."""
    raise outside_kernel("random.normal")
