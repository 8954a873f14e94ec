"""The prover, against brute force over small ranges."""

import itertools
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from gpukern.analysis.polynomial import add, difference, multiply, newest, number, unknown
from gpukern.analysis.prover import Prover

N, M = 10, 11  # words of a frame


def prover_for(example):
    prover = Prover(example)
    prover.intervals |= {N: (0, 10**9), M: (0, 10**9)}
    return prover


def test_a_guard_on_one_array_becomes_an_assumption_about_another():
    prover = prover_for({N: 5, M: 7})
    i = prover.fresh((0, 10**9))
    with prover.scope():
        prover.learn(difference(unknown(N), i, 1))
        assert prover.prove(difference(unknown(N), i, 1))
        assert prover.assumptions == []
        assert prover.prove(difference(unknown(M), i, 1))
    assert prover.assumptions == [difference(unknown(M), unknown(N))]
    assert not prover.prove(difference(unknown(N), i, 1))


def test_nothing_is_assumed_that_the_example_breaks():
    prover = prover_for({N: 7, M: 5})
    i = prover.fresh((0, 10**9))
    prover.learn(difference(unknown(N), i, 1))
    assert not prover.prove(difference(unknown(M), i, 1))
    assert prover.assumptions == []


def test_a_row_major_index_is_inside_its_matrix():
    prover = prover_for({})
    row, column = prover.fresh((0, 10**9)), prover.fresh((0, 10**9))
    prover.learn(difference(unknown(N), row, 1))
    prover.learn(difference(unknown(M), column, 1))
    size, flat = multiply(unknown(N), unknown(M)), add(multiply(row, unknown(M)), column)
    assert prover.prove(difference(size, flat, 1))
    assert not prover.prove(difference(size, flat, 2))


TERMS = st.tuples(st.lists(st.integers(0, 2), max_size=2), st.integers(-4, 4))
SHAPES = st.lists(TERMS, min_size=1, max_size=4)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(SHAPES, max_size=3), SHAPES, st.lists(st.integers(-3, 1), min_size=3, max_size=3))
def test_what_is_proved_is_true(fact_shapes, goal_shape, lows):
    prover = Prover({})
    unknowns = [prover.fresh((low, low + 4)) for low in lows]

    def build(shape):
        total = {}
        for factors, coefficient in shape:
            term = number(coefficient)
            for factor in factors:
                term = multiply(term, unknowns[factor])
            total = add(total, term)
        return total

    facts = [build(shape) for shape in fact_shapes]
    for fact in facts:
        prover.learn(fact)
    # A goal near a fact is the kind that can be proved.
    goal = add(build(goal_shape), facts[0] if facts else {}, 2)
    if prover.prove(goal):
        for point in itertools.product(*(range(low, low + 5) for low in lows)):
            at = dict(zip(map(newest, unknowns), point))
            *premises, conclusion = (
                sum(c * math.prod(at[x] for x in monomial) for monomial, c in each.items())
                for each in (*facts, goal)
            )
            assert conclusion >= 0 or min(premises, default=0) < 0
