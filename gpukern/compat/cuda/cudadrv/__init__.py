"""The few names that programs import from Numba's driver package."""

from gpukern.compat.cuda.cudadrv import devicearray, driver

__all__ = ["devicearray", "driver"]
