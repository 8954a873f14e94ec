"""Products on a GPU whose shared memory is too small for their factors."""

import dataclasses

import numpy as np
import pytest

import gpukern as gk
from gpukern.targets import gpu_tiles
from gpukern.tiles.gpu.machine import Machine

ROOM = 8192


@pytest.mark.only_on("spir", "ptx", "amdgpu")
@pytest.mark.parametrize(("dtype", "threads"), [(np.float16, 64), (np.float32, 96)])
def test_factors_pass_through_in_slices(target, monkeypatch, dtype, threads):
    def cramped(*arguments, **options):
        return dataclasses.replace(Machine(*arguments, **options), shared_bytes=ROOM)

    @gk.kernel(cache=False)
    def chain(a, b, out):
        left, right = gk.tile.load(a, (0, 0), (128, 32)), gk.tile.load(b, (0, 0), (128, 32))
        square = (left.T @ right).astype(dtype)
        gk.tile.store(out, (0, 0), square @ square.T)

    monkeypatch.setattr(gpu_tiles, "Machine", cramped)
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 120, 32)).astype(dtype)
    out = np.zeros((32, 32), np.float32)
    chain[1, threads](a, b, out)
    square = a.T.astype(float) @ b
    np.testing.assert_array_equal(out, square @ square.T)
