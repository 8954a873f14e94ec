"""Times peers against each other: a worker for each, taking turns on the same inputs."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks import case_files, workloads
from benchmarks.report import Figures, Report
from benchmarks.runners import HostRunner, Peer
from benchmarks.worker import Worker

# Idle pool threads spin for a while, on the cores that the next peer needs.
SETTLE_SECONDS = 0.03


class Work(NamedTuple):
    """The least that a workload takes: one pass over its arrays, and its arithmetic."""

    nbytes: int
    operations: int


class Race:
    """A set of peers, whose workers live until the `with` block ends."""

    def __init__(
        self,
        report: Report,
        peers: Sequence[Peer],
        runner: type[HostRunner],
        build: Callable[[str, workloads.Size], workloads.Case] = workloads.build,
        settle: float = SETTLE_SECONDS,
    ) -> None:
        self.work: dict[str, Work] = {}
        self.figures: Figures = {}
        """What the latest `run` has found, even if it was interrupted."""
        self._report, self._peers, self._runner, self._build = report, peers, runner, build
        self._settle = settle
        self._stack = ExitStack()
        # After an interruption, a thread may still be writing a case.
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._folder = Path(self._stack.enter_context(folder))
        self._workers = {
            peer.name: self._stack.enter_context(Worker(peer.environment)) for peer in peers
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(
        self,
        sizes: dict[str, workloads.Size],
        rounds: int,
        method: str = "turn",
        after_each: Callable[[], object] = lambda: None,
        build_ahead: bool = False,
    ) -> Figures:
        """For each peer and workload, the median over the rounds of a runner's `method`.

        `build_ahead` builds later cases during the timing, which only a GPU can bear.
        """
        self.figures = figures = {peer.name: {} for peer in self._peers}
        builders = ThreadPoolExecutor(4)
        self._stack.callback(builders.shutdown, wait=False, cancel_futures=True)
        folders = (builders.map if build_ahead else map)(self._prepare, sizes, sizes.values())
        for (name, size), folder in zip(sizes.items(), folders, strict=True):
            samples = {}
            for heat in self._heats(name):
                samples |= self._measure(heat, f"{name} {size}", folder, rounds, method)
            shutil.rmtree(folder)
            self._report.details[f"seconds in each round: {name} {size}"] = samples
            for peer, seconds in samples.items():
                figures[peer][name] = statistics.median(seconds)
            progress = (f"{peer} {figures[peer][name] * 1e3:.3g}" for peer in samples)
            print(f"{name} {size}, ms: {', '.join(progress)}", file=sys.stderr)
            after_each()
            self._report.save()
        return figures

    def _prepare(self, name: str, size: workloads.Size) -> Path:
        case = self._build(name, size)
        self.work[name] = Work(case.launch.nbytes, case.operations)
        case_files.save(case, self._folder / name)
        return self._folder / name

    def _heats(self, name: str) -> list[list[Peer]]:
        """The peers that have a workload, in groups whose copies of it fit in half the memory."""
        present = (peer for peer in self._peers if peer.name not in self._report.skipped)
        peers = [peer for peer in present if name in peer.workloads]
        fitting = len(peers)
        if hasattr(os, "sysconf"):
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            fitting = memory // 2 // self.work[name].nbytes
        step = max(fitting, 1)
        return [peers[start : start + step] for start in range(0, len(peers), step)]

    def _measure(
        self, peers: list[Peer], name: str, folder: Path, rounds: int, method: str
    ) -> dict[str, list[float]]:
        def load(peer: Peer) -> bool:
            with self._report.attempt(peer.name, name):
                self._workers[peer.name].hold(self._runner, peer, folder)
                return check(peer.name)
            return False

        def check(peer: str) -> bool:
            with self._report.attempt(peer, name):
                self._workers[peer].ask("check")
                return True
            return False

        def take_turn(peer: str) -> bool:
            time.sleep(self._settle)
            with self._report.attempt(peer, name):
                samples[peer].append(self._workers[peer].ask(method))
                return True
            return False

        samples: dict[str, list[float]] = {peer.name: [] for peer in peers}
        with ThreadPoolExecutor() as pool:
            running = list(compress(samples, list(pool.map(load, peers))))
            for _ in range(rounds):
                running = list(filter(take_turn, running))
            running = list(compress(running, list(pool.map(check, running))))
        for peer in running:
            with self._report.attempt(peer, name):
                self._workers[peer].hold(object)  # in place of the arrays
        return {peer: samples[peer] for peer in running}
