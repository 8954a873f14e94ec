"""Brightens 8-bit images, on the CPU or a GPU."""

from brighten import _kernels


def brighten(pixels: bytearray, gain: float, target: str | None = None) -> None:
    """Changes `pixels` in place. `target` is "cpu", "spir" (OpenCL) or "ptx" (CUDA)."""
    _kernels.brighten(pixels, gain, forall=len(pixels), target=target)
