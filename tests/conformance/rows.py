"""Compares a function of small arrays with NumPy, for value, dtype and shape."""

import functools

import numpy as np

import gpukern as gk
from tests.conformance.checking import assert_same

ROWS = 3


def sample(shape, dtype=np.float32, seed=0):
    """`ROWS` arrays of small whole numbers, whose sums and products are exact in any order."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    numbers = rng.integers(0 if kind in "bu" else -4, 2 if kind == "b" else 5, (2, ROWS, *shape))
    return (numbers[0] + 1j * numbers[1] if kind == "c" else numbers[0]).astype(dtype)


def awkward(array):
    """The same values, with the axes reversed in memory, with gaps, and running backwards."""
    spacious = np.zeros([2 * length for length in array.shape], array.dtype, order="F")
    view = spacious[(slice(None, None, -2),) * array.ndim]
    view[...] = array
    return view


@functools.cache
def kernel_of(function, **options):
    @gk.kernel(**options)
    def apply(stacks, outputs):
        i = gk.grid(1)
        results = function(*[stack[i, ...] for stack in stacks])
        assert len(results) == len(outputs)
        for number, (output, result) in enumerate(zip(outputs, results, strict=True)):
            assert result.dtype == output.dtype, f"result {number} has another dtype"
            assert np.shape(result) == output.shape[1:], f"result {number} has another shape"
            output[i] = result

    return apply


def in_kernel(function, *stacks, **options):
    """The results of `function` for each row of the stacks. Python gives their shapes and types."""
    with np.errstate(all="ignore"):
        examples = map(np.asarray, function(*(stack[0, ...].copy() for stack in stacks)))
    outputs = tuple(np.zeros((len(stacks[0]), *each.shape), each.dtype) for each in examples)
    kernel_of(function, **options).forall(len(stacks[0]))(stacks, outputs)
    return outputs


def assert_agrees(function, *stacks, tolerance=0):
    """The function gives a tuple. Signs of zero may differ, as they depend on an order of sums."""
    copies = [stack.copy() for stack in stacks]
    with np.errstate(all="ignore"):
        expected = [function(*(each[i, ...] for each in copies)) for i in range(len(stacks[0]))]
    actual = in_kernel(function, *stacks)
    for number, (got, wanted) in enumerate(zip(actual, zip(*expected, strict=True), strict=True)):
        assert_same(got + 0, np.array(wanted) + 0, tolerance, f"result {number}")
    for stack, copy in zip(stacks, copies, strict=True):
        assert_same(stack + 0, copy + 0, tolerance, "an argument")
