"""These tests plant faults that no real driver should be given."""

import pytest

from tests import standin


@pytest.fixture(autouse=True)
def on_a_standin():
    if standin.installed() is None:
        pytest.skip("a stand-in driver is missing; pass --standin")
