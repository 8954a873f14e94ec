"""Kernels that are methods, which read the attributes of `self` at each launch."""

import functools
import threading
import types

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same

pytestmark = pytest.mark.usefixtures("target")

WARM = 4


class Sim:
    gain = 2

    def __init__(self, n):
        self.x = np.arange(n, dtype=np.float32)
        self.v = gk.to_device(np.ones(n, np.float32))
        self.dt = 0.5
        self.settings = types.SimpleNamespace(drag=0.25, sim=self, log=[])
        self.__offset = 1
        self.lock, self.history = threading.Lock(), [self.x]

    @property
    def damping(self):
        return 1 - self.settings.drag * self.settings.sim.dt

    @functools.cached_property
    def count(self):
        return len(self.history)

    def force(self, i):
        return self.gain * self.x[i] + self.__offset + self.count

    @gk.kernel
    def step(self, scale=1):
        i = gk.grid(1)
        if i < self.x.size:
            self.x[i] += scale * self.dt * self.damping * self.v[i] + self.force(i)

    def expected(self, scale=1):
        return self.x + (scale * self.dt * self.damping * self.v.numpy() + self.force(...))


class Pushed(Sim):
    def force(self, i):
        return super().force(i) + self.push


def check(sim, launch, *arguments):
    expected = sim.expected(*arguments)
    launch(*arguments)
    assert_same(sim.x, expected)
    sim.x = sim.x % 8


def test_each_launch_reads_the_attributes_anew():
    sim, other = Sim(8), Sim(8)
    saved = sim.step.forall(8)
    for step in range(WARM):
        sim.dt, sim.settings.drag = step / 4, step / 2
        sim.v = gk.to_device(np.full(8, step, np.float32))
        check(sim, saved, 2)
        check(other, other.step.forall(8), 3)
        check(other, functools.partial(Sim.step.forall(8), other), 3)
    sim.gain = 3  # This hides the attribute of the class.
    check(sim, saved, 2)
    check(other, other.step[2, 4])


def test_a_subclass_has_its_own_helpers():
    sim = Pushed(8)
    sim.push = np.float32(3)
    check(sim, sim.step.forall(8))
