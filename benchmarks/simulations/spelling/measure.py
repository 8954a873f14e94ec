"""Measures a kernel in its two spellings."""

import functools
import importlib
import re
import statistics
import time
import timeit
from typing import Any

from benchmarks import cuda_tools, sass
from benchmarks.runners import TURN_SECONDS
from benchmarks.workloads import Case

FORMS = ("arrays", "scalars")

_HOT_LOOPS = {"gravity": sass.Marker("MUFU.RSQ", 1)}


def time_on_cpu(case: Case, rounds: int) -> dict[str, float]:
    """Each form's seconds, after checking its results.

    The forms take turns call by call on the very same arrays, since the place of an array in
    memory can change the time by more than the spelling does.
    """
    import gpukern as gk

    launch, timers = case.launch, {}
    arrays = [gk.to_device(array, device="cpu") for array in launch.arguments]
    for form in FORMS:
        for array, values in zip(arrays, launch.arguments, strict=True):
            array[...] = values
        run = functools.partial(kernel(case, form).forall(launch.extents), *arrays)
        run()
        case.check([array.numpy() for array in arrays[-len(case.expected) :]])
        timers[form] = timeit.Timer(run)

    def turn() -> list[float]:
        calls, deadline = [], time.perf_counter() + 2 * TURN_SECONDS
        while not calls or time.perf_counter() < deadline:
            calls.append([timer.timeit(1) for timer in timers.values()])
        return list(map(min, zip(*calls, strict=True)))

    turns = [turn() for _ in range(rounds)]
    return dict(zip(FORMS, map(statistics.median, zip(*turns, strict=True)), strict=True))


def inspect_ptx(case: Case, form: str) -> dict[str, float]:
    """The instructions for an element or for a round of its loop, and a thread's memory."""
    launch = case.launch
    options = {"target": "ptx", "arch": cuda_tools.ARCH, "forall": launch.extents}
    compiled = kernel(case, form).compile(*launch.arguments, **options)
    ptx, elements = compiled.asm, compiled.artifact.elements
    (entry,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    assembled = cuda_tools.assemble(ptx, entry)
    code = sass.parse(assembled.listing, entry)
    loop = _HOT_LOOPS.get(launch.name)
    count = sass.per_iteration(code, loop) if loop else sass.per_thread(code) / elements
    return {
        "instructions": count,
        "registers": assembled.registers,
        "local bytes": assembled.local_bytes,
    }


def kernel(case: Case, form: str) -> Any:
    return getattr(importlib.import_module(f"{__package__}.with_{form}"), case.launch.name)
