"""Passes that long kernels skip, and assembly that is made only when it is read."""

import re

import numpy as np
import pytest

import gpukern as gk
from gpukern.targets import gpu_backend
from gpukern.targets.cpu import processor


def neighbours(a, out):
    i = gk.grid(1)
    for j in (0, 1, 2, 3, 4, 5, 6, 7):
        out[i, j] = 2 * a[i, j] + a[i, j + 1] if a[i, j] > 3 else a[i, j]


@pytest.mark.parametrize("columns", [9, 12])
@pytest.mark.parametrize(("target", "arch"), [("ptx", "sm_90"), ("amdgpu", "gfx90a")])
def test_accesses_are_as_wide_without_llvms_merging(target, arch, columns, monkeypatch):
    def copy(a, out):
        i = gk.grid(1)
        for j in (0, 1, 2, 3, 4, 5, 6, 7):
            out[i, j] = 2 * a[i, j]

    def accesses():
        a = np.ones((64, columns), np.float32)
        code = gk.kernel(copy).compile(a, a.copy(), target=target, arch=arch, grid=1, block=64)
        return sorted(re.findall(r"global_(?:load|store)\w*|(?:ld|st)\.global\S*", code.asm))

    usual = accesses()
    monkeypatch.setattr(gpu_backend, "_MANY_ACCESSES", 0)
    assert accesses() == usual != []


def test_a_kernel_that_is_too_long_for_sinking_gives_the_same_values(monkeypatch):
    monkeypatch.setattr(processor, "_HUGE_LINES", 0)
    a = np.arange(40 * 9, dtype=np.float32).reshape(40, 9) % 7
    out = np.zeros((40, 8), np.float32)
    gk.kernel(neighbours, target="cpu", cache=False).forall(40)(a, out)
    np.testing.assert_array_equal(out, np.where(a[:, :8] > 3, 2 * a[:, :8] + a[:, 1:], a[:, :8]))
