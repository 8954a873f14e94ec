"""The stand-in's device memory: host memory, with a record of which device may use what."""

import bisect
import ctypes
import mmap
from dataclasses import dataclass

from tests.standin.status import Refusal, Status

CAPACITY = 4 << 30
JUNK = b"\xa5"
_JUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Allocation:
    pages: mmap.mmap
    ordinal: int | None
    """Its device, or None for pinned host memory, which every device can use."""


class Memory:
    def __init__(self):
        self.used = 0
        self._starts = []
        self._allocations = {}

    def allocate(self, size, ordinal):
        if self.used + size > CAPACITY:
            raise Refusal(Status.OUT_OF_MEMORY, "out of memory")
        pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
        # A driver promises nothing about new memory, so it must not be zero.
        pages.write(JUNK * min(size, _JUNK_BYTES))
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        self._allocations[start] = Allocation(pages, ordinal)
        bisect.insort(self._starts, start)
        self.used += len(pages)
        return start

    def free(self, start):
        if start not in self._allocations:
            raise Refusal(Status.INVALID_VALUE, f"{start:#x} is not an allocation")
        self._starts.remove(start)
        self.used -= len(self._allocations.pop(start).pages)

    def find(self, address, size=0):
        """The allocation that holds all these bytes, or None."""
        if not (place := bisect.bisect(self._starts, address)):
            return None
        start = self._starts[place - 1]
        allocation = self._allocations[start]
        return allocation if address + size <= start + len(allocation.pages) else None
