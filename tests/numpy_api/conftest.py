"""What the tests of the namespace need of a stand-in driver."""

import pytest

from gpukern.numpy import libraries


@pytest.fixture(autouse=True)
def no_blas_on_a_standin(request, monkeypatch):
    """CuPy for ROCm loads there, against empty libraries that could compute nothing."""
    if request.config.getoption("standin"):
        monkeypatch.setattr(libraries, "_cupy_loads", lambda library: False)
