"""What the GPUs' lowering makes of tiles, counted in the PTX; and what it refuses."""

import functools
import itertools
import re

import numpy as np
import pytest

import gpukern as gk
from benchmarks.kernels import tiles as kernels
from gpukern.errors import LimitError
from gpukern.ir import walk_ops
from gpukern.tiles.gpu.arena import Buffer, lay_out
from gpukern.tiles.gpu.barriers import Mark, Touch, place_barriers
from gpukern.tiles.vector_products import expand_vector_products
from gpukern.types import INT8
from tests.passes.rewrites import assert_becomes, function_of


def zeros(*shape, dtype=np.float16):
    spare = np.zeros(np.prod(shape) + 16, dtype)
    return spare[-spare.ctypes.data % 16 // spare.itemsize :][: np.prod(shape)].reshape(shape)


def ptx(kernel, *arguments, block=128):
    return kernel.compile(*arguments, target="ptx", arch="sm_80", block=block).asm


def test_expand_vector_products_into_sums():
    function = function_of("""
        def f(%a: tile float32[4, 8], %v: tile float32[8, 1], %c: tile float32[4, 1]):
            %d: tile float32[4, 1] = tile_matmul %a, %v, %c
            return %d
    """)
    expected = """
        %row: tile float32[1, 8] = tile_transpose %v
        %rows: tile float32[4, 8] = tile_broadcast %row
        %terms: tile float32[4, 8] = mul[contract] %a, %rows
        %sums: tile float32[4] = tile_sum[1] %terms
        %column: tile float32[4, 1] = tile_reshape %sums
        %d: tile float32[4, 1] = add %c, %column
        return %d
    """
    assert_becomes(expand_vector_products(function), expected)


MARKED = """
    def f(%n: int64):
        barrier
        for %i: int64 in range(0, %n, 1):
            barrier
            barrier
            barrier
        barrier
"""


def marked(*touches):
    function = function_of(MARKED)
    marks = (Mark(tuple(each)) for each in touches)
    return function, dict(zip(walk_ops(function.body), marks, strict=True))


def test_place_barriers_where_accesses_conflict_in_any_round():
    write_a, write_b, read_a = Touch("a", True), Touch("b", True), Touch("a", False)
    function, marks = marked([Touch("c", True)], [write_a], [write_b], [read_a], [read_a])
    expected = """
        for %i: int64 in range(0, %n, 1):
            barrier
            barrier
    """
    assert_becomes(place_barriers(function, marks, str.__eq__), expected)


def test_a_buffer_is_reused_unless_a_later_round_needs_it():
    before, first, second, after = buffers = [Buffer(INT8, 10_000) for _ in range(4)]
    steps = [before], [before, first], [second], [second], [after]
    function, marks = marked(*([Touch(x, True) for x in step] for step in steps))
    arena = lay_out(function.body, marks, 1 << 16)
    assert arena.nbytes == 20_000
    assert [arena.overlap(before, each) for each in buffers] == [True, False, False, True]


def test_attention_keeps_its_weights_in_registers_and_has_one_barrier():
    text = ptx(kernels.attention, *(zeros(1, 2, 256, 32) for _ in range(4)), 64, 32, 32)
    found = {name: text.count(name) for name in ("mma.sync", "ldmatrix", "bar.sync", "st.shared")}
    # A warp has 16 rows. Each product is 16 x 32 x 32, and loads its 32 x 32 right factor in four.
    assert found == {"mma.sync": 2 * 8, "ldmatrix": 2 + 2 * 4, "bar.sync": 1, "st.shared": 0}
    assert "cp.async.wait_group \t1" in text


def test_elementwise_code_is_wide_and_needs_no_shared_memory():
    @gk.kernel
    def shift(a, bias, out):
        i = 32 * gk.blockIdx.x
        t = gk.tile.load(a, (i, 0), (32, 32)) + gk.tile.load(bias, 0, 32)
        gk.tile.store(out, (i, 0), np.where(gk.tile.arange(32)[:, None] != 7, t, 0))

    text = ptx(shift, zeros(64, 32, dtype="f4"), zeros(32, dtype="f4"), zeros(64, 32, dtype="f4"))
    accesses = re.findall(r"\b(ld|st)\.(global|shared)(?:\.nc)?\.(\w+)", text)
    assert accesses == [("ld", "global", "v4")] * 3 + [("st", "global", "v4")] * 2
    assert "bar.sync" not in text


def test_an_odd_length_leaves_all_but_the_last_vector_wide():
    @gk.kernel
    def double(a):
        start = 512 * gk.blockIdx.x
        gk.tile.store(a, start, 2 * gk.tile.load(a, start, 512))

    accesses = re.findall(r"\b(?:ld|st)\.global\.\w+", ptx(double, zeros(1001, dtype="f4")))
    counts = {name: accesses.count(name) for name in accesses}
    assert counts == {"ld.global.v4": 1, "ld.global.b32": 3, "st.global.v4": 1, "st.global.b32": 3}


def test_a_tile_too_large_for_the_registers_is_refused():
    message = r"float32\[128, 128\] takes 512 registers in each thread of a block of 32; the limit"
    with pytest.raises(LimitError, match=message):
        ptx(kernels.matmul, *(zeros(256, 256) for _ in range(3)), 128, 128, 32, block=32)


def test_factors_too_large_for_shared_memory_are_refused():
    @gk.kernel
    def square(a):
        own = gk.shared.array((127, 64), np.float32)
        gk.tile.store(own, (0, 0), gk.tile.load(a, (0, 0), (64, 64)))
        factor = gk.tile.load(own, (0, 0), (64, 64))
        gk.tile.store(a, (0, 0), factor @ factor)

    message = r"tiles need [\d,]+ bytes .* beside 32,512 for its .* the target's limit is 32,768"
    with pytest.raises(LimitError, match=message):
        square.compile(zeros(64, 64, dtype="f4"), target="spir", block=256)


def in_order(text, **patterns):
    """The names of the patterns, as the text has them. Neighbours of one name count once."""
    either = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
    return [name for name, _ in itertools.groupby(x.lastgroup for x in re.finditer(either, text))]


def test_the_whole_block_waits_around_a_thread_that_signals_or_waits():
    @gk.kernel
    def hand_over(a, flags, mine, theirs, out):
        x = gk.tile.load(a, (0, 0), (32, 32))
        gk.tile.store(mine, 0, gk.tile.arange(128))
        if gk.threadIdx.x == 0:
            gk.threadfence()
            gk.atomic.add(flags, 0, 1)
            while gk.atomic.add(flags, 1, 0) == 0:
                pass
        gk.tile.store(out, (0, 0), x @ gk.tile.load(theirs, (0, 0), (32, 32)))

    square, row = functools.partial(zeros, 32, 32), functools.partial(zeros, 128, dtype="i4")
    text = ptx(hand_over, square(), row(), row(), square(), square())
    steps = in_order(text, copy=r"cp.async.c", wait="wait_group", barrier="bar.sync", fence="fence")
    assert steps[:6] == ["copy", "wait", "barrier", "fence", "barrier", "copy"]


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
def test_every_lane_multiplies_though_only_some_store(arch):
    @gk.kernel
    def narrow(a, out):
        kept, x = gk.shared.array((16, 5), np.float32), gk.tile.load(a, (0, 0), (16, 16))
        gk.tile.store(kept, (0, 0), x @ x)
        out[gk.threadIdx.x] = kept[gk.threadIdx.x // 5, gk.threadIdx.x % 5]

    text = narrow.compile(zeros(16, 16), zeros(32), target="amdgpu", arch=arch, block=32).asm
    steps = in_order(text, mask="v_cmpx|saveexec", unmask="s_or_b32 exec_lo", product="v_wmma")
    assert steps[-3:] == ["product", "mask", "unmask"]


def test_factors_leave_room_for_the_scratch_of_collectives():
    @gk.kernel
    def product(a, b, c):
        x, y = gk.tile.load(a, (0, 0), (64, 64)), gk.tile.load(b, (0, 0), (64, 64))
        gk.tile.store(c, (0, 0), x @ y + gk.block.sum(a[0, gk.threadIdx.x]))

    arrays = (zeros(64, 256, dtype="f4") for _ in range(3))
    text = product.compile(*arrays, target="spir", block=256).ir
    assert "allocate[uint64 (2048,)]" in text  # The whole factors would take all 32 KiB.
