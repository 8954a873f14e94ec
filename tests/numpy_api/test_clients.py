"""Libraries that are written against the standard give the same results on device arrays."""

import os
import subprocess
import sys
from pathlib import Path

import gpukern as gk
from tests.needs import need_module


def test_scipy_and_scikit_learn():
    need_module("sklearn")
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("clients.py"), "sanitizer"],
        env=os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": str(Path(gk.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.stdout.endswith("28 agree\n"), result.stdout + result.stderr
