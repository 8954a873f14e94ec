"""What reverse mode keeps: for a loop that only sums, and for a simulation of many steps."""

import functools
import math
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

import gpukern as gk
from benchmarks.workloads import Array, WrongResultError

THREADS = 4096
RUN = 100
"""The steps between two checkpoints."""
DT = 0.01


@gk.kernel
def sum_waves(x, rounds, out):
    i = gk.grid(1)
    total = np.float32(0)
    for k in range(rounds):
        total += math.sin(x[i] + k % 7)
    out[i] = total * total


def peak_of_a_sum(rounds: int) -> int:
    """The peak bytes of a gradient through a loop of so many rounds."""

    def loss(x, rounds):
        out = gk.empty_like(x)
        sum_waves.forall(len(x))(x, rounds, out)
        return out.sum()

    gk.use("cpu")
    x = np.random.default_rng(0).random(THREADS, np.float32)
    for _ in range(3):
        gk.grad(loss)(gk.to_device(x[: THREADS // 2]), 20)
    gradient, peak = _with_peak(functools.partial(gk.grad(loss), gk.to_device(x), rounds))
    angles, counts = np.float64(x)[:, None] + np.arange(7), np.bincount(np.arange(rounds) % 7)
    _check(gradient, 2 * (np.sin(angles) @ counts) * (np.cos(angles) @ counts))
    return peak


@gk.kernel(default_float=np.float32)
def swing(state, after):
    """A step of independent pendulums, with the angles in row 0 and their rates in row 1."""
    i = gk.grid(1)
    rate = state[1, i] - DT * math.sin(state[0, i])
    after[0, i], after[1, i] = state[0, i] + DT * rate, rate


def _run(state):
    for _ in range(RUN):
        after = gk.empty_like(state)
        swing.forall(state.shape[1])(state, after)
        state = after
    return state


def many_steps(steps: int, checkpoints: bool, rounds: int) -> tuple[float, float]:
    """The seconds that a gradient takes, and its peak memory in states."""

    def loss(state, steps):
        run = gk.checkpoint(_run) if checkpoints else _run
        for _ in range(steps // RUN):
            state = run(state)
        return state[0].sum()

    gk.use("cpu")
    start = np.random.default_rng(0).uniform(-1, 1, (2, 2 * THREADS)).astype(np.float32)
    gk.grad(loss)(gk.to_device(start[:, :THREADS]), 2 * RUN)
    differentiate = functools.partial(gk.grad(loss), gk.to_device(start), steps)
    gradient, peak = _with_peak(differentiate)
    _check(gradient.numpy()[:, :64], _pendulum_gradient(start[:, :64], steps))
    return min(_seconds(differentiate) for _ in range(rounds)), peak / start.nbytes


def _pendulum_gradient(start: Array, steps: int) -> Array:
    """By complex steps, first in the angle and then in the rate."""
    angle, rate = start[:, None] + 1e-30j * np.eye(2)[:, :, None]
    for _ in range(steps):
        rate = rate - DT * np.sin(angle)
        angle = angle + DT * rate
    return angle.imag / 1e-30


def _with_peak(call: Callable[[], gk.DeviceArray]) -> tuple[gk.DeviceArray, int]:
    """Counts Python's objects too. The pool has no buffer of these sizes to lend yet."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _check(found: Array | gk.DeviceArray, expected: Array) -> None:
    error = np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)
    if not error < 5e-3:
        raise WrongResultError(f"the gradient differs from NumPy's by {error:.2g} of its norm")
