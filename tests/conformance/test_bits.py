"""Bit counting, bit reversal and the high half of a product."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.data import cover, edges, pairs

pytestmark = pytest.mark.usefixtures("target")


@gk.kernel
def bit_operations(a, b, counts, words):
    i = gk.grid(1)
    if i < a.size:
        counts[i] = gk.popc(a[i]), gk.clz(a[i]), gk.ffs(a[i])
        words[i] = gk.brev(a[i]), gk.mulhi(a[i], b[i])


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_operations_work_at_the_width_of_their_type(dtype):
    a, b = pairs(edges(dtype), edges(dtype))
    counts, words = np.zeros((a.size, 3), np.int32), np.zeros((a.size, 2), dtype)
    bit_operations[cover(a.size)](a, b, counts, words)

    width = np.iinfo(dtype).bits
    for x, y, count, word in zip(a.tolist(), b.tolist(), counts.tolist(), words.tolist()):
        bits = x % 2**width
        assert count == [bits.bit_count(), width - bits.bit_length(), (bits & -bits).bit_length()]
        assert word[0] % 2**width == int(f"{bits:0{width}b}"[::-1], 2)
        assert word[1] == x * y >> width


def test_ranking_lanes_with_a_ballot():
    @gk.kernel
    def rank(flags, out):
        i = gk.grid(1)
        mask = gk.warp.ballot(flags[i])
        out[i] = gk.popc(mask & ((1 << gk.laneid) - 1)), gk.ffs(mask), gk.popc(mask)

    flags, out = np.arange(32) % 3 == 1, np.zeros((32, 3), np.int32)
    rank[1, 32](flags, out)
    assert out.tolist() == [[flags[:lane].sum(), 2, 11] for lane in range(32)]
