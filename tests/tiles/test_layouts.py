"""Layouts and swizzles, against the elements and the addresses written out one by one."""

import itertools
import math
import random
from collections import defaultdict

import numpy as np
import pytest

from gpukern.tiles.gpu import layouts, swizzles
from gpukern.tiles.gpu.layouts import bits_of, combinations
from gpukern.tiles.gpu.machine import Machine
from gpukern.types import FLOAT16, FLOAT32, FLOAT64, INT8

MACHINE = Machine((128, 1, 1), 1 << 16, has_vectors=True, loads_matrices=True)


def held(layout):
    """For each thread, the indices of its elements."""
    return np.bitwise_xor.outer(combinations(layout.threads), layout.elements)


def shuffled(shape, seed):
    bits = bits_of(math.prod(shape) - 1)
    random.Random(seed).shuffle(bits)
    return layouts.in_order(shape, bits, 7)


@pytest.mark.parametrize("shape", [(4,), (1024,), (2, 8), (64, 64), (1, 512), (256, 2)])
def test_a_coalesced_layout_holds_all_elements_equally_often(shape):
    for axis, width in itertools.product(range(len(shape)), (1, 4)):
        counts = np.bincount(held(layouts.coalesced(shape, axis, width, 4, 7)).ravel())
        assert counts.tolist() == [max(128 // math.prod(shape), 1)] * math.prod(shape)


def test_a_warp_of_a_coalesced_layout_reads_whole_lines():
    first_vectors = held(layouts.coalesced((64, 64), 1, 4, 4, 7))[:32, :4]
    assert sorted(first_vectors.ravel()) == [64 * i + j for i in range(4) for j in range(32)]


def test_views_give_each_thread_the_elements_that_numpy_would():
    layout, indices = shuffled((16, 32), 0), np.arange(512).reshape(32, 16)
    source = layout.mapped(layouts.transposing((16, 32)), (32, 16))
    np.testing.assert_array_equal(held(source), indices.T.ravel()[held(layout)])
    for shape in (16, 1), (1, 32), (1, 1):
        stretched = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), (16, 32)).ravel()
        source = layout.mapped(layouts.projecting((16, 32), shape), shape)
        assert list(map(set, held(source))) == list(map(set, stretched[held(layout)]))


def counted_conflicts(access, swizzle, itemsize):
    addresses = [swizzle(index) * itemsize for index in combinations(access.threads[:5])]
    banks = defaultdict(set)
    for address in addresses[: 128 // max(access.width, 4)]:
        for word in range(address // 4, (address + access.width + 3) // 4):
            banks[word % 32].add(word)
    return max(map(len, banks.values()))


@pytest.mark.parametrize("type", [INT8, FLOAT16, FLOAT32, FLOAT64])
def test_a_swizzle_is_a_permutation_whose_conflicts_are_those_of_its_addresses(type):
    for seed in range(20):
        writer, reader = shuffled((32, 64), seed), shuffled((32, 64), seed + 100)
        swizzle = swizzles.choose_swizzle(writer, (reader,), type, MACHINE)
        assert sorted(combinations(swizzle.offsets)) == list(range(32 * 64))
        for layout in writer, reader, shuffled((32, 64), seed + 200):
            access = swizzles.best_read(layout, swizzle, type, MACHINE)
            expected = counted_conflicts(access, swizzle, type.itemsize)
            assert swizzles.conflicts(access, swizzle, type.itemsize) == expected


@pytest.mark.parametrize("width", [1, 4])
def test_a_transposition_has_no_conflicts(width):
    by_rows, by_columns = (layouts.coalesced((64, 64), axis, width, 4, 7) for axis in (1, 0))
    swizzle = swizzles.choose_swizzle(by_rows, (by_columns,), FLOAT32, MACHINE)
    for layout in by_rows, by_columns:
        assert counted_conflicts(swizzles.own_access(layout, swizzle, 4, MACHINE), swizzle, 4) == 1
