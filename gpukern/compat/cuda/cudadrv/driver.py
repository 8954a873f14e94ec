"""The classes of devices, streams, events and errors, where programs look for them."""

from typing import NoReturn

from gpukern.compat.cuda.queries import Context, Device
from gpukern.compat.streams import Event, Stream
from gpukern.errors import DeviceError as CudaAPIError

__all__ = ["Context", "CudaAPIError", "CudaSupportError", "Device", "Event", "Stream"]

CudaSupportError = CudaAPIError


def _raise_driver_not_found() -> NoReturn:
    """Private in Numba, but libraries such as STUMPY import it."""
    raise CudaAPIError("no device was found")
