"""What a test does when a tool or a runtime that it needs is not installed."""

import importlib
import os
import platform
import shutil
import sys
import sysconfig

import pytest

posix = pytest.mark.skipif(sys.platform == "win32", reason="fork and POSIX signals are missing")


def missing(what):
    """Skip the test for want of `what`; fail instead where everything must be installed."""
    if os.environ.get("GPUKERN_TEST_REQUIRE") == "1":
        pytest.fail(f"{what} is missing, and GPUKERN_TEST_REQUIRE=1", pytrace=False)
    pytest.skip(f"{what} is missing", allow_module_level=True)


def need_program(name):
    """Return the path of a program on PATH."""
    return shutil.which(name) or missing(f"the program {name}")


def need_module(name):
    """Import and return a module."""
    try:
        return importlib.import_module(name)
    except ImportError:
        missing(f"the Python module {name}")


def need_plans_for_drivers():
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("the GIL is missing, without which launches on a driver go through Python")


def need_glibc():
    """NumPy's complex functions are the C library's, and Microsoft's are wrong at the edges."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("glibc, whose complex functions give the expected values, is missing")
