"""The passes of reverse mode as IR before and after, and the analysis of who touches an element."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.autodiff import arrays, normal_form
from gpukern.autodiff.activity import Activity
from gpukern.autodiff.addresses import Threads
from gpukern.autodiff.memories import Setting
from gpukern.autodiff.products import expand_products
from gpukern.autodiff.reverse import reverse
from gpukern.gradients.plans import plan_for
from gpukern.ir import Value, walk_ops
from tests.gradients.pushing import kernel_call
from tests.passes.rewrites import assert_becomes, function_of


def setting_of(function):
    return Setting(Threads(None, (True,)), {}, {each: each for each in function.parameters})


def test_promote_small_arrays_leaves_other_arrays_whole():
    before = function_of("""
        def f(%x: float32, %out: global float32[]):
            %v: private float32[:] = allocate[float32 (2,)]
            store %v, int64(1), %x
            %y: float32 = load %v, int64(1)
            store %out, %y
    """)
    assert_becomes(arrays.promote_small_arrays(before), "store %out, %x")


def test_resolve_arrays_branches_on_the_root():
    before = function_of("""
        def f(%a: global float32[], %b: global float32[], %c: bool):
            %it: global float32[] = select %c, %a, %b
            store %it, float32(1.0)
    """)
    after = """
        %which: int64 = select %c, 0, 1
        %is_a: bool = eq %which, 0
        if %is_a:
            store %a, float32(1.0)
        else:
            store %b, float32(1.0)
    """
    assert_becomes(arrays.resolve_arrays(before), after)


def test_unroll_short_loops_and_hoist_constants():
    before = function_of("""
        def f(%a: global float32[:, :], %c: float64):
            for %k: int64 in range(0, 1, 1):
                %row: global float32[:] = subarray[0] %a, %k
                %twice: float64 = add %c, %c
                %length: int64 = extent[0] %row
                %single: float32 = cast %c
                store %row, %length, %single
    """)
    after = """
        %row: global float32[:] = subarray[0] %a, int64(0)
        %length: int64 = extent[1] %a
        %single: float32 = cast %c
        %twice: float64 = add %c, %c
        store %row, %length, %single
    """
    unrolled = normal_form.unroll_short_loops(before)
    assert_becomes(normal_form.hoist_constants(unrolled, setting_of(before)), after)


def test_share_loads_looks_past_stores_to_other_elements():
    before = function_of("""
        def f(%a: global float32[:], %i: int64):
            %x: float32 = load %a, int64(0)
            store %a, int64(1), %x
            %y: float32 = load %a, int64(0)
            store %a, %i, %y
            %z: float32 = load %a, int64(0)
    """)
    after = """
        %x: float32 = load %a, int64(0)
        store %a, int64(1), %x
        store %a, %i, %x
        %z: float32 = load %a, int64(0)
    """
    assert_becomes(normal_form.share_loads(before, setting_of(before)), after)


def test_load_old_values_reads_the_element_first():
    before = function_of("""
        def f(%out: global float32[:], %x: float32):
            %i: int64 = global_index[(0, 1)]
            %old: float32 = atomic_add %out, %i, %x
            store %out, %i, %old
    """)
    after = """
        %i: int64 = global_index[(0, 1)]
        %old: float32 = load %out, %i
        %unused: float32 = atomic_add %out, %i, %x
        store %out, %i, %old
    """
    activity = Activity(before, before.parameters)
    assert_becomes(normal_form.load_old_values(before, activity, setting_of(before)), after)


def test_order_shared_atomics_has_the_winner_store_again():
    before = function_of("""
        def f(%x: float32):
            %top: shared float32[] = allocate[float32 ()]
            %old: float32 = atomic_max %top, %x
    """)
    after = """
        %top: shared float32[] = allocate[float32 ()]
        %held: float32 = hold %x
        barrier[('converged',)]
        %old: float32 = atomic_max %top, %held
        barrier
        %final: float32 = load %top
        %is_mine: bool = eq %final, %held
        %replaced: bool = lt %old, %x
        %stays: bool = and %is_mine, %replaced
        barrier
        %kept: float32 = attach %final, %x
        if %stays:
            store %top, %kept
        barrier
    """
    activity = Activity(before, before.parameters)
    assert_becomes(normal_form.order_shared_atomics(before, activity), after)


def test_reverse_counts_rounds_records_what_a_loop_carries_and_counts_down():
    before = function_of("""
        def f(%x: global float32[:]):
            %i: int64 = global_index[(0, 1)]
            %a: float32 = load %x, %i
            %p: float32 = for %k: int64 in range(0, 9, 1) with %q = %a:
                %r: float32 = sin %q
                yield %r
            store %x, %i, %p
    """)
    [x] = before.parameters
    reversal = reverse(before, {(x,): Value(x.type, "dx")}, setting_of(before))
    recording = """
        %i: int64 = global_index[(0, 1)]
        %a: float32 = load %x, %i
        %count: int64, %p: float32 = for %k: int64 in range(0, 9, 1) with %round = 0, %q = %a:
            %t: int64 = global_index[(0, 1)]
            %tile: int64 = floordiv %t, 64
            %place: int64 = mod %t, 64
            store %kept0, %tile, %round, int64(0), %place, %q
            %r: float32 = sin %q
            %next: int64 = add %round, 1
            yield %next, %r
        store %x, %i, %p
    """
    assert_becomes(reversal.recording, recording)
    backward = """
        %i: int64 = global_index[(0, 1)]
        %dp: float32 = load %dx, %i
        %da: float32 = for %done: int64 in range(0, 9, 1) with %dr = %dp:
            %round: int64 = sub 8, %done
            %t: int64 = global_index[(0, 1)]
            %tile: int64 = floordiv %t, 64
            %place: int64 = mod %t, 64
            %q: float32 = load %kept0, %tile, %round, 0, %place
            %slope: float32 = cos %q
            %dq: float32 = scale[contract] %dr, %slope
            yield %dq
        store %dx, %i, %da
    """
    assert_becomes(reversal.reverse, backward)


def test_expand_products_tests_for_zeros_only_after_a_nan():
    before = function_of("""
        def f(%g: float32, %x: float32, %out: global float32[]):
            %a: float32 = scale %g, %x
            %b: float32 = scale %a, %x
            %c: float32 = scale %b, %x
            %d: float32 = scale %c, %x
            store %out, %d
    """)
    *plain, retry, _ = expand_products(before).body.statements
    assert [op.name for op in plain] == ["mul"] * 4 + ["ne", "not"]
    tested = ["eq", "select", "eq", "select", "mul"]
    assert [op.name for op in retry.otherwise.statements] == tested * 4
    assert retry.then.yields == plain[3].results


def test_expand_products_repeats_cheap_factors_in_place_of_keeping_them():
    before = function_of("""
        def f(%g: float32, %x: float32, %out: global float32[]):
            %y: float32 = sqrt %x
            %a: float32 = scale %g, %y
            %b: float32 = scale %a, %y
            %c: float32 = scale %b, %y
            %d: float32 = scale %c, %y
            store %out, %d
    """)
    retry = expand_products(before).body.statements[-2]
    assert [op.name for op in retry.otherwise.statements[:3]] == ["select", "sqrt", "eq"]


def strided(x, n):
    total = 0.0
    for j in range(gk.grid(1), len(x), gk.gridsize(1)):
        total += x[j, 0]
    return total


def by_warps(x, n):
    total = 0.0
    for j in range(gk.laneid, n, 32):
        total += x[gk.grid(1) // 32, j]
    return total


def flat_rows(x, n):
    total = 0.0
    for j in range(n):
        total += x[gk.grid(1) * n + j, 0]
    return total


def overlapping_rows(x, n):
    total = 0.0
    for j in range(n + 1):
        total += x[gk.grid(1) * n + j, 0]
    return total


OWN = {
    strided: True,
    by_warps: True,
    flat_rows: True,
    overlapping_rows: False,
    lambda x, n: x[gk.grid(1) // n, gk.grid(1) % n]: True,
    lambda x, n: x[2 * gk.grid(1), 0] * x[2 * gk.grid(1) + 1, 1]: True,
    lambda x, n: x[gk.blockIdx.x, 0] if gk.laneid == 0 else 0.0: False,
    lambda x, n: x[gk.blockIdx.x, 0] if gk.threadIdx.x == 0 else 0.0: True,
    lambda x, n: x[gk.grid(1) - 1, 0] if gk.grid(1) > 0 else 0.0: True,
    lambda x, n: x[gk.grid(1) - 1, 0]: False,
    lambda x, n: x[gk.grid(1), 0] * x[gk.grid(1) + 1, 0]: False,
    lambda x, n: x[gk.grid(1) * n, 0]: False,
    lambda x, n: x[gk.threadIdx.x, 0]: False,
    lambda x, n: x[gk.grid(1) // 2, 0]: False,
}


@pytest.mark.parametrize(("read", "is_own"), OWN.items())
def test_an_adjoint_is_added_plainly_just_where_no_other_thread_reads(read, is_own, on_cpu):
    @gk.kernel
    def copy(x, n, out):
        out[gk.grid(1)] = read(x, n)

    def has_atomics(x):
        call = kernel_call(copy, (2, 64), x, 3, np.zeros(128))
        function = plan_for(call, frozenset({0, 2})).reverse.body.function
        return "atomic_add" in {op.name for op in walk_ops(function.body)}

    assert has_atomics(np.zeros((500, 50))) is not is_own
    assert has_atomics(np.broadcast_to(np.zeros(50), (500, 50)))
