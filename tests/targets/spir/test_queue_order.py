"""Work on one array keeps its order on two OpenCL queues, of which a gate holds the first back."""

import contextlib
import threading

import numpy as np
import pytest

import gpukern as gk
from tests.needs import need_module

pytestmark = pytest.mark.only_on("spir")


@gk.kernel(checks=False)  # A CPU's driver is waited for if the kernel can fail.
def add(source, target):
    target[gk.grid(1)] += source[gk.grid(1)]


@contextlib.contextmanager
def held_back(device):
    """A queue that starts a little later. A right answer does not depend on how much."""
    cl = need_module("pyopencl")
    queue, gate = cl.CommandQueue(device.context), cl.UserEvent(device.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    opener = threading.Timer(0.2, gate.set_status, [cl.command_execution_status.COMPLETE])
    opener.start()
    try:
        yield queue
    finally:
        opener.join()


@pytest.fixture
def arrays(target):
    ones, x, y = (gk.to_device(np.full(4, value, np.int32)) for value in (1, 0, 0))
    for stream in (None, gk.Stream()) * 3:
        add[1, 4, stream](x, y)
    gk.synchronize()
    return ones, x, y


@pytest.mark.parametrize("make_stream", [gk.Stream, lambda: None])
def test_a_read_waits_for_a_write(device, arrays, make_stream):
    ones, x, y = arrays
    with held_back(device) as queue:
        add[1, 4, queue](ones, x)
        add[1, 4, make_stream()](x[::1], y)
        assert y.numpy().tolist() == [1] * 4


def test_copies_wait(device, arrays):
    ones, x, _ = arrays
    with held_back(device) as queue:
        add[1, 4, queue](ones, x)
        ones.fill(7)
        assert x.numpy().tolist() == [1] * 4
