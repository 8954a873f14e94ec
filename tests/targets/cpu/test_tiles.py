"""What the lowering of tiles for `cpu` could get wrong, beyond what the conformance tests reach."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same

pytestmark = [pytest.mark.usefixtures("target"), pytest.mark.only_on("cpu")]


def test_blocks_along_y_do_not_become_lanes():
    @gk.kernel
    def number(out):
        gk.tile.store(out, 8 * gk.blockIdx.y, 8 * gk.blockIdx.y + gk.tile.arange(8))

    number[(1, 500), 32](out := np.zeros(4000, np.int32))
    assert_same(out, np.arange(4000))
