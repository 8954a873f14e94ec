"""The passes that leave only what a target has, as IR before and after."""

from types import SimpleNamespace

from gpukern.ir import Effect
from gpukern.passes.atomics import expand_atomics
from gpukern.passes.converge import Convergence, converge
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.decompose import decompose, unfuse_polynomials
from gpukern.passes.polling import poll_mailbox
from gpukern.passes.shuffles import normalise_shuffles
from gpukern.types import FLOAT32
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of

BLOCK = (64, 1, 1)


def converged(function, threads_may_end=True):
    return remove_dead_code(converge(function, Convergence(BLOCK, Effect.BLOCK, threads_may_end)))


def find(name, types):
    assert (name, types) == ("exp", (FLOAT32,))
    return function_of("""
        def exp(%x: float32):
            %y: float32 = add %x, 1.0
            return %y
    """)


def test_poll_mailbox_looks_up_from_a_loop_that_waits():
    before = function_of("""
        def f(%flag: global pointer):
            loop:
                %seen: int32 = atomic_load[4] %flag, 0
                %waits: bool = eq %seen, 0
                while %waits
                pass
    """)
    after = """
        %rounds: uint32 = loop with %round = 0:
            %seen: int32 = atomic_load[4] %flag, 0
            %waits: bool = eq %seen, 0
            while %waits
            %next: uint32 = add %round, 1
            %phase: uint32 = and %next, 1023
            %is_due: bool = eq %phase, 0
            if %is_due:
                %failed: bool = failed
                %fine: bool = not %failed
                check %fine
            yield %next
    """
    assert_becomes(poll_mailbox(before), after)


def test_normalise_shuffles_gives_a_lane_outside_the_warp_its_own_value():
    before = function_of("""
        def f(%x: float32, %lane: int32):
            %near: float32 = shuffle_down %x, int64(1)
            %any: float32 = shuffle %near, %lane
            return %any
    """)
    after = """
        %near: float32 = shuffle_down %x, int32(1)
        %unsigned: uint32 = cast %lane
        %inside: bool = lt %unsigned, 32
        %thread: int32 = thread_index[0]
        %own: int32 = and %thread, 31
        %source: int32 = select %inside, %lane, %own
        %any: float32 = shuffle %near, %source
        return %any
    """
    assert_becomes(normalise_shuffles(before, BLOCK, keep_relative=True), after)


def test_converge_lifts_a_reduction_out_of_a_branch_with_its_neutral_value():
    before = function_of("""
        def f(%a: global pointer, %x: float32):
            %t: int32 = thread_index[0]
            %taken: bool = lt %t, 10
            if %taken:
                %product: float32 = block_prod %x
                store[4] %a, %t, %product
    """)
    after = """
        %t: int32 = thread_index[0]
        %taken: bool = lt %t, 10
        %own: float32 = select %taken, %x, 1.0
        %product: float32 = block_prod %own
        if %taken:
            store[4] %a, %t, %product
    """
    assert_becomes(converged(before), after)


def test_converge_leaves_a_branch_that_all_threads_take_alike():
    before = function_of("""
        def f(%n: int32):
            %taken: bool = lt %n, 10
            if %taken:
                barrier
    """)
    assert_unchanged(converged, before)


def test_converge_takes_a_failed_thread_through_the_barriers():
    before = function_of("""
        def f(%a: global pointer, %fine: bool):
            check[ValueError, line 1] %fine
            barrier
            store[4] %a, int32(0), int32(1)
    """)
    after = """
        %fails: bool = not %fine
        if %fails:
            report[ValueError, line 1]
        %alive: bool = not %fails
        barrier
        if %alive:
            store[4] %a, int32(0), int32(1)
    """
    assert_becomes(converged(before, threads_may_end=False), after)


def test_expand_atomics_retries_a_float_addition_on_its_bits():
    before = function_of("""
        def f(%a: global pointer, %i: int32, %x: float32):
            %old: float32 = atomic_add[4] %a, %i, %x
            return %old
    """)
    after = """
        %first: uint32 = atomic_load[4] %a, %i
        %ended: bool, %replaced: uint32 = loop with %again = True, %expected = %first:
            while %again
            %value: float32 = bitcast %expected
            %sum: float32 = add %value, %x
            %new: uint32 = bitcast %sum
            %found: uint32 = atomic_cas[4] %a, %i, %expected, %new
            %lost: bool = ne %found, %expected
            yield %lost, %found
        %old: float32 = bitcast %replaced
        return %old
    """
    assert_becomes(expand_atomics(before, lambda name, type: False), after)


def test_decompose_inlines_what_the_target_lacks_and_shuffles_words():
    before = function_of("""
        def f(%x: float32):
            %s: float32 = sin %x
            %e: float32 = exp %s
            %y: float32 = shuffle %e, int32(0)
            return %y
    """)
    after = """
        %s: float32 = sin %x
        %e: float32 = add %s, 1.0
        %bits: uint32 = bitcast %e
        %moved: uint32 = shuffle %bits, int32(0)
        %y: float32 = bitcast %moved
        return %y
    """
    machine = SimpleNamespace(has=lambda name, type: name != "exp", find=find)
    assert_becomes(decompose(before, machine, invokes=True, word_shuffles=True), after)


def test_unfuse_polynomials_splits_only_an_fma_with_a_constant_term():
    before = function_of("""
        def f(%x: float32):
            %p: float32 = fma %x, %x, 0.5
            %exact: float32 = fma %p, %x, %x
            return %exact
    """)
    after = """
        %square: float32 = mul %x, %x
        %p: float32 = add %square, 0.5
        %exact: float32 = fma %p, %x, %x
        return %exact
    """
    assert_becomes(unfuse_polynomials(before, frozenset({FLOAT32})), after)
