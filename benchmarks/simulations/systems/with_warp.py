"""Warp, whose CPU device is one core."""

import warp as wp

# No peer computes gradients, so Warp should not pay to compile them.
wp.config.enable_backward = False


@wp.kernel
def _count(a: wp.array[int]):
    a[wp.tid()] += 1


def start():
    wp.set_device("cpu")
    wp.launch(_count, 2**20, [wp.zeros(2**20, int)])


def read(array):
    return array.numpy().copy()


def write(array, values):
    array.assign(values)
