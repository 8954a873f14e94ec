"""The classes of streams, events and errors, where programs look for them."""

from typing import NoReturn

from gpukern.compat.streams import Event, Stream
from gpukern.errors import DeviceError as CudaAPIError

__all__ = ["CudaAPIError", "Event", "Stream"]


def _raise_driver_not_found() -> NoReturn:
    """Private in Numba, but libraries such as STUMPY import it."""
    raise CudaAPIError("no device was found")
