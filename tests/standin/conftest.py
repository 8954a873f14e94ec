"""The tests in this folder are about a stand-in, and must never reach a real driver."""

import pytest

from tests import standin


@pytest.fixture(autouse=True)
def on_a_standin():
    if standin.installed() is None:
        pytest.skip("a stand-in driver is missing; pass --standin")


@pytest.fixture
def driver(target):
    return standin.installed()


@pytest.fixture
def scheduler(driver, device):
    """That of the current device, with every stream delayed."""
    scheduler = driver.schedulers[device.ordinal]
    scheduler.delays_all = True
    yield scheduler
    scheduler.delays_all = False
    scheduler.drain()


@pytest.fixture
def cupy(device, scheduler):
    import cupy

    with cupy.cuda.Device(device.ordinal):
        yield cupy
