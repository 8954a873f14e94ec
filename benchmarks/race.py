"""Times peers against each other: a worker for each, taking turns on the same inputs."""

import pickle
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from typing import Self

from benchmarks import workloads
from benchmarks.report import Figures, Report
from benchmarks.runners import HostRunner, Peer
from benchmarks.worker import Worker

# Idle pool threads spin for a while, on the cores that the next peer needs.
SETTLE_SECONDS = 0.03


class Race:
    """A set of peers, whose workers live until the `with` block ends."""

    def __init__(self, report: Report, peers: Sequence[Peer], runner: type[HostRunner]) -> None:
        self.streamed_bytes: dict[str, int] = {}
        self._report, self._peers, self._runner = report, peers, runner
        self._stack = ExitStack()
        self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        self._workers = {
            peer.name: self._stack.enter_context(Worker(peer.environment)) for peer in peers
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, sizes: dict[str, int], rounds: int, method: str = "turn") -> Figures:
        """For each peer and workload, the median over the rounds of a runner's `method`."""
        with ThreadPoolExecutor() as pool:
            files = list(pool.map(self._prepare, sizes, sizes.values()))
        figures: Figures = {peer.name: {} for peer in self._peers}
        for (name, size), file in zip(sizes.items(), files, strict=True):
            samples = self._measure(f"{name} {size}", file, rounds, method)
            file.unlink()
            self._report.details[f"seconds in each round: {name} {size}"] = samples
            for peer, seconds in samples.items():
                figures[peer][name] = statistics.median(seconds)
            progress = (f"{peer} {figures[peer][name] * 1e3:.3g}" for peer in samples)
            print(f"{name} {size}, ms: {', '.join(progress)}", file=sys.stderr)
        return figures

    def _prepare(self, name: str, size: int) -> Path:
        case = workloads.build(name, size)
        if name in workloads.STREAMING:
            self.streamed_bytes[name] = case.launch.nbytes
        path = self._folder / name
        with path.open("wb") as file:
            pickle.dump(case, file, pickle.HIGHEST_PROTOCOL)
        return path

    def _measure(self, name: str, file: Path, rounds: int, method: str) -> dict[str, list[float]]:
        def load(peer: Peer) -> bool:
            with self._report.attempt(peer.name, name):
                self._workers[peer.name].hold(self._runner, peer, file)
                return check(peer.name)
            return False

        def check(peer: str) -> bool:
            with self._report.attempt(peer, name):
                self._workers[peer].ask("check")
                return True
            return False

        def take_turn(peer: str) -> bool:
            time.sleep(SETTLE_SECONDS)
            with self._report.attempt(peer, name):
                samples[peer].append(self._workers[peer].ask(method))
                return True
            return False

        peers = [peer for peer in self._peers if peer.name not in self._report.skipped]
        samples: dict[str, list[float]] = {peer.name: [] for peer in peers}
        with ThreadPoolExecutor() as pool:
            running = list(compress(samples, list(pool.map(load, peers))))
            for _ in range(rounds):
                running = list(filter(take_turn, running))
            running = list(compress(running, list(pool.map(check, running))))
        return {peer: samples[peer] for peer in running}
