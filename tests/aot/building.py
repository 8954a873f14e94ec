"""Builds a module and imports it, with every warning of the C compiler an error."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from unittest import mock

import pytest

from gpukern import config
from gpukern.aot.architectures import choose_architectures
from tests.needs import need_program

if sys.platform != "linux":
    pytest.skip("Linux is missing, and modules are built only there", allow_module_level=True)

OLDEST_CPU = {"cpu": [choose_architectures(["cpu"], {})["cpu"][-1].name]}


def build(module, folder, *targets, **options):
    need_program(config.c_compiler()[0])
    strict = " ".join([*config.c_compiler(), "-Wall", "-Wextra", "-Werror"])
    with mock.patch.dict(os.environ, CC=strict):
        library = module.build(folder, *targets, **options)
    spec = importlib.util.spec_from_file_location(module.name, library)
    built = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(built)
    return built


def run_alone(built, source, **environment):
    """Runs a program beside the module, in a Python that can import only its standard library."""
    result = subprocess.run(
        [
            sys.executable,
            "-S",
            "-c",
            f"import {built.__name__} as built\n{textwrap.dedent(source)}",
        ],
        cwd=os.path.dirname(built.__file__),  # noqa: PTH120
        env={**os.environ, "PYTHONPATH": "", **environment},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
