"""What must hold on every operating system, processor and Python. `ci/platforms` runs this."""

import pickle
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk

README = Path(__file__).parents[2] / "README.md"


@pytest.fixture
def example(target, tmp_path):
    """The globals of the README's example, after it has run."""
    script = tmp_path / "example.py"
    script.write_text(re.search(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)[1])
    return runpy.run_path(str(script))


def python_calls(function, *args):
    """The names of the Python functions that run during a call."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return names


def test_the_readme_example_is_right_at_every_launch(example):
    accumulate, a, b = example["accumulate"], example["a"], example["b"]
    for launches in range(1, 6):
        np.testing.assert_array_equal(b, 1 + launches * np.arange(1000))
        accumulate[4, 256](a, b)


@pytest.mark.only_on("cpu")
def test_a_warm_launch_runs_no_python(example):
    accumulate, a, b = example["accumulate"], example["a"], example["b"]
    accumulate[4, 256](a, b)
    assert python_calls(accumulate[4, 256], a, b) == []
    assert "through_python" in python_calls(accumulate[4, 256], a.astype(np.int16), b)
    np.testing.assert_array_equal(b, 1 + 4 * np.arange(1000))


def test_constant_slices_are_compiled_cached_and_pickled(target):
    @gk.kernel
    def differences(a, out):
        i = gk.grid(1)
        out[i] = a[1:, 2][i] - a[:-1][i, 2]

    a = np.arange(27).reshape(9, 3) ** 2
    for kernel in (differences, pickle.loads(pickle.dumps(differences))):
        out = np.zeros(8, np.int64)
        kernel[1, 8](a, out)
        np.testing.assert_array_equal(out, np.diff(a[:, 2]))


def test_spirv_is_emitted_again_and_again():
    @gk.kernel
    def double(a):
        a[gk.grid(1)] *= 2

    for dtype in (np.int32, np.float32):
        compiled = double.compile(np.zeros(64, dtype), target="spir", arch="spirv", block=64)
        assert compiled.binary.startswith(b"\x03\x02\x23\x07")
