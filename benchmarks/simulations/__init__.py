"""Programs made of vectors and matrices, each in a folder of its own.

A folder's `case(size, generator)` gives the inputs, and what NumPy makes of them in one step. Each
`with_*` module in it has `bind(*inputs)`, which returns a function that takes one step, and the
peer's own arrays for the case's outputs. Everything else that such a module defines is kernel code.
"""

import importlib

import numpy as np

from benchmarks.workloads import Case

PROGRAMS = ("mpm", "sph", "lattice_boltzmann", "path_tracer")
DECOMPOSITIONS = ("svd", "polar")
SPELLINGS = ("advance", "deform", "spin", "normals", "gravity")
"""Kernels in the folder `spelling`, written once with small arrays and once in scalars."""

# Quick, and usual: particles, cells across, pixels across, matrices or threads.
_SIZES = {
    "mpm": (501, 2**16),
    "sph": (501, 2**15),
    "lattice_boltzmann": (21, 512),
    "path_tracer": (21, 256),
    **dict.fromkeys(DECOMPOSITIONS, (501, 2**16)),
    **dict.fromkeys(SPELLINGS, (501, 2**15)),
    "gravity": (101, 2**10),
}


def size_of(name: str, quick: bool) -> int:
    return _SIZES[name][0 if quick else 1]


def build(name: str, size: int) -> Case:
    """The case `name`, on random inputs that are the same in every run."""
    folder, function = ("spelling", name) if name in SPELLINGS else (name, "case")
    builder = getattr(importlib.import_module(f"{__name__}.{folder}"), function)
    return builder(size, np.random.default_rng(0))
