"""Every form of fused kernel, on every target, against the undecorated function."""

import numpy as np

import gpukern as gk
from tests.fusing import agree, normal


def test_broadcasts_slices_and_mixed_types(target):
    def blend(image, gain, mask, shift=0.5):
        smooth = (image[:, 2:] + image[:, :-2]) * gain[:, None, None] - shift
        return np.where(mask, np.tanh(smooth), -1), (smooth > 0).astype(np.uint8) + 255

    assert agree(blend, normal(3, 7, 9), normal(3), normal(5, 9) > 0) == 1


def test_rows_get_a_warp(target):
    def summarise(x, totals):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        totals += x.var(axis=-1)
        return e / e.sum(axis=-1, keepdims=True), (x > 2).any(axis=-1), (1 + x / 9).prod(axis=-1)

    assert agree(summarise, normal(2, 3, 70), normal(2, 3)) == 1


def test_columns_get_a_thread(target):
    assert agree(lambda x: (x - x.mean(axis=0)) / x.std(axis=0), normal(37, 5)) == 1


def test_long_reductions_go_in_chunks(target):
    assert agree(lambda x: (np.sqrt((x * x).sum(0)), x.min(0)), normal(2500, 2)) == 1


def test_shifted_update_reads_the_old_values(target):
    def diffuse(u):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])

    assert agree(diffuse, normal(700)) == 2


def test_device_arrays_stay_on_their_device(device):
    a, b = normal(4, 40), normal(40)
    on_device = gk.to_device(a)
    result = (np.exp(on_device) * b).sum(axis=1)
    assert result.device is device
    np.testing.assert_allclose(result.numpy(), (np.exp(a) * b).sum(axis=1), rtol=1e-5, atol=1e-5)


def test_an_unfused_call_updates_a_device_array(device):
    def shuffle(x):
        x[1:].sort()
        return np.diagonal(x)

    x = normal(4, 4)
    on_device = gk.to_device(x)
    diagonal = gk.fuse(shuffle)(on_device)
    assert diagonal.device is device
    np.testing.assert_array_equal(diagonal.numpy(), shuffle(x))
    np.testing.assert_array_equal(on_device.numpy(), x)
