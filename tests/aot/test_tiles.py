"""A built module runs tile kernels, on arrays of any layout."""

import numpy as np

import gpukern as gk
from benchmarks.kernels.tiles import softmax
from tests.aot.building import OLDEST_CPU, build
from tests.aot.test_small_arrays import layouts, random


def test_softmax_by_tiles(tmp_path):
    module, empty = gk.aot.Module("with_tiles"), np.empty((0, 0))
    module.export("softmax", softmax, empty, empty, 64, block=32)
    built = build(module, tmp_path, architectures=OLDEST_CPU)
    for x in layouts(random(5, 50)):
        built.softmax(x, out := np.zeros((5, 50)), 64, grid=5, block=32)
        np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)
