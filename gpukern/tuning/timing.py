"""Decides how often to run each configuration.

Noise only ever adds time, so a configuration's time is the least of its runs. They take turns, so
that a busy spell or a change of clock speed falls on all alike.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

_LEAST_RUNS = (0.01, 6), (0.1, 3), (2.0, 2)
"""For a time under so many seconds. One interruption can multiply a brief run."""
_CLOSE = 1.3
"""Those within this factor of the fastest get one run more, and then go on while there is time."""
_SECONDS_EACH = 0.02
_MOST_RUNS = 50


def least_times(runs: Sequence[Callable[[], float]]) -> list[float]:
    """Each function runs one configuration, and gives the seconds that it took."""
    deadline = time.perf_counter() + _SECONDS_EACH * len(runs)
    samples = [[run()] for run in runs]
    for _ in range(1, _MOST_RUNS):
        fastest, has_time = min(map(min, samples)), time.perf_counter() < deadline
        for run, times in zip(runs, samples, strict=True):
            wanted = next((count for limit, count in _LEAST_RUNS if min(times) < limit), 1)
            if min(times) <= _CLOSE * fastest:
                wanted = _MOST_RUNS if has_time else wanted + 1
            if len(times) < wanted:
                times.append(run())
    return list(map(min, samples))
