"""What the lowering of tiles for `cpu` could get wrong, beyond what the conformance tests reach."""

import re

import numpy as np
import pytest

import gpukern as gk
from benchmarks.kernels import tiles as kernels
from gpukern.errors import LimitError
from gpukern.targets.cpu import codegen
from gpukern.targets.cpu.processor import processor
from gpukern.targets.cpu.tiles import lowering
from gpukern.targets.cpu.tiles.products import split_rows
from tests.conformance.checking import assert_same
from tests.conformance.test_tiles import integers, window

pytestmark = pytest.mark.usefixtures("on_cpu")

matmul = gk.kernel(cache=False)(kernels.matmul.__wrapped__)


def test_blocks_along_y_do_not_become_lanes():
    @gk.kernel
    def number(out):
        gk.tile.store(out, 8 * gk.blockIdx.y, 8 * gk.blockIdx.y + gk.tile.arange(8))

    number[(1, 500), 32](out := np.zeros(4000, np.int32))
    assert_same(out, np.arange(4000))


def test_a_tile_may_lie_partly_in_its_array_and_partly_in_a_buffer():
    @gk.kernel
    def cut(a, offsets, turned, out):
        n = gk.blockIdx.x
        i, j = offsets[n, 0], offsets[n, 1]
        t = gk.tile.load(a, (i, j), (64, 128), -1)
        gk.tile.store(turned[n], (0, 0), t.T)
        gk.tile.store(out[n], (i, j), 2 * t + 1)

    a, offsets = integers(70, 200), [(0, 0), (0, 100), (20, 0), (30, 160), (60, 190), (-1, 3)]
    turned, out = np.zeros((6, 128, 64), np.int32), np.zeros((6, *a.shape), np.int32)
    cut[6, 32](a, np.array(offsets), turned, out)
    for n, (i, j) in enumerate(offsets):
        assert_same(turned[n].T, t := window(a, (i, j), (64, 128), -1))
        assert_same(out[n], window(2 * t + 1, (-i, -j), a.shape, 0))


def test_a_load_is_a_copy_where_its_array_may_change():
    @gk.kernel
    def shift(a, b):
        t = gk.tile.load(a, 0, 256)
        gk.tile.store(b, 0, t + 1)
        gk.tile.store(b, 256, t)

    memory = np.arange(600)
    shift[1, 32](memory, memory[40:])
    assert_same(memory[40:552], np.r_[1:257, :256])


def test_carried_tiles_may_trade_places():
    def stir(a, b, c, rounds):
        kept = a
        for k in range(rounds):
            a, b, c = b.T - c, a, c + c.T - a.sum(1)[None, :]
            if k % 2:
                a, c = c, a @ (b % 2)
        return a, b + kept, c

    @gk.kernel
    def run(x, rounds):
        tiles = stir(*[gk.tile.load(x[n], (0, 0), (8, 8)) for n in gk.static(range(3))], rounds)
        for n in gk.static(range(3)):
            gk.tile.store(x[n], (0, 0), tiles[n])

    for rounds in 0, 1, 4:
        expected = stir(*(x := integers(3, 8, 8, dtype=np.int64)).copy(), rounds)
        run[1, 32](x, rounds)
        assert_same(x, np.array(expected))


def test_factors_are_read_in_place_packed_or_turned_before_their_loop():
    @gk.kernel
    def run(q, k, out):
        left, total = gk.tile.load(q, (0, 0), (16, 32)), gk.tile.zeros((16, 16), np.float32)
        for j in range(0, len(k), 16):
            right = gk.tile.load(k, (j, 0), (16, 32))
            total = np.maximum(total, left @ right.T) + (right.T @ total).T @ left.T
            total %= 7
        gk.tile.store(out, (0, 0), total)

    q, out = integers(16, 32, dtype=np.float16), np.zeros((16, 16), np.float32)
    for width in 32, 256, 30:  # rows that are near, that would evict each other, and ragged ones
        k = integers(40, width, dtype=np.float32)
        run[1, 32](q, k, out)
        total = np.zeros((16, 16))
        for right in (window(k, (j, 0), (16, 32), 0) for j in (0, 16, 32)):
            total = (np.maximum(total, q @ right.T) + (right.T @ total).T @ q.T) % 7
        assert_same(out, total)


def test_a_product_computes_all_that_any_use_needs():
    @gk.kernel
    def run(a, tall, wide, sums):
        t = gk.tile.load(a, (0, 0), (32, 32))
        stored, summed = t @ t, t @ t.T
        gk.tile.store(tall[0], (-3, 0), stored)
        gk.tile.store(wide, (0, -5), stored + summed)
        gk.tile.store(sums, 0, summed.sum(0))

    a = integers(32, 32)
    tall, wide, sums = (np.zeros(shape, np.int64) for shape in ((1, 22, 3), (2, 13), 32))
    run[1, 32](a, tall, wide, sums)
    assert_same(tall[0], (a @ a)[3:25, :3])
    assert_same(wide, (a @ a + a @ a.T)[:2, 5:18])
    assert_same(sums, (a @ a.T).sum(0))


