"""Everyday lines of CuPy give NumPy's results, and keep their elements on the device.

Those that wait for nothing are also recorded on arrays of zeros, and replayed on the real values.
"""

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from tests.conftest import TARGETS
from tests.numpy_api.comparison import assert_matches, on_the_device
from tests.numpy_api.idioms import WITH_COUNTS, WITHOUT_WAITING, inputs

LINES = WITHOUT_WAITING + WITH_COUNTS
SAMPLE = 12


def run(line, namespace, arrays):
    *statements, value = line.split("; ")
    names = {"xp": namespace, "np": np, **arrays}
    exec("\n".join(statements), names)
    return eval(value, names)


def check(line):
    print(line)  # for a failure in a sample
    with np.errstate(all="ignore"):
        expected = run(line, np, inputs())
    arrays = {name: gk.to_device(array) for name, array in inputs().items()}
    with on_the_device(counts=6 if line in WITH_COUNTS else 0):
        found = run(line, xp, arrays)
    assert_matches(found, expected)
    if line in WITHOUT_WAITING:
        arrays = {name: gk.zeros_like(array) for name, array in inputs().items()}
        with gk.capture() as graph:
            found = run(line, xp, dict(arrays))
        for name, array in inputs().items():
            arrays[name][...] = array
        graph.launch()
        assert_matches(found, expected)


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("line", LINES)
def test_every_line(line, target):
    """The sanitizer takes no time to compile, and finds races and reads of unset memory."""
    check(line)


@pytest.mark.not_on("sanitizer")
def test_a_sample_of_the_lines(target):
    """Each target has its own."""
    for line in LINES[TARGETS.index(target) * 5 % SAMPLE :: SAMPLE]:
        check(line)
