"""The stand-in's device memory: host memory, with a record of which addresses a device may use."""

import bisect
import ctypes
import mmap

from tests.standin.status import Refusal, Status

CAPACITY = 4 << 30
JUNK = b"\xa5"
_JUNK_BYTES = 1 << 20


class Memory:
    def __init__(self):
        self.used = 0
        self._starts = []
        self._pages = {}

    def allocate(self, size):
        if self.used + size > CAPACITY:
            raise Refusal(Status.OUT_OF_MEMORY, "out of memory")
        pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
        # A driver promises nothing about new memory, so it must not be zero.
        pages.write(JUNK * min(size, _JUNK_BYTES))
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        self._pages[start] = pages
        bisect.insort(self._starts, start)
        self.used += len(pages)
        return start

    def free(self, start):
        if start not in self._pages:
            raise Refusal(Status.INVALID_VALUE, f"{start:#x} is not an allocation")
        self._starts.remove(start)
        self.used -= len(self._pages.pop(start))

    def holds(self, address, size=0):
        place = bisect.bisect(self._starts, address)
        start = self._starts[place - 1] if place else None
        return start is not None and address + size <= start + len(self._pages[start])
