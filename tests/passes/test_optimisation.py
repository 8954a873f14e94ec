"""The passes that are the same for every target, as IR before and after."""

from gpukern.analysis.launch import Launch
from gpukern.analysis.ranges import analyse_ranges
from gpukern.passes.bounds import apply_ranges
from gpukern.passes.counters import add_counters
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.global_ids import recognise_global_ids
from gpukern.passes.narrow import narrow
from gpukern.passes.simplify import simplify
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of

BLOCK = (64, 1, 1)


def ranges_of(function):
    return analyse_ranges(function, Launch(BLOCK))


def test_simplify_reuses_values_and_selects_between_cheap_arms():
    before = function_of("""
        def f(%x: int64, %c: bool):
            %a: int64 = mul %x, 3
            %r: int64 = if %c:
                %b: int64 = mul %x, 3
                yield %b
            else:
                %d: int64 = neg %a
                yield %d
            return %r
    """)
    after = """
        %a: int64 = mul %x, 3
        %d: int64 = neg %a
        %r: int64 = select %c, %a, %d
        return %r
    """
    assert_becomes(simplify(before), after)


def test_simplify_reuses_a_load_until_something_may_have_written_there():
    before = function_of("""
        def f(%a: global pointer, %b: global pointer, %n: int64):
            %a0: int64 = load[8] %a, %n
            %b0: int64 = load[8] %b, %n
            %b1: int64 = load[8] %b, %n
            for %k: int64 in range(0, %n, 1):
                %a1: int64 = load[8] %a, %n
                %b2: int64 = load[8] %b, %n
                store[8] %b, %b2, %a1
            fence
            %a2: int64 = load[8] %a, %n
            return %b1, %a2
    """)
    after = """
        %a0: int64 = load[8] %a, %n
        %b0: int64 = load[8] %b, %n
        for %k: int64 in range(0, %n, 1):
            %b2: int64 = load[8] %b, %n
            store[8] %b, %b2, %a0
        fence
        %a2: int64 = load[8] %a, %n
        return %b0, %a2
    """
    assert_becomes(simplify(before, disjoint=True), after)


def test_simplify_forwards_a_store_past_those_to_its_neighbours():
    text = """
        def f(%a: global pointer, %b: global pointer, %i: int64, %x: float32):
            %next: int64 = add %i, 1
            store[4] %a, %i, %x
            store[4] {}
            %y: float32 = load[4] %a, %i
            return %y
    """
    after = """
        %next: int64 = add %i, 1
        store[4] %a, %i, %x
        store[4] %a, %next, float64(0.0)
        return %x
    """
    assert_becomes(simplify(function_of(text.format("%a, %next, float64(0.0)"))), after)
    for other in "%b, %next, %x", "%a, int64(1), %x", "%a, %i, int32(0)":
        assert_unchanged(simplify, function_of(text.format(other)))


def test_simplify_unrolls_a_while_loop_that_constants_control():
    before = function_of("""
        def f(%a: global pointer):
            %end: int64 = loop with %step = 2:
                %more: bool = ne %step, 0
                while %more
                store[8] %a, %step, %step
                %half: int64 = floordiv %step, 2
                yield %half
    """)
    after = """
        store[8] %a, int64(2), int64(2)
        store[8] %a, int64(1), int64(1)
    """
    assert_becomes(simplify(before), after)


def test_remove_dead_code_drops_a_carried_value_but_not_a_check():
    before = function_of("""
        def f(%a: global pointer, %n: int64):
            %unread: float32 = load[4] %a, %n
            %unused: int64 = index[IndexError, line 1] %n, 10
            %total: int64, %product: int64 = for %i: int64 in range(0, %n, 1) with %s = 0, %p = 1:
                %t: int64 = add %s, %i
                %q: int64 = mul %p, %i
                yield %t, %q
            return %total
    """)
    after = """
        %unused: int64 = index[IndexError, line 1] %n, 10
        %total: int64 = for %i: int64 in range(0, %n, 1) with %s = 0:
            %t: int64 = add %s, %i
            yield %t
        return %total
    """
    assert_becomes(remove_dead_code(before), after)


