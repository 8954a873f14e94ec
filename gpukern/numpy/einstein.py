"""Sums of products that are written as subscripts."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.numpy.operands import ArrayLike, arrays_of
from gpukern.numpy.products import matmul, sum_of_products
from gpukern.numpy.views import broadcast_to, diagonal

_UNNAMED = "".join(map(chr, range(0x100, 0x140)))
"""Subscripts for the axes that `...` stands for."""


def einsum(subscripts: str, /, *operands: ArrayLike, optimize: Any = False) -> DeviceArray:
    """Einstein's summation. The pair with the smallest result goes first, whatever `optimize` is.

    >>> import gpukern.numpy as xp
    >>> x = xp.asarray([[1, 2], [3, 4]])
    >>> print(xp.einsum("ij,ij->i", x, x))
    [ 5 25]
    """
    if not isinstance(subscripts, str):
        raise NotImplementedError("einsum takes its subscripts as a string, such as 'ij,j->i'")
    arrays = arrays_of(*operands)
    # NumPy checks the subscripts and the shapes, on arrays that have no elements to sum.
    np.einsum(subscripts, *(np.empty((0,) * each.ndim) for each in arrays))
    inputs, output = _parse(subscripts, [each.ndim for each in arrays])
    dtype = np.result_type(*arrays)
    while len(arrays) > 1:
        first, second, kept = _smallest_step(arrays, inputs, output)
        b, theirs = arrays.pop(second), inputs.pop(second)
        arrays[first] = _contract(dtype, arrays[first], inputs[first], b, theirs, kept)
        inputs[first] = kept
    [result], [labels] = arrays, inputs
    summed = "".join(label for label in dict.fromkeys(labels) if label not in output)
    result = _aligned(result, labels, output + summed)
    if not summed:
        return result
    return sum_of_products(dtype, tuple(range(len(output), result.ndim)), result)  # type: ignore[no-any-return]


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The subscripts of each operand and of the result, with letters for `...`."""
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    unnamed = _UNNAMED[: max(hidden)]
    if not arrow:
        counts = Counter(filter(str.isalpha, given))
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    inputs = [
        term.replace("...", unnamed[len(unnamed) - count :])
        for term, count in zip(terms, hidden, strict=True)
    ]
    return inputs, output.replace("...", unnamed)


def _smallest_step(
    arrays: list[DeviceArray], inputs: list[str], output: str
) -> tuple[int, int, str]:
    """The two operands whose contraction has the fewest elements, and the subscripts of that."""
    pairs = zip("".join(inputs), (n for each in arrays for n in each.shape), strict=True)
    extents = dict(sorted(pairs))
    steps = []
    for first, second in itertools.combinations(range(len(inputs)), 2):
        others = output + "".join(own for at, own in enumerate(inputs) if at not in (first, second))
        labels = dict.fromkeys(inputs[first] + inputs[second])
        steps.append((first, second, "".join(label for label in labels if label in others)))
    return min(steps, key=lambda step: math.prod(extents[label] for label in step[2]))


def _contract(
    dtype: np.dtype[Any], a: DeviceArray, mine: str, b: DeviceArray, theirs: str, kept: str
) -> DeviceArray:
    """A matrix product if each array has axes of its own to keep, and else one fused kernel."""
    summed = "".join(label for label in dict.fromkeys(mine + theirs) if label not in kept)
    rows = "".join(label for label in kept if label not in theirs)
    columns = "".join(label for label in kept if label not in mine)
    if not (rows and columns and summed):
        factors = _aligned(a, mine, kept + summed), _aligned(b, theirs, kept + summed)
        return sum_of_products(dtype, tuple(range(-len(summed), 0)), *factors)  # type: ignore[no-any-return]
    batch = "".join(label for label in kept if label not in rows + columns)
    a, b = _aligned(a, mine, batch + rows + summed), _aligned(b, theirs, batch + columns + summed)
    depths = np.broadcast_shapes(a.shape[-len(summed) :], b.shape[-len(summed) :])
    own: list[int] = []
    matrices = []
    for each in a, b:
        stacks, lines = each.shape[: len(batch)], each.shape[len(batch) : -len(summed)]
        whole = broadcast_to(each.astype(dtype, copy=False), (*stacks, *lines, *depths))
        matrices.append(whole.reshape(*stacks, math.prod(lines), math.prod(depths)))
        own += lines
    product = matmul(matrices[0], matrices[1].mT)
    return _aligned(product.reshape(*product.shape[:-2], *own), batch + rows + columns, kept)


def _aligned(x: DeviceArray, labels: str, wanted: str) -> DeviceArray:
    """A view with an axis for each wanted subscript. One that is repeated takes a diagonal."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            if x.shape[first] != x.shape[last]:
                raise ValueError(f"the axes with subscript {label!r} differ in shape {x.shape}")
            x = diagonal(x, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    x = x.transpose([labels.index(label) for label in wanted if label in labels])
    return x[(*(slice(None) if label in labels else None for label in wanted), ...)]  # type: ignore[no-any-return]
