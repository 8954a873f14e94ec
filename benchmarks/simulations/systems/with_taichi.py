"""Taichi, with its data in fields."""

import functools

import taichi as ti


@ti.kernel
def _count(a: ti.template()):
    for i in a:
        a[i] += 1


@functools.cache
def start(fast_math=False, **options):
    ti.init(ti.cpu, fast_math=fast_math, offline_cache=False, log_level=ti.WARN, **options)
    _count(ti.field(int, 2**20))


def to_field(array, ndim=1):
    """A field over the first `ndim` axes, whose elements are scalars, vectors or matrices."""
    dtype = float if array.dtype.kind == "f" else int
    shape, element = array.shape[:ndim], array.shape[ndim:]
    make = (ti.field, ti.Vector.field, ti.Matrix.field)[len(element)]
    field = make(*element, dtype, shape)
    field.from_numpy(array)
    return field


def read(field):
    return field.to_numpy()


def write(field, values):
    field.from_numpy(values)
