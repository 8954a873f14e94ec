"""The package's kernels. This file runs when the wheel is built, and is no part of it."""

import numpy as np

import gpukern as gk


@gk.kernel
def brighten(pixels, gain):
    """Multiplies each pixel by `gain`, up to white."""
    i = gk.grid(1)
    pixels[i] = np.uint8(min(max(np.float32(pixels[i]) * gain, 0), 255))


module = gk.aot.Module("_kernels")
module.export("brighten", brighten, np.empty(0, np.uint8), np.float32(1))
