"""The few names that programs import from Numba's driver package."""

from gpukern.compat import refusals
from gpukern.compat.cuda.cudadrv import devicearray, devices, driver, error

__all__ = ["devicearray", "devices", "driver", "error"]

__getattr__ = refusals.refusing(
    __name__, {"drvapi libs linkable_code nvrtc nvvm runtime": refusals.DRIVER}
)
