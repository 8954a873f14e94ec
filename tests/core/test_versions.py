"""The guards and the choice of a version, as Python and compiled, against NumPy."""

import ctypes
import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpukern.core import translate, versions
from gpukern.core.subset import Packed
from gpukern.core.versions import (
    IS_DISJOINT,
    IS_SMALL,
    ArrayLayout,
    Bound,
    Limits,
    Product,
    Requirements,
)
from gpukern.drivers.native import load_native, python_callable
from gpukern.host_llvm import compile_for, native_llvm
from gpukern.jit import steps
from gpukern.signature import HEADER_WORDS, SMALL, Word
from gpukern.targets.cpu import pool
from gpukern.ufunc import inner_loop

HEADER = [1, 1, 1, 1, 1, 1, 0, 0, 0]
LIMITS = Limits()
either_way = pytest.mark.parametrize("is_native", [False, True])


@functools.cache
def native_choose():
    return python_callable(load_native(versions.choose)[versions.choose], 3)


def choose(is_native, candidates, frame, limits=LIMITS):
    """The index of the version, and the frame as the choice has left it."""
    if not is_native:
        return versions.choose(candidates, frame := [*frame], limits), frame
    words = (ctypes.c_int64 * len(frame))(*frame)
    tables = Packed(candidates), Packed(limits)
    return native_choose()(tables[0].address, ctypes.addressof(words), tables[1].address), [*words]


BASE = np.zeros((6, 8), np.int32)
ends = st.none() | st.integers(0, 8)
slices = st.builds(slice, ends, ends, st.sampled_from([1, 2, -1, -3]))
views = st.lists(st.tuples(slices, slices, st.booleans()), max_size=3)


@either_way
@given(views)
def test_overlap_is_that_of_numpy(is_native, views):
    arrays = [(BASE[rows, columns], is_written) for rows, columns, is_written in views]
    frame, layouts = [*HEADER], []
    for array, is_written in arrays:
        layouts.append(ArrayLayout(len(frame), 2, 4, 4, is_written))
        frame += array.ctypes.data, *array.shape, *(stride // 4 for stride in array.strides)
    overlaps = any(
        (writes_a or writes_b) and np.may_share_memory(a, b)
        for (a, writes_a), (b, writes_b) in itertools.combinations(arrays, 2)
    )
    candidates = Requirements(needs=IS_DISJOINT, arrays=tuple(layouts)), Requirements()
    assert choose(is_native, candidates, frame)[0] == overlaps


@either_way
@pytest.mark.parametrize("excess", [0, 1])
def test_each_size_may_reach_the_bound_and_no_more(is_native, excess):
    size = SMALL + excess
    small = Requirements(needs=IS_SMALL, arrays=(ArrayLayout(HEADER_WORDS, 2, 1, 1, False),))
    frames = (
        [1, SMALL // 100 + excess, 1, 1, 100, 1, 0, 0, 0, 0, 1, 1, 1, 1],
        [*HEADER, 0, size, 1, 0, 1],
        [*HEADER, 0, 2, 3, -(size - 10), 5],
    )
    for frame in frames:
        assert choose(is_native, (small, Requirements()), frame)[0] == excess


@either_way
def test_bounds_inequalities_and_architectures(is_native):
    product_is_at_most_12 = Product(12, ()), Product(-1, (0, 1))
    candidates = (
        Requirements(architecture=2),
        Requirements((Bound(0, 2, 3), Bound(1, 0, 4, between=False))),
        Requirements(inequalities=(product_is_at_most_12,), architecture=1),
    )
    for a, b, newest in itertools.product(range(6), range(-1, 7), range(3)):
        fits = [newest == 2, a in (2, 3) and b not in range(5), newest > 0 and a * b <= 12]
        expected = fits.index(True) if any(fits) else -1
        assert choose(is_native, candidates, [a, b], Limits(0, newest))[0] == expected


@either_way
def test_an_inequality_that_wraps_does_not_hold(is_native):
    for terms in ((Product(-1, (0, 0)),), (Product(-(2**31), (0,)), Product(-(2**31), (0,)))):
        assert choose(is_native, (Requirements(inequalities=(terms,)),), [2**32])[0] == -1


@either_way
@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (33, 65), (7, 9, 100)])
def test_a_forall_gets_the_first_block_that_fits_and_a_grid_that_covers_it(is_native, shape):
    candidates = tuple(
        Requirements(forall_rank=len(shape), tile_width=width, tile_height=2) for width in (64, 16)
    )
    index, frame = choose(is_native, candidates, [*HEADER, *shape], Limits(0, 0, 100, 10))
    tiles = math.prod(shape[:-2]) * math.ceil(shape[-2] / 2) * math.ceil(shape[-1] / 16)
    width, rows, _, *block = frame[: Word.SHARED_BYTES]
    assert (index, block) == (1, [16, 2, 1])
    assert width <= 10
    assert tiles <= width * rows < tiles + rows


def test_native_code_compiles_without_its_source(monkeypatch):
    """A frozen application has only bytecode."""
    functions = steps.launch, *steps.STEPS, inner_loop.loop, *pool.EXPORTS
    triple = native_llvm().get_process_triple()
    with_source = translate.translate(functions, triple)
    monkeypatch.setattr(translate, "_parse", lambda module: None)
    without = translate.translate(functions, triple)

    def definitions(text):
        return [line for line in text.splitlines() if line.startswith(("define", "declare"))]

    assert sorted(definitions(without)) == sorted(definitions(with_source))
    assert compile_for(triple, without)
