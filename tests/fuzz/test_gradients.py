"""A few random programs differentiated on every target, and proof that a wrong derivative shows."""

import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.autodiff.sweep import Sweep
from tests.conftest import find_device
from tests.fuzz import campaign
from tests.fuzz.comparison import Disagreement
from tests.fuzz.gradients import comparison, duals, oracle
from tests.fuzz.gradients.programs import generate

ROOT = Path(__file__).parents[2]


def test_random_programs_have_the_derivatives_of_dual_numbers(target):
    device, outcomes = find_device(target), Counter()
    wanted = {"sanitizer": 16, "cpu": 2}.get(target, 1)
    for number in range(wanted + 4):  # A few are skipped or refused.
        twice = target == "sanitizer" and number % 8 == 0
        program = generate(random.Random(f"{target}/{number}"), 3, twice)
        outcomes += comparison.check(program, device)
        if outcomes["agreed"] == wanted:
            break
    assert outcomes["agreed"] == wanted, outcomes


def test_the_oracle_agrees_with_finite_differences():
    """Both its first derivatives and its second ones."""
    step, compared = 1e-4, 0
    for seed in range(30):
        program = generate(random.Random(seed), second_order=True)
        if "stop_gradient" in program.source or program.setting.n > 16:
            continue
        case = comparison.Case(program.source, program.setting)

        def moved(first, second):
            given = {name: np.float64(x) for name, x in case.inputs.items()}
            for name, u, v in zip(program.setting.active, case.first, case.second):
                given[name] = given[name] + step * (first * np.float64(u) + second * np.float64(v))
            given = {name: x.astype(object) for name, x in given.items()}
            outputs = oracle.define(program.source)(**given, n=case.setting.n, p=case.setting.p)
            return np.concatenate([np.ravel(each) for each in outputs]).astype(float)

        slope = (moved(1, 0) - moved(-1, 0)) / (2 * step)
        curvature = (moved(1, 1) - moved(1, -1) - moved(-1, 1) + moved(-1, -1)) / (4 * step**2)
        for found, expected in ((case.tangents, slope), (case.curvatures, curvature)):
            found = np.concatenate([each.ravel() for each in found])
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
        compared += 1
    assert compared >= 10


def plant(monkeypatch, method):
    """Makes a method of the reverse sweep do nothing, in the random kernels alone."""
    sound = getattr(Sweep, method)

    def faulty(self, *arguments):
        if not self.memories.function.name.startswith("kernel"):
            return sound(self, *arguments)

    monkeypatch.setattr(Sweep, method, faulty)


def check(program):
    try:
        return comparison.check(program, "sanitizer")
    except Disagreement as error:
        return str(error)
    except (NameError, SyntaxError):  # Shrinking has removed a loop or a helper.
        return None


def programs_with(text):
    programs = (generate(random.Random(seed), 3) for seed in range(1000))
    return (each for each in programs if text in each.source and len(each.launches) == 1)


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    plant(monkeypatch, "reverse_loop")
    faulty = (each for each in programs_with("for k0") if isinstance(check(each), str))
    program = next(faulty)
    smaller, fault = campaign.shrink(program, check(program), check, seconds=120)
    assert fault.startswith("wrong gradient\nthe slope is ")
    assert " in range(" in smaller.source
    assert len(smaller.source) < len(program.source)


def test_a_reverse_without_its_barriers_is_a_race(monkeypatch):
    plant(monkeypatch, "scope")
    with pytest.raises(gk.SanitizerError, match="race"):
        list(map(check, programs_with("tile[(t + 1) % threads]")))


def test_a_slope_that_is_off_by_a_millionth_is_found(monkeypatch):
    def sine(x):
        value, tangent = duals.parts(duals.sin(x))
        return duals.Dual(value, (1 + 1e-6) * tangent)

    monkeypatch.setitem(duals.FUNCTIONS, "sin", sine)
    assert "wrong tangent" in map(campaign.kind_of, map(check, programs_with("math.sin(")))


def test_a_reproduction_runs(tmp_path):
    script = tmp_path / "reproduction.py"
    script.write_text(comparison.reproduction(generate(random.Random(1), 2), "sanitizer"))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert b"agreed" in subprocess.check_output([sys.executable, script], env=environment)
