"""Which code suits a call of the inner loop, and how that call becomes a frame.

A call is the list `given`: NumPy's pointers, sizes and steps, then whether the elements depend on
each other. Small sizes and steps are compiled in. A variant tests for the others that they are not
small, so no call is taken by slower code than it would have got had it come first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpukern.core.versions import Bound
from gpukern.signature import HEADER_WORDS, ArrayArgument, ConstArgument, Signature, TupleArgument
from gpukern.structs import dataclass
from gpukern.types import element_of
from gpukern.ufunc.layout import Layout
from gpukern.ufunc.resolution import TypedLoop

_BLOCK = 256
_SMALL_CORE = 8
_SMALL_GAP = 4
"""Up to so many elements, or cores, from one to the next."""
_GATHERED_CORE = 64
_ARITHMETIC_PER_GATHER = 3
"""With so much work for each element of cores up to that size, lanes repay their gathers."""


@dataclass(frozen=True)
class Variant:
    tests: tuple[Bound, ...]
    signature: Signature
    sources: tuple[tuple[int, int], ...]
    """For each word of the frame after the header: a position in `given`, and a right shift."""
    is_ordered: bool


class Positions:
    """Where each value is in `given`."""

    def __init__(self, layout: Layout) -> None:
        operands, dimensions = len(layout.cores), layout.dimensions
        self.count = operands
        self.dimensions = {name: at for at, name in enumerate(dimensions, operands + 1)}
        self.size_count = 1 + len(dimensions)
        self.sizes = [
            [self.count, *(self.dimensions[name] for name in core)] for core in layout.cores
        ]
        """Those of each operand's extents, the outer one first. `steps` is alike."""
        first = operands + self.size_count
        self.step_count = operands + sum(map(len, layout.cores))
        self.order = first + self.step_count
        inner = iter(range(first + operands, self.order))
        self.steps = [
            [first + operand, *(next(inner) for _ in core)]
            for operand, core in enumerate(layout.cores)
        ]


def choose_variant(
    loop: TypedLoop, at: Positions, given: Sequence[int], specialise: bool
) -> Variant:
    is_ordered = bool(given[at.order])
    tests = [Bound(at.order, is_ordered, is_ordered)]
    # The extents of small arrays are constants in every variant; the loop gets no others.
    known = {at.dimensions[name]: only[0] for name, only in loop.sizes.items() if len(only) == 1}

    def fix_if_within(position: int, least: int, most: int) -> bool:
        value = given[position]
        if position in known:
            return True
        if specialise and least <= value <= most:
            known[position] = value
            tests.append(Bound(position, value, value))
        elif specialise:
            tests.append(Bound(position, least, most, between=False))
        return position in known

    core_sizes = at.dimensions.values()
    is_small = all([fix_if_within(position, 0, _SMALL_CORE) for position in core_sizes])  # noqa: C419
    for dtype, sizes, steps in zip(loop.dtypes, at.sizes, at.steps, strict=True):
        reach = _SMALL_GAP * math.prod(given[size] for size in sizes[1:]) if is_small else 1
        for position in steps:
            fix_if_within(position, -dtype.itemsize, reach * dtype.itemsize)

    arrays = []
    sources: list[tuple[int, int]] = []
    fixed = []
    for operand, (dtype, kind) in enumerate(zip(loop.dtypes, loop.kinds, strict=True)):
        sizes, steps = at.sizes[operand], at.steps[operand]
        is_boxed = kind is None and len(sizes) == 1
        array = ArrayArgument(element_of(dtype), len(sizes) + is_boxed)
        arrays.append(array)
        sources.append((operand, 0))
        for positions, shift in (sizes, 0), (steps, array.unit.bit_length() - 1):
            sources += ((position, shift) for position in positions)
            if is_boxed:
                fixed.append((HEADER_WORDS + len(sources), 1))
                sources.append((operand, 0))
    first_words: dict[int, int] = {}
    repeated = []
    for word, (position, shift) in enumerate(sources, HEADER_WORDS):
        if position in known:
            fixed.append((word, known[position] >> shift))
        elif position >= at.count and first_words.setdefault(position, word) != word:
            repeated.append((word, first_words[position]))

    nin = len(loop.inputs)
    groups = TupleArgument(tuple(arrays[:nin])), TupleArgument(tuple(arrays[nin:]))
    # Lanes that each walk a large core would gather every element, which is slower than one lane.
    elements = [math.prod(given[size] for size in sizes[1:]) for sizes in at.sizes]
    is_heavy = loop.arithmetic >= _ARITHMETIC_PER_GATHER * sum(elements)
    has_lanes = is_small and max(elements) <= (_GATHERED_CORE if is_heavy else _SMALL_GAP)
    # Where the elements lie side by side, as along a strided axis, lanes gather nothing.
    outer = [
        (known.get(steps[0]), dtype) for steps, dtype in zip(at.steps, loop.dtypes, strict=True)
    ]
    is_across = all(step in (0, dtype.itemsize) for step, dtype in outer)
    block = _BLOCK if (has_lanes or is_across) and not is_ordered else 1
    signature = Signature(
        ("kinds", "in_order", "inputs", "outputs"),
        (*(ConstArgument(each, each) for each in (loop.kinds, is_ordered)), *groups),
        (block, 1, 1),
        fixed=tuple(fixed),
        repeated=tuple(repeated),
    )
    return Variant(tuple(tests), signature, tuple(sources), is_ordered)
