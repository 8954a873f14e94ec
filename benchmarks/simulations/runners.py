"""Runs, checks and times one peer's version of a program, inside that peer's worker."""

import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from benchmarks import case_files
from benchmarks.runners import HostRunner, Peer
from benchmarks.workloads import Array, Case


class ProgramRunner(HostRunner):
    """For programs that keep their state in the peer's own arrays."""

    def __init__(self, peer: Peer, case_folder: Path) -> None:
        self.case = case_files.load(case_folder)
        self._system = _start(peer)
        self.run, self.arguments = _program(peer, self.case).bind(*self.case.launch.arguments)

    def overwrite(self, array: Any, values: Array) -> None:
        self._system.write(array, values)

    def download(self, array: Any) -> Array:
        return self._system.read(array)

    def turn(self) -> float:
        # A faster peer takes more steps, and would otherwise be timed on ever later states.
        self.reset()
        return super().turn()


class FirstStep(NamedTuple):
    start_seconds: float
    """To import the peer, start it, and compile and run a trivial kernel."""
    compile_seconds: float
    """After that, to import the program and take its first step, less the time of a later step."""
    outputs: list[Array]


def first_step(peer: Peer, case_folder: Path, bytecode: str) -> FirstStep:
    """What a program costs a new process. The caller sees to it that no cache holds any kernel."""
    # However a peer was installed, it should not pay for Python's compiling of its own source.
    sys.pycache_prefix, sys.dont_write_bytecode = bytecode, False
    case = case_files.load(case_folder)
    importlib.import_module(f"{__package__}.{case.launch.name}")
    starting, system = _timed(_start, peer)
    defining, program = _timed(_program, peer, case)
    step, arrays = program.bind(*case.launch.arguments)
    first, _ = _timed(step)
    outputs = list(map(system.read, arrays))
    case.check(outputs)
    later = min(_timed(step)[0] for _ in range(2))
    return FirstStep(starting, defining + first - later, outputs)


def _start(peer: Peer) -> ModuleType:
    name = peer.module.removesuffix("_library")
    system = importlib.import_module(f"{__package__}.systems.{name}")
    system.start(**peer.options)
    return system


def _program(peer: Peer, case: Case) -> ModuleType:
    return importlib.import_module(f"{__package__}.{case.launch.name}.{peer.module}")


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result
