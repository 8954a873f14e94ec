"""What must hold on every operating system, processor and Python. `ci/platforms` runs this."""

import functools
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


def check_one_step(launch, x, v):
    pulled = v - 0.01 * x / np.linalg.norm(x, axis=1, keepdims=True) ** 3
    moved = x + 0.01 * pulled
    result = launch(x, v, 0.01)
    np.testing.assert_allclose(v, pulled, rtol=1e-6)
    np.testing.assert_allclose(x, moved, rtol=1e-6)
    return result


def test_the_readme_example_is_right_at_every_launch(example):
    for _ in range(5):
        check_one_step(example["orbit"][4, 256], example["x"], example["v"])


@pytest.mark.only_on("cpu")
def test_a_warm_launch_runs_no_python(example):
    orbit, x, v = example["orbit"], example["x"], example["v"]
    orbit[4, 256](x, v, 0.01)
    watched = functools.partial(python_calls, orbit[4, 256])
    assert check_one_step(watched, x, v) == []
    assert "through_python" in check_one_step(watched, x.astype(np.float64), v)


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
