"""A short, seeded run of the fuzzer on every target, and proof that it can see a fault."""

import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from tests.conftest import find_device
from tests.fuzz import array_programs, campaign, comparison, oracle, streams
from tests.fuzz.programs import generate

ROOT = Path(__file__).parents[2]


def test_random_kernels_agree_with_their_oracle(target):
    device, outcomes = find_device(target), Counter()

    @settings(
        max_examples={"sanitizer": 40, "cpu": 25}.get(target, 10),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=False, note_method_calls=False))
    def agrees(source):
        program = generate(source, target != "sanitizer", size=11 if target == "sanitizer" else 7)
        note(comparison.reproduction(program, device))
        outcomes.update(comparison.check(program, device))

    agrees()
    assert outcomes["agreed"] > outcomes["raised"] + outcomes["skipped"]


def test_random_kernels_with_small_arrays_agree_with_python(target):
    """Few, as they are slow to compile. The sanitizer sees what `place_temporaries` makes."""
    device, outcomes = find_device(target), Counter()
    for seed in range(30 if target == "sanitizer" else 1):
        outcomes += comparison.check(array_programs.generate(random.Random(seed), size=5), device)
    assert outcomes["agreed"] > 0.9 * outcomes.total()


@pytest.mark.only_on("ptx", "amdgpu")
def test_random_kernels_that_stream_agree_with_python(target):
    device, outcomes = find_device(target), Counter()
    for seed in range(8):
        outcomes += comparison.check(streams.generate(random.Random(seed)), device)
    assert outcomes["agreed"] > 0.9 * outcomes.total()


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(oracle._NAMES, "max", min)

    def check(program):
        try:
            return comparison.check(program, "sanitizer")
        except comparison.Disagreement as error:
            return str(error)
        except (NameError, SyntaxError):  # Shrinking has removed a definition.
            return None

    programs = (generate(random.Random(seed), cooperative=False) for seed in range(100))
    program = next(each for each in programs if campaign.kind_of(check(each)) == "wrong value")
    smaller, fault = campaign.shrink(program, check(program), check, seconds=120)
    assert fault.startswith("wrong value\nlaunch 0 left ")
    assert "max(" in smaller.source
    assert len(smaller.source) < len(program.source)
    assert len(smaller.launches) == 1
    assert "wrong value" not in (campaign.kind_of(check(s)) for s in smaller.simplifications())


def test_a_reproduction_runs(tmp_path):
    script = tmp_path / "reproduction.py"
    script.write_text(comparison.reproduction(generate(random.Random(0)), "sanitizer"))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert b"agreed" in subprocess.check_output([sys.executable, script], env=environment)


class Crash:
    def __reduce__(self):
        return os._exit, (3,)


class Hang:
    def __reduce__(self):
        return exec, ("while True: pass",)


@pytest.mark.parametrize(
    ("poison", "timeout", "fault"),
    [(Crash(), 120, "crash\nthe process ended with status 3"), (Hang(), 0.1, "hang\n")],
)
def test_a_campaign_outlives_its_subprocess(poison, timeout, fault):
    worker = campaign.Worker("sanitizer", timeout)
    try:
        assert worker.check(poison).startswith(fault)
        worker.timeout = 120
        assert worker.check(generate(random.Random(0), cooperative=False)).total() == 3
    finally:
        worker.stop()
