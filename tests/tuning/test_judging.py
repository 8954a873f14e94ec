"""How times and results are judged, with made-up ones."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from gpukern.tuning import timing
from gpukern.tuning.agreement import Tolerance


def test_interruptions_do_not_change_the_ranking_and_losers_stop_early(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS_EACH", 1000)
    interrupted = itertools.chain([0.5, 9e-3, 2e-3], itertools.repeat(1e-4))
    series = interrupted, itertools.repeat(1.2e-4), itertools.repeat(1e-3), itertools.repeat(2.0)
    runs = [[] for _ in series]

    def runner(times, made):
        return lambda: made.append(next(times)) or made[-1]

    assert timing.least_times([*map(runner, series, runs)]) == [1e-4, 1.2e-4, 1e-3, 2.0]
    assert [len(each) for each in runs] == [50, 50, 6, 1]


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [
        (np.float64, 1e-7, 1e-4),
        (np.complex64, 1e-3, 1e-2),
        (np.float16, 0.05, 0.2),
        (ml_dtypes.bfloat16, 0.1, 0.5),
        (np.int32, 0, 1),
    ],
)
def test_the_tolerance_follows_the_dtype(dtype, near, far):
    before, first = np.zeros(2, dtype), np.ones(2, dtype)
    tolerance = Tolerance([], [before.dtype])
    assert not tolerance.difference("a", before, first, np.array([1, 1 + near]).astype(dtype))
    found = tolerance.difference("a", before, first, np.array([1, 1 + far]).astype(dtype))
    assert found.startswith("a[1] is ")


def test_unwritten_elements_and_nans_hide_nothing():
    tolerance = Tolerance([np.array([np.inf, np.nan, 1])], [np.dtype("f8")])
    before, first = np.array([1e300, 0, 0, 0]), np.array([1e300, np.nan, np.inf, 1])
    assert not tolerance.difference("a", before, first, first.copy())
    for index, value in (1, 0), (2, -np.inf), (3, 2), (3, np.nan):
        second = first.copy()
        second[index] = value
        found = tolerance.difference("a", before, first, second)
        assert found == f"a[{index}] is {first[index]} or {second[index]}"


def test_records_are_compared_by_field():
    kind = np.dtype([("x", "f4", 2), ("n", "i4")])
    values = ([0, 0], 0), ([1, 1], 10_000), ([1, 1.0001], 10_000), ([1, 1], 10_001)
    before, first, near, far = (np.array(each, kind) for each in values)
    tolerance = Tolerance([], [kind])
    assert not tolerance.difference("r", before, first, near)
    assert tolerance.difference("r", before, first, far) == "r[()] is 10000 or 10001"
