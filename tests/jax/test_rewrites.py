"""The passes that fit a kernel to JAX, as IR before and after."""

from gpukern.signature import ArrayArgument, ScalarArgument, Signature
from gpukern.types import FLOAT32, INT32, INT64
from tests.needs import need_module
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of

need_module("jax")

from gpukern.jax.rewrites import add_batch_axis, drop_last_stores, load_numbers  # noqa: E402

FILL = """
    def f(%n: int64, %a: global float32[:]):
        %i: int64 = global_index[(0, 1)]
        %size: int64 = global_size[(0, 1)]
        %sum: int64 = add %n, %size
        %x: float32 = cast %sum
        store %a, %i, %x
"""


def signature(number=None, **geometry):
    arguments = number or ScalarArgument(INT64, weak=True), ArrayArgument(FLOAT32, 1)
    return Signature(("n", "a"), arguments, **geometry)


def test_load_numbers_loads_and_widens():
    assert_becomes(
        load_numbers(function_of(FILL), signature(), signature(ArrayArgument(INT32, 0))),
        """
        %narrow: int32 = load %n
        %wide: int64 = cast %narrow
        %i: int64 = global_index[(0, 1)]
        %size: int64 = global_size[(0, 1)]
        %sum: int64 = add %wide, %size
        %x: float32 = cast %sum
        store %a, %i, %x
        """,
    )


def test_add_batch_axis_gives_a_forall_a_first_axis():
    assert_becomes(
        add_batch_axis(function_of(FILL), signature(forall=1), {1}, 0, 1),
        """
        %row: int64 = global_index[(0, 2)]
        %own: global float32[:] = subarray[0] %a, %row
        %i: int64 = global_index[(1, 2)]
        %size: int64 = global_size[(1, 2)]
        %sum: int64 = add %n, %size
        %x: float32 = cast %sum
        store %own, %i, %x
        """,
    )


def test_add_batch_axis_repeats_a_grids_blocks():
    assert_becomes(
        add_batch_axis(function_of(FILL), signature(), {1}, 0, 3),
        """
        %0: int64 = block_index[0]
        %row: int64 = floordiv %0, 3
        %own: global float32[:] = subarray[0] %a, %row
        %1: int64 = block_index[0]
        %block: int64 = mod %1, 3
        %2: int64 = block_dim[0]
        %first: int64 = mul %block, %2
        %3: int64 = thread_index[0]
        %i: int64 = add %first, %3
        %4: int64 = block_dim[0]
        %size: int64 = mul 3, %4
        %sum: int64 = add %n, %size
        %x: float32 = cast %sum
        store %own, %i, %x
        """,
    )


REVERSE = """
    def f(%c: bool, %i: int64, %v: float32, %seed: global float32[:], %out: global float32[:]):
        store %seed, %i, %v
        if %c:
            %x: float32 = load %seed, %i
            store %seed, %i, %v
            store %out, %i, %x
        else:
            %y: float32 = load %seed, %i
            store %seed, %i, %v
"""


def test_drop_last_stores_keeps_those_that_a_load_may_follow():
    assert_becomes(
        drop_last_stores(function_of(REVERSE), {0}),
        """
        store %seed, %i, %v
        if %c:
            %x: float32 = load %seed, %i
            store %out, %i, %x
        else:
            %y: float32 = load %seed, %i
        """,
    )
    for last in "barrier", "%z: float32 = take %seed, %i", "%z: float32 = load %seed, %i":
        assert_unchanged(drop_last_stores, function_of(f"{REVERSE}        {last}"), {0})
