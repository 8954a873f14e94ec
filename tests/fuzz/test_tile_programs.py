"""A short, seeded run of random tile programs, and proof that their oracle can see a fault."""

import random
from collections import Counter

import pytest

from tests.conftest import find_device
from tests.fuzz import campaign, comparison
from tests.fuzz.tiles import derivatives, oracle, programs


def test_random_tile_programs_agree_with_numpy(target):
    device, outcomes = find_device(target), Counter()
    wanted = {"sanitizer": 40, "cpu": 8, "ptx": 6}.get(target, 2)  # A program has two launches.
    for seed in range(wanted):  # A few are skipped.
        program = programs.generate(random.Random(f"{target}/{seed}"), size=3)
        outcomes += comparison.check(program, device)
        if outcomes["agreed"] >= wanted:
            break
    assert outcomes["agreed"] >= wanted, outcomes


@pytest.mark.not_on("spir")
def test_their_derivatives_agree_with_a_complex_step(target):
    outcomes, count = Counter(), 8 if target == "sanitizer" else 1
    for seed in range(count):
        program = programs.generate(random.Random(seed), size=3, smooth=True)
        outcomes += derivatives.check(program, find_device(target))
    assert outcomes["agreed"] >= 0.75 * count, outcomes


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    product = oracle._product
    monkeypatch.setattr(oracle, "_product", lambda limit, a, b: product(limit, a, b[::-1]))

    def check(program):
        try:
            return comparison.check(program, "sanitizer")
        except comparison.Disagreement as error:
            return str(error)
        except (NameError, SyntaxError):  # Shrinking has removed a loop.
            return None

    found = (programs.generate(random.Random(seed), size=2) for seed in range(100))
    program = next(each for each in found if campaign.kind_of(check(each)) == "wrong value")
    smaller, _ = campaign.shrink(program, check(program), check, seconds=120)
    assert smaller.source.count(" @ ") == 1
    assert len(smaller.source) < len(program.source)
