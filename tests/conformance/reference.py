"""Run a kernel's function as plain Python over NumPy scalars: the oracle of this suite."""

import collections
import itertools
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np

import gpukern as gk

Dim3 = collections.namedtuple("Dim3", "x y z")


def dim3(extents):
    return Dim3(*(*np.atleast_1d(extents).tolist(), 1, 1)[:3])


def indices(extents):
    """Every index within `extents`, x fastest."""
    return [Dim3(*index[::-1]) for index in itertools.product(*map(range, extents[::-1]))]


class ThreadIndex(threading.local):
    x = y = z = 0


class Block:
    """One block of threads. Each runs to its end in turn, unless it has to wait at a barrier."""

    def __init__(self, body, index, shape, grid):
        self.body, self.index, self.shape, self.grid = body, index, shape, grid
        self.thread = ThreadIndex()
        self.unstarted = collections.deque(indices(shape))
        self.live = len(self.unstarted)
        self.arrived = {}
        self.changed = threading.Condition()
        self.shared = {}
        self.failures = []

    def run(self):
        with mock.patch.multiple(gk, **self.language()):
            self.work()
            with self.changed:
                self.changed.wait_for(lambda: self.live == 0)
        if self.failures:
            raise self.failures[0]

    def work(self):
        while self.unstarted:
            self.thread.x, self.thread.y, self.thread.z = self.unstarted.popleft()
            try:
                with np.errstate(all="ignore"):
                    self.body()
            except Exception as failure:
                self.failures.append(failure)
            with self.changed:
                self.live -= 1
                self.release_if_complete()

    def release_if_complete(self):
        if len(self.arrived) == self.live:
            self.arrived = {}
            self.changed.notify_all()

    def rank(self):
        return self.thread.z, self.thread.y, self.thread.x

    def gather(self, value, up_to_own=False):
        """Wait for all live threads, and return the values that they brought."""
        with self.changed:
            arrived = self.arrived
            arrived[self.rank()] = value
            if self.unstarted:
                threading.Thread(target=self.work, daemon=True).start()
            self.release_if_complete()
            self.changed.wait_for(lambda: self.arrived is not arrived)
        return [arrived[rank] for rank in sorted(arrived) if not up_to_own or rank <= self.rank()]

    def shared_array(self, shape, dtype):
        caller = sys._getframe(1)
        return self.shared.setdefault((caller.f_code, caller.f_lasti), np.zeros(shape, dtype))

    def position(self, rank):
        thread = self.rank()[::-1]
        position = [self.index[k] * self.shape[k] + thread[k] for k in range(rank)]
        return position[0] if rank == 1 else tuple(position)

    def size(self, rank):
        size = [self.grid[k] * self.shape[k] for k in range(rank)]
        return size[0] if rank == 1 else tuple(size)

    def language(self):
        return {
            "threadIdx": self.thread,
            "blockIdx": self.index,
            "blockDim": self.shape,
            "gridDim": self.grid,
            "grid": self.position,
            "gridsize": self.size,
            "shared": SimpleNamespace(array=self.shared_array),
            "local": SimpleNamespace(array=np.zeros),
            "syncthreads": lambda: self.gather(None),
            "syncthreads_count": lambda predicate: sum(self.gather(bool(predicate))),
            "syncthreads_and": lambda predicate: all(self.gather(predicate)),
            "syncthreads_or": lambda predicate: any(self.gather(predicate)),
            "block": SimpleNamespace(
                sum=lambda value: sum(self.gather(value)),
                min=lambda value: min(self.gather(value)),
                max=lambda value: max(self.gather(value)),
                cumsum=lambda value: sum(self.gather(value, up_to_own=True)),
            ),
        }


def launch(body, grid, block):
    grid, block = dim3(grid), dim3(block)
    for index in indices(grid):
        Block(body, index, block, grid).run()


def forall(body, shape):
    shape = np.atleast_1d(shape).tolist()
    position = None
    language = {
        "grid": lambda rank: position[0] if rank == 1 else position,
        "local": SimpleNamespace(array=np.zeros),
    }
    with mock.patch.multiple(gk, **language), np.errstate(all="ignore"):
        for position in itertools.product(*map(range, shape)):
            body()
