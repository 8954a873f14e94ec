"""Hands a case to the workers as files, which they all map instead of each reading a copy."""

import pickle
from pathlib import Path

import numpy as np

from benchmarks.workloads import Case


def save(case: Case, folder: Path) -> None:
    folder.mkdir()
    buffers: list[pickle.PickleBuffer] = []
    (folder / "case").write_bytes(pickle.dumps(case, 5, buffer_callback=buffers.append))
    for number, buffer in enumerate(buffers):
        (folder / f"{number:02}.array").write_bytes(buffer.raw())


def load(folder: Path) -> Case:
    buffers = [np.memmap(file, mode="c") for file in sorted(folder.glob("*.array"))]
    return pickle.loads((folder / "case").read_bytes(), buffers=buffers)
