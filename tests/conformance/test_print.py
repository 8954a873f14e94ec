"""`print` writes what Python would, a whole line at a time."""

import numpy as np
import pytest

import gpukern as gk

pytestmark = pytest.mark.usefixtures("target")


def printed(capfd):
    gk.synchronize()
    return capfd.readouterr().out


def test_text_and_numbers(capfd):
    if "no-float64" in gk.device().arch:
        pytest.skip("the device has no float64")

    def report(n, big, small, x, single, flag):
        print("plain text, 100% {literal} \N{DEGREE SIGN}")
        print()
        print(n, big, small, x, single, flag, n > 0)
        print("n =", n, sep="", end="; ")
        print(f"{n}|{n:6d}|{small:03d}|{x:.3f}|{x:10.2e}|{big:x}|{{}}")

    args = -(2**40), np.uint64(2**64 - 1), np.int8(-5), 0.1, np.float32(2.5), np.True_
    report(*args)
    expected = printed(capfd)
    gk.kernel(report)[1, 1](*args)
    assert printed(capfd) == expected


def test_each_thread_that_reaches_it_prints_once(capfd):
    @gk.kernel
    def chatter(rounds):
        i = gk.grid(1)
        if i % 5 == 0:
            print("uniform")
            for k in range(i % rounds):
                print(f"thread {i} round {k}")

    chatter[2, 37](3)
    lines = printed(capfd).splitlines()
    threads = range(0, 74, 5)
    expected = [f"thread {i} round {k}" for i in threads for k in range(i % 3)]
    assert sorted(lines) == sorted(expected + ["uniform"] * len(threads))
    assert lines.index("thread 5 round 0") < lines.index("thread 5 round 1")

    chatter[1, 1](3)
    assert printed(capfd) == "uniform\n"
