"""Pooled device memory that is neither reused nor freed while a launch may still be using it.

A buffer whose owner has gone is *retired*, and becomes idle at the next wait for the whole device.
That also covers the work of other libraries to which it was exported.
"""

from __future__ import annotations

import contextlib
import sys
from collections import defaultdict, deque
from collections.abc import Callable

from gpukern.errors import DeviceError
from gpukern.runtime.device import Buffer, Device
from gpukern.runtime.usage import Usage

_LIMIT_BYTES = 256 << 20
"""Of retired memory, above which the pool waits for the device; and of idle memory."""
_LIMIT_BUFFERS = 1024
_SMALLEST = 256
_SMALL_BYTES, _SMALL_KEPT = 1 << 16, 16


class _Pool:
    """A finaliser may run in any thread and between any two statements, so there are no locks.

    A buffer changes hands only through the atomic operations of Python's containers. The
    counts of bytes merely steer the policy, and start again from zero at each wait or trim.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.lent: dict[int, Buffer] = {}
        """Keeps each buffer reachable. In a cycle of garbage with its owner, its own finalisers
        would run, and take its address away, before the owner's gave it back to the pool.
        """
        self.retired: deque[Buffer] = deque()
        self.retired_bytes = 0
        self.idle: dict[int, list[Buffer]] = defaultdict(list)
        self.idle_bytes = 0
        self.small: dict[int, deque[Buffer]] = defaultdict(lambda: deque(maxlen=_SMALL_KEPT))
        """Idle host buffers that are too small to be worth counting."""

    def take(self, size: int, least: int) -> Buffer:
        """A buffer of a size or, if memory is short, of the least that will do."""
        try:
            buffer = self.idle[size].pop()
        except IndexError:
            pass
        else:
            self.idle_bytes -= size
            return buffer
        try:
            return self.device.allocate(size)
        except MemoryError:
            self.reclaim()
            self.trim()
        return self.device.allocate(least)

    def retire(self, buffer: Buffer) -> None:
        del self.lent[id(buffer)]
        if self.device.is_host:
            self.keep(buffer)
            return
        self.retired.append(buffer)
        self.retired_bytes += buffer.nbytes
        is_full = self.retired_bytes > _LIMIT_BYTES or len(self.retired) > _LIMIT_BUFFERS
        # Waiting for the device would spoil a graph that is being captured.
        if is_full and not self.device.default_queue().is_capturing():
            self.reclaim()

    def reclaim(self) -> None:
        waiting = []
        try:
            while True:
                waiting.append(self.retired.popleft())
        except IndexError:
            self.retired_bytes = 0
        try:
            self.device.synchronize()
        except BaseException:
            self.retired.extend(waiting)
            raise
        for buffer in waiting:
            self.keep(buffer)

    def keep(self, buffer: Buffer) -> None:
        nbytes = buffer.nbytes
        if nbytes <= _LIMIT_BYTES:
            if self.idle_bytes + nbytes > _LIMIT_BYTES:
                self.trim()
            self.idle[nbytes].append(buffer)
            self.idle_bytes += nbytes

    def trim(self) -> None:
        self.idle, self.idle_bytes = defaultdict(list), 0


_pools: dict[Device, _Pool] = {}


class HostMemory:
    """As `PooledMemory`, but lighter, for a device whose work is done when a call returns."""

    __slots__ = ("__weakref__", "buffer", "give_back")
    buffer: Buffer
    give_back: Callable[[Buffer], None]

    def __del__(self) -> None:
        self.give_back(self.buffer)


class PooledMemory(Usage):
    """Memory from a device's pool, which goes back there with this object."""

    __slots__ = ("_pool", "buffer")

    def __init__(self, device: Device, nbytes: int) -> None:
        pool = _pool_of(device)
        self.buffer = pool.take(_size_class(nbytes), nbytes)
        pool.lent[id(self.buffer)] = self.buffer
        self._pool = pool
        super().__init__(device.default_queue())

    def __del__(self) -> None:
        if hasattr(self, "_pool") and sys is not None and not sys.is_finalizing():
            # A driver that has failed says so again at the next call, where it can be caught.
            with contextlib.suppress(DeviceError):
                self._pool.retire(self.buffer)


def lender(
    device: Device, nbytes: int, exact: bool = False
) -> Callable[[], HostMemory | PooledMemory]:
    """What takes memory from a device's pool. Only on the host may its size be `exact`."""
    if not device.is_host:
        return lambda: PooledMemory(device, nbytes)
    pool, size = _pool_of(device), nbytes if exact else _size_class(nbytes)
    give_back: Callable[[Buffer], None]
    if size > _SMALL_BYTES:
        spare, give_back = deque[Buffer](), pool.keep
    else:
        spare = pool.small[size]
        give_back = spare.append

    def take() -> HostMemory:
        try:
            buffer = spare.pop()
        except IndexError:
            buffer = pool.take(size, size if size <= _SMALL_BYTES else nbytes)
        memory = HostMemory()
        memory.buffer, memory.give_back = buffer, give_back
        return memory

    return take


def reclaim(device: Device) -> None:
    """Waits for a device, after which the memory of its dead arrays can be used again."""
    _pool_of(device).reclaim()


def _pool_of(device: Device) -> _Pool:
    return _pools.get(device) or _pools.setdefault(device, _Pool(device))


def _size_class(nbytes: int) -> int:
    """Sizes are rounded up by at most an eighth, so that similar requests share buffers."""
    if nbytes > _LIMIT_BYTES:
        return nbytes
    step = max(1 << max(nbytes.bit_length() - 4, 0), _SMALLEST)
    return max(-(-nbytes // step), 1) * step
