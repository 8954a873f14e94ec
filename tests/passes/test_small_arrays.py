"""The passes that keep small arrays in registers, as IR before and after."""

import numpy as np

import gpukern as gk
from gpukern.passes.promote import promote, unroll_indexing
from gpukern.passes.temporaries import place_temporaries
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of


def test_place_temporaries_copies_the_array_that_a_loop_hands_on():
    before = function_of("""
        def f(%n: int64):
            %v: temporary float32[:] = allocate[float32 (1,)]
            store %v, int64(0), float32(1.0)
            %last: temporary float32[:] = for %k: int64 in range(0, %n, 1) with %old = %v:
                %x: float32 = load %old, int64(0)
                %new: temporary float32[:] = allocate[float32 (1,)]
                store %new, int64(0), %x
                yield %new
            %y: float32 = load %last, int64(0)
            return %y
    """)
    after = """
        %v: private float32[:] = allocate[float32 (1,)]
        store %v, int64(0), float32(1.0)
        %old: private float32[:] = allocate[float32 (1,)]
        %first: float32 = load %v, int64(0)
        store %old, int64(0), %first
        for %k: int64 in range(0, %n, 1):
            %x: float32 = load %old, int64(0)
            %new: private float32[:] = allocate[float32 (1,)]
            store %new, int64(0), %x
            %next: float32 = load %new, int64(0)
            store %old, int64(0), %next
        %y: float32 = load %old, int64(0)
        return %y
    """
    assert_becomes(place_temporaries(before), after)


FILLED = """
    def f(%n: int64, %x: float32):
        %v: private pointer = allocate[float32 (2,)]
        for %k: int64 in range(0, 2, 1):
            store[4] %v, %k, %x
        %y: float32 = load[4] %v, {}
        return %y
"""


def test_unroll_indexing_makes_constants_of_counted_offsets():
    after = """
        %v: private pointer = allocate[float32 (2,)]
        store[4] %v, int64(0), %x
        store[4] %v, int64(1), %x
        %y: float32 = load[4] %v, int64(1)
        return %y
    """
    assert_becomes(unroll_indexing(function_of(FILLED.format("int64(1)"))), after)


def test_an_array_with_one_offset_from_the_run_keeps_its_loops_and_its_memory():
    for step in unroll_indexing, promote:
        assert_unchanged(step, function_of(FILLED.format("%n")))


def test_promote_turns_elements_into_results_of_branches_and_loops():
    before = function_of("""
        def f(%n: int64, %c: bool, %x: float32):
            %v: private pointer = allocate[float32 (2,)]
            store[4] %v, int64(0), %x
            for %k: int64 in range(0, %n, 1):
                if %c:
                    %old: float32 = load[4] %v, int64(0)
                    %new: float32 = add %old, %x
                    store[4] %v, int64(0), %new
            %y: float32 = load[4] %v, int64(0)
            return %y
    """)
    after = """
        %y: float32 = for %k: int64 in range(0, %n, 1) with %old = %x:
            %next: float32 = if %c:
                %new: float32 = add %old, %x
                yield %new
            else:
                yield %old
            yield %next
        return %y
    """
    assert_becomes(promote(before), after)


def test_a_loop_over_a_captured_table_leaves_constant_offsets():
    steps, weights = np.array([0, 1, -1]), np.float32([0.5, 0.25, 0.125])

    @gk.kernel
    def smooth(a, out):
        i = gk.grid(1)
        for k in range(len(steps)):
            out[i] += weights[k] * a[i + steps[k] + 1]

    a, out = np.arange(102, dtype=np.float32), np.zeros(100, np.float32)
    text = smooth.compile(a, out, target="ptx", block=64).ir
    assert "constant pointer" not in text and " in range" not in text
    smooth.forall(100)(a, out)
    assert out.tolist() == (0.5 * a[1:-1] + 0.25 * a[2:] + 0.125 * a[:-2]).tolist()
