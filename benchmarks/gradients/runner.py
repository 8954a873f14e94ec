"""Runs, checks and times one version of a program, inside that version's worker."""

import importlib
import math
import time
from collections.abc import Callable

from benchmarks.gradients.problems import Problem
from benchmarks.runners import TURN_SECONDS
from benchmarks.workloads import WrongResultError


class Runner:
    def __init__(self, module: str, name: str, problem: Problem) -> None:
        self._version = importlib.import_module(f"{__package__}.{module}")
        self._version.start()
        self._problem = problem
        # Warp's SVD is approximate.
        self._tolerance = 2e-2 if (module, name) == ("with_warp", "mpm") else 1e-3
        self._loss, self._both = self._version.bind(name, problem)
        self._loss()

    def fault(self) -> str | None:
        """Why the gradient cannot be used, if it cannot."""
        try:
            loss, gradients = self._both()
        except Exception as error:
            lines = str(error).strip().splitlines() or [""]
            return f"refused, with {type(error).__name__}: {lines[-1][:200]}"
        read = self._version.read
        try:
            self._problem.check(
                read(loss).item(), [read(each) for each in gradients], self._tolerance
            )
        except WrongResultError as error:
            return f"wrong, in silence: {error}"
        return None

    def turn(self) -> tuple[float, float]:
        """The seconds for the loss, and for the loss and its gradients."""
        return _fastest(self._loss), _fastest(self._both)


def _fastest(call: Callable[[], object]) -> float:
    best, deadline = math.inf, time.perf_counter() + 2 * TURN_SECONDS
    while (start := time.perf_counter()) < deadline or best == math.inf:
        call()
        best = min(best, time.perf_counter() - start)
    return best
