"""When a kernel is compiled again, and how often."""

import concurrent.futures
import threading

import numpy as np
import pytest

import gpukern as gk
from gpukern.jit import versions
from gpukern.targets.cpu.device import CpuDevice


@gk.kernel
def add(a, amount):
    a[gk.grid(1)] += amount


@pytest.fixture
def builds(monkeypatch):
    """The signatures that are compiled during a test."""
    signatures, build = [], versions.build

    def counted(function, signature, *args, **kwargs):
        signatures.append(signature)
        return build(function, signature, *args, **kwargs)

    monkeypatch.setattr(versions, "build", counted)
    return signatures


def test_many_threads_share_one_compile(device, builds):
    kern, barrier = gk.kernel(add.__wrapped__), threading.Barrier(8)

    def launches(amount):
        a = np.zeros(256, np.int32)
        barrier.wait()
        with device:
            for _ in range(20):
                kern[4, 64](a, amount)
        return set(a.tolist())

    with concurrent.futures.ThreadPoolExecutor(8) as executor:
        assert list(executor.map(launches, range(8))) == [{20 * amount} for amount in range(8)]
    assert len(builds) == 1


def test_a_global_that_flips_compiles_once_a_value_and_one_that_drifts_warns(builds):
    scale = 0.5

    @gk.kernel(target="sanitizer")
    def read(out):
        out[0] = scale

    out = np.zeros(1)
    for step in range(20):
        scale = step % 2 + 0.5
        read[1, 1](out)
        assert out[0] == scale
    assert len(builds) == 2
    with pytest.warns(gk.PerformanceWarning, match="recompiled because 'scale' changes") as given:  # noqa: PT031
        for scale in range(10):
            read[1, 1](out)
            assert out[0] == scale
    assert len(given) == 1


def test_a_helper_that_is_reloaded_in_place():
    def helper(x, gain=2, *, offset=0):
        return x * gain + offset

    def edited(x, gain=2, *, offset=0):
        return x - gain + offset

    @gk.kernel(target="cpu")
    def run(out):
        out[0] = helper(3)

    out = np.zeros(1)
    changes = {"__defaults__": (5,), "__kwdefaults__": {"offset": 1}, "__code__": edited.__code__}
    for name, value in changes.items():
        for _ in range(3):
            run[1, 1](out)
        setattr(helper, name, value)
        run[1, 1](out)
        assert out[0] == helper(3)


def test_versions_of_one_signature_are_bounded(builds):
    @gk.kernel(target="cpu")
    def pick(a, b, c, d, out):
        i = gk.grid(1)
        for source in (a, b, c, d):
            if i < out[0]:
                out[1] += source[i]

    for case in range(32):
        sources = [np.ones(1 if case >> bit & 1 else 8, np.int64) for bit in range(4)]
        out = np.array([1, 0, 0, 0, 0, 0, 0, 0])
        pick[1, 8](*sources[:3], out if case >= 16 else sources[3], out)
        assert out[1] == 4
    assert len(builds) <= 5


def test_dropping_the_oldest_signature_leaves_the_other_blocks_counted(builds, monkeypatch):
    monkeypatch.setattr(versions, "_SIGNATURES", 4)
    kern, a = gk.kernel(add.__wrapped__, target="sanitizer"), np.zeros(8, np.int32)
    for block in (1, 2, 3, 4):
        kern[1, block](a, 1)
    with pytest.warns(gk.PerformanceWarning, match="more than 4 signatures"):
        kern[1, 1](a, True)
    monkeypatch.setattr(versions, "_SIGNATURES", 100)
    for block in (5, 6):
        kern[1, block](a, 1)
    assert [signature.block for signature in builds[-2:]] == [(5, 1, 1), None]


def test_code_that_a_second_device_reuses_is_listed_as_it_was_compiled():
    @gk.kernel
    def copy(a, b):
        i = gk.grid(1)
        if i < a.size:
            b[i] = a[i]

    a, b = np.zeros(8), np.zeros(8)
    with CpuDevice():
        copy[1, 8](a, a)
    with CpuDevice():
        copy[1, 8](a, b)
    running = copy._versions._newest.program.artifact
    assert not running.guards.disjoint
    assert copy._versions.listing().guards == running.guards