def test_apply_ranges_leaves_of_each_index_what_may_be_needed():
    before = function_of("""
        def f(%x: int64):
            %t: int64 = thread_index[0]
            %safe: int64 = index[IndexError, line 1] %t, 64
            %before: int64 = sub %t, 1
            %wraps: int64 = index[IndexError, line 2] %before, 64
            %may_fail: int64 = index[IndexError, line 3] %t, 10
            %unknown: int64 = index[IndexError, line 4] %x, 10
            return %safe, %wraps, %may_fail, %unknown
    """)
    after = """
        %t: int64 = thread_index[0]
        %before: int64 = sub %t, 1
        %negative: bool = lt %before, 0
        %from_end: int64 = add %before, 64
        %wraps: int64 = select %negative, %from_end, %before
        %unsigned: uint32 = cast %t
        %inside: bool = lt %unsigned, 10
        check[IndexError, line 3] %inside, %t, 10
        %unknown: int64 = index[IndexError, line 4] %x, 10
        return %t, %wraps, %t, %unknown
    """
    assert_becomes(apply_ranges(before, ranges_of(before)), after)


def test_apply_ranges_sees_through_the_cast_that_keeps_an_index_from_wrapping():
    before = function_of("""
        def f():
            %t: int64 = thread_index[0]
            %unsigned: uint64 = cast %t
            %i: int64 = index[IndexError, line 1] %unsigned, int64(64)
            return %i
    """)
    after = """
        %t: int64 = thread_index[0]
        %unsigned: uint64 = cast %t
        return %t
    """
    assert_becomes(apply_ranges(before, ranges_of(before)), after)


def test_apply_ranges_bounds_a_loop_and_divides_without_a_sign():
    before = function_of("""
        def f(%a: global pointer):
            for %i: int64 in range(0, 100, 1):
                %q: int64 = floordiv %i, 7
                store[8] %a, %i, %q
    """)
    after = """
        for[rounds <= 100, up] %i: int64 in range(0, 100, 1):
            %q: int64 = udiv %i, 7
            store[8] %a, %i, %q
    """
    assert_becomes(apply_ranges(before, ranges_of(before)), after)


def test_narrow_computes_in_32_bits_what_fits_or_is_cut_to_them():
    before = function_of("""
        def f(%x: int64):
            %t: int64 = thread_index[0]
            %fits: int64 = mul %t, 3
            %whole: int64 = add %fits, %x
            %square: int64 = mul %x, %x
            %low: int32 = cast %square
            return %whole, %low
    """)
    after = """
        %t: int32 = thread_index[0]
        %fits: int32 = mul[no_wrap] %t, 3
        %wide: int64 = widen %fits
        %whole: int64 = add %wide, %x
        %left: int32 = cast %x
        %right: int32 = cast %x
        %low: int32 = mul %left, %right
        return %whole, %low
    """
    assert_becomes(narrow(before, ranges_of(before).fits), after)


def test_recognise_global_ids_reads_the_usual_spelling():
    before = function_of("""
        def f():
            %block: int64 = block_index[0]
            %first: int64 = mul 64, %block
            %thread: int64 = thread_index[0]
            %i: int64 = add %thread, %first
            return %i
    """)
    after = """
        %i: int64 = global_id[0] 64
        return %i
    """
    assert_becomes(recognise_global_ids(before, BLOCK), after)


def test_recognise_global_ids_needs_the_blocks_own_size():
    before = function_of("""
        def f():
            %block: int64 = block_index[0]
            %first: int64 = mul %block, 128
            %thread: int64 = thread_index[0]
            %i: int64 = add %first, %thread
            return %i
    """)
    assert_unchanged(recognise_global_ids, before, BLOCK)


def test_add_counters_turns_a_counting_while_into_a_for():
    before = function_of("""
        def f(%a: global pointer, %start: int32, %stop: int32):
            %end: int32 = loop with %i = %start:
                %more: bool = lt %i, %stop
                while %more
                store[4] %a, %i, %i
                %next: int32 = add[no_wrap] %i, 4
                yield %next
    """)
    after = """
        for[up] %i: int32 in range(%start, %stop, 4):
            store[4] %a, %i, %i
    """
    assert_becomes(remove_dead_code(add_counters(before)), after)


def test_add_counters_leaves_a_step_that_may_wrap():
    before = function_of("""
        def f(%a: global pointer, %start: int32, %stop: int32):
            %end: int32 = loop with %i = %start:
                %more: bool = lt %i, %stop
                while %more
                store[4] %a, %i, %i
                %next: int32 = add %i, 4
                yield %next
    """)
    assert_unchanged(add_counters, before)
