"""The tests in this folder are about a stand-in, and must never reach a real driver."""

import pytest

from tests import standin


@pytest.fixture(autouse=True)
def on_a_standin():
    if standin.installed() is None:
        pytest.skip("a stand-in driver is missing; pass --standin")
