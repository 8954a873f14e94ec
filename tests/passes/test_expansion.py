"""The passes that targets run last, to spell out the structure that they have used."""

from gpukern.passes.counters import expand_counters
from gpukern.passes.global_ids import expand_global_ids
from gpukern.passes.indices import expand_indices
from tests.passes.rewrites import assert_becomes, function_of


def test_expand_global_ids_spells_out_the_sum():
    before = function_of("""
        def f():
            %i: int32 = global_id[0] 64
            %j: int32 = global_id[1] 1
            return %i, %j
    """)
    after = """
        %block: int32 = block_index[0]
        %first: int32 = mul[no_wrap] %block, 64
        %thread: int32 = thread_index[0]
        %i: int32 = add[no_wrap] %first, %thread
        %j: int32 = block_index[1]
        return %i, %j
    """
    assert_becomes(expand_global_ids(before), after)


def test_expand_indices_wraps_then_checks_and_reports_what_was_written():
    before = function_of("""
        def f(%i: int64):
            %j: int64 = index[IndexError, line 1] %i, 10
            return %j
    """)
    after = """
        %negative: bool = lt %i, 0
        %from_end: int64 = add %i, 10
        %wrapped: int64 = select %negative, %from_end, %i
        %unsigned: uint64 = cast %wrapped
        %inside: bool = lt %unsigned, 10
        check[IndexError, line 1] %inside, %i, 10
        %j: int64 = cast %wrapped
        return %j
    """
    assert_becomes(expand_indices(before), after)


def test_expand_indices_can_try_the_plain_index_first():
    before = function_of("""
        def f(%i: int64):
            %j: int64 = index[IndexError, line 1] %i, 10
            return %j
    """)
    after = """
        %plain: uint64 = cast %i
        %is_plain: bool = lt %plain, 10
        %j: int64 = if[likely] %is_plain:
            yield %i
        else:
            %negative: bool = lt %i, 0
            %from_end: int64 = add %i, 10
            %wrapped: int64 = select %negative, %from_end, %i
            %unsigned: uint64 = cast %wrapped
            %inside: bool = lt %unsigned, 10
            check[IndexError, line 1] %inside, %i, 10
            yield %wrapped
        return %j
    """
    assert_becomes(expand_indices(before, branching=True), after)


def test_expand_counters_compares_an_index_whose_direction_is_known():
    before = function_of("""
        def f(%a: global pointer, %n: int32):
            for[down] %i: int32 in range(%n, 0, -1):
                store[4] %a, %i, %i
    """)
    after = """
        %end: int32 = loop with %i = %n:
            %more: bool = lt 0, %i
            while %more
            store[4] %a, %i, %i
            %next: int32 = add[no_wrap] %i, -1
            yield %next
    """
    assert_becomes(expand_counters(before), after)


def test_expand_counters_otherwise_counts_the_rounds():
    before = function_of("""
        def f(%a: global pointer):
            for %i: int64 in range(0, 10, 3):
                store[8] %a, %i, %i
    """)
    after = """
        %end: int64, %none: uint64 = loop with %i = 0, %left = 4:
            %more: bool = ne %left, 0
            while %more
            store[8] %a, %i, %i
            %next: int64 = add %i, 3
            %fewer: uint64 = sub %left, 1
            yield %next, %fewer
    """
    assert_becomes(expand_counters(before), after)