def test_indices_compare_rightly_with_numbers_beyond_32_bits():
    @gk.kernel
    def compare(x, limits, out):
        n, t = gk.blockIdx.x, gk.tile.load(x, 0, 4)
        limit = limits[n]
        gk.tile.store(
            out[n], 0, (t < limit) + 2 * (t <= limit) + 4 * (t > limit) + 8 * (t >= limit)
        )

    x = np.int32([-(2**31), -1, 7, 2**31 - 1])
    limits = np.array([-(2**40), -(2**31) - 1, -(2**31), 7, 2**31 - 1, 2**31, 2**32 + 7])
    compare[7, 32](x, limits, out := np.zeros((7, 4), np.int64))
    gaps = x - limits[:, None]
    assert_same(out, np.select([gaps < 0, gaps == 0], [3, 10], 12))


@pytest.mark.parametrize("most", [4, 6, 12])
def test_bands_cover_each_row_once(most):
    for rows in (2**n for n in range(1, 11)):
        bands = split_rows(rows, most)
        assert [x + n for band in bands for x in band for n in range(band.step)] == [*range(rows)]
        assert all(min(rows, most // 2) <= band.step <= most for band in bands)


@pytest.mark.parametrize(("arch", "sums"), [("x86-64-v3", 12), ("x86-64-v4", 24), ("aarch64", 24)])
def test_a_product_fills_the_registers_of_each_processor(arch, sums, monkeypatch):
    """Its code is read for that processor, and its loops are then run on this one."""
    a, b = integers(150, 70, dtype=np.float32), integers(70, 140, dtype=np.float32)
    c = np.zeros((150, 140), np.float32)
    assembly = matmul.compile(a, b, c, target="cpu", arch=arch, block=128).asm
    inner = next(x for x in re.split(r"\n\.?LBB\w+:", assembly) if re.search("fmadd|fmla", x))
    loop = re.split(r"\n\t(?:j|b\.)\w+\t", inner)[0]
    assert len(re.findall("fmadd|fmla", loop)) == sums
    assert not re.search(r"%rsp|\bsp\b", loop)

    monkeypatch.setattr(lowering, "processor", lambda _: processor(arch))
    gk.kernel(cache=False)(matmul.__wrapped__)[(2, 2), 128](a, b, c)
    assert_same(c, a @ b)


def test_blends_in_tiles_are_hidden_from_llvm_on_avx_512(monkeypatch):
    def blend(a, out):
        x, y = gk.tile.load(a, 0, 64), gk.tile.load(a, 64, 64)
        gk.tile.store(out, 0, np.where(x < y, (x & -8) | (y & 7), x))

    a, out = integers(128, high=999), np.zeros(64, np.int32)

    def masked_blends():
        kernel = gk.kernel(cache=False)(blend)
        compiled = kernel.compile(a, out, target="cpu", arch="x86-64-v4", block=32)
        return re.findall(r"vpternlog.*%k\d", compiled.asm)

    assert not masked_blends()
    passes = codegen.passes
    monkeypatch.setattr(codegen, "passes", lambda _: passes("x86-64-v4"))
    gk.kernel(cache=False)(blend)[1, 32](a, out)
    x, y = a.reshape(2, 64)
    assert_same(out, np.where(x < y, (x & -8) | (y & 7), x))
    monkeypatch.setattr(codegen, "passes", lambda _: passes("x86-64-v3"))
    assert masked_blends()


def test_buffers_are_reused_and_a_sum_is_updated_in_place():
    a, q = np.zeros((999, 999), np.float32), np.zeros((1, 1, 999, 64), np.float32)
    product = matmul.compile(a, a, a.copy(), target="cpu", block=128)
    attention = kernels.attention.compile(q, q, q, q.copy(), target="cpu", block=128)
    assert 2 < product.artifact.shared_bytes / (128 * 128 * 4) * 2 < 6
    assert 4 < attention.artifact.shared_bytes / (64 * 80 * 4) < 5.1


def test_tiles_that_do_not_fit_are_refused_with_the_numbers():
    a = np.zeros((9, 9), np.float32)
    message = (
        r"tiles and shared arrays take \d,\d{3},\d{3} bytes, and a block on `cpu` may have "
        r"1,048,576; the largest is a tile float32\[512, 512\] of 1,048,576"
    )
    with pytest.raises(LimitError, match=message):
        matmul[1, 32](a, a, a.copy(), 512, 512)
