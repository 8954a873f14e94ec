"""How kernels in classes are bound, shared, cached and pickled."""

import gc
import pickle
import weakref
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pytest

import gpukern as gk
from gpukern.jit import bodies, entry


@dataclass(slots=True)
class Step:
    size: float


class Ramp:
    def __init__(self, size=1.0):
        self.out = np.zeros(4)
        self.step = Step(size)
        self.spare = None

    def value(self, i):
        return i * self.step.size

    @gk.kernel(target="cpu")
    def fill(self, start=0.0):
        self.out[gk.grid(1)] = start + self.value(gk.grid(1))


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of a function from now on."""

    def count(owner, name):
        seen, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: seen.append(name) or original(*a))
        return seen

    return count


def test_warm_launches_are_native_and_see_every_change(calls):
    for _ in range(3):
        Ramp().fill.forall(4)(1.0)
    translations = calls(bodies.PythonBody, "translate")
    through_python = calls(entry, "launch")
    ramp = Ramp(2.0)
    ramp.spare = [object()]
    for size in (3.0, 4.0):
        ramp.step.size, ramp.out = size, np.zeros(4)
        ramp.fill.forall(4)(1.0)
        assert ramp.out.tolist() == [1 + size * i for i in range(4)]
    assert (translations, through_python) == ([], [])

    ramp.value = abs  # This hides the method.
    ramp.fill.forall(4)(1.0)
    assert ramp.out.tolist() == [1, 2, 3, 4]


def test_the_kernel_keeps_no_instance_alive():
    ramp = Ramp()
    for _ in range(3):
        ramp.fill.forall(4)(2.0)
    references = weakref.ref(ramp), weakref.ref(ramp.out)
    gc.disable()
    try:
        del ramp
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def test_only_the_attributes_that_are_used_are_passed():
    ramp = Ramp()
    ramp.spare = gk.zeros(4, device="sanitizer")
    for compiled in (ramp.fill.compile(target="ptx"), Ramp.fill.compile(ramp, 1.0, forall=4)):
        names = [leaf.name for leaf in compiled.artifact.signature.leaves()]
        assert names == ["self.out", "self.step.size", "start"]


def test_a_chain_of_objects_is_followed_only_as_far_as_it_is_used():
    class Level:
        def __init__(self, coarser):
            self.x, self.coarser = np.ones(2), coarser

        @gk.kernel(target="cpu")
        def restrict(self):
            self.coarser.x[0] = self.x[0] + self.x[1]

    compiled = Level(Level(Level(Level(None)))).restrict.compile(target="sanitizer")
    assert [x.name for x in compiled.artifact.signature.leaves()] == ["self.coarser.x", "self.x"]


def test_a_first_parameter_of_another_name_gets_a_hint():
    class Sim:
        @gk.kernel
        def step(sim, dt):
            pass

    with pytest.raises(TypeError, match="a method only if its first parameter is named self"):
        Sim().step.forall(1)(0.1)


def test_a_kernel_without_self_is_not_bound():
    class Kernels:
        @gk.kernel(target="cpu")
        def double(a):
            a[gk.grid(1)] *= 2

    a = np.ones(2)
    assert Kernels().double is Kernels.double
    Kernels().double.forall(2)(a)
    assert a.tolist() == [2, 2]


def test_a_bound_kernel_is_pickled_with_its_instance():
    assert pickle.loads(pickle.dumps(Ramp.fill)) is Ramp.fill
    bound = pickle.loads(pickle.dumps(Ramp(2.0).fill))
    bound.forall(4)(1.0)
    assert bound.__self__.out.tolist() == [1, 3, 5, 7]
    assert bound == bound.__self__.fill != Ramp().fill


def test_a_class_whose_kernel_names_it_is_pickled_by_value():
    class Local(Ramp):
        @gk.kernel(target="cpu")
        def fill(self, times: gk.Const = 2):
            for _ in gk.static(range(times)):
                self.out[gk.grid(1)] += super().value(gk.grid(1)) + Step(1.0).size

    copied = cloudpickle.loads(cloudpickle.dumps(Local(2.0)))
    copied.fill.forall(4)()
    assert copied.out.tolist() == [2, 6, 10, 14]
