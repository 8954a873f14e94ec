"""Derives the kernels of reverse mode for a case, and describes them for `plans`.

They come from one translation, so they agree even if a global changes before the second runs.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpukern.autodiff.addresses import Threads
from gpukern.autodiff.arguments import analyse, parameters_of_leaves
from gpukern.autodiff.memories import Setting
from gpukern.autodiff.reverse import Reversal, reverse, without_prints
from gpukern.autodiff.storage import GROUP, Storage
from gpukern.cache.artifacts import encode_span
from gpukern.cache.keys import digest
from gpukern.frontend.translation import translating
from gpukern.gradients.plans import Case, Derivation, Source
from gpukern.ir import Allocation, Function, Site, Value, format_function, walk
from gpukern.ir.nodes import with_callees
from gpukern.jit.bodies import Body
from gpukern.locks import compiling
from gpukern.signature import ArrayArgument, Options, Signature
from gpukern.types import Array

_MOST_STATIC_SHARED = 48 << 10
_SHARED_FOR_COLLECTIVES = 8 << 10


@compiling()
def derive(
    body: Body, signature: Signature, options: Options, frame: Sequence[int], case: Case
) -> Derivation:
    translation, leaves = body.translate(signature, options, frame), signature.leaves()
    with translating(translation.function.span, "kernel"):
        function = analyse(translation.function, signature, dict(case.shadows)).function
        parameters = parameters_of_leaves(function, signature)
        shadows = {}
        for number, element in case.shadows:
            type = Array(element, getattr(leaves[number].argument, "ndim", 0))
            shadows[parameters[number]] = Value(type, f"{leaves[number].name}'")
        setting = _setting(signature, case, [each[0] for each in parameters])
        reversal = reverse(function, shadows, setting)
        silent = reversal.recording and without_prints(reversal.recording)

    numbers = {each[0]: number for number, each in enumerate(parameters)}
    sources = {x: (Source.SHADOW, numbers[y[0]]) for y, x in shadows.items()}
    for number, element in case.shadows:
        if element != getattr(leaves[number].argument, "type", element):
            sources[shadows[parameters[number]]] = Source.SUM, number
    arrays = tuple(_sources(reversal, numbers, sources))

    # The derived kernels take the same extents as constants, and so get the same strides.
    limits = {guard.word: guard[1:] for guard in translation.sizes}
    sizes = [
        [(axis, *limits[word]) for axis in range(ndim) if (word := leaf.word + 1 + axis) in limits]
        for leaf in leaves
        for ndim in [getattr(leaf.argument, "ndim", 0)]
    ]
    count = sum(not isinstance(leaf.argument, ArrayArgument) for leaf in leaves)
    storage = reversal.storage
    # With a tile's extents as constants, its accesses need no tests for edges.
    kept = [[(at, n, n) for at, n in enumerate(x.shape, 3)] for x in storage.tables.values()]
    mirrored = [(kept if kind is Source.TABLE else sizes)[at] for kind, at in arrays]
    given = {"reverse": reversal.reverse, "recording": reversal.recording, "silent": silent}
    functions = {role: each for role, each in given.items() if each}
    description = {
        "sizes": translation.sizes,
        "digests": {role: _digest_of(each) for role, each in functions.items()},
        "recording_extents": sizes + kept,
        "reverse_extents": [[]] * count + mirrored,
        "arrays": arrays,
        "tables": list(_tables(storage, function)),
        "axes": storage.axes,
        "group": GROUP,
        "growing": len(storage.growing),
        "is_predictable": storage.is_predictable(),
        "changed": sorted(numbers[each] for each in reversal.changed),
        "doubles_dynamic": reversal.doubles_dynamic,
    }
    return Derivation(json.loads(json.dumps(description)), functions, translation)


def _tables(storage: Storage, function: Function) -> Iterator[tuple[object, ...]]:
    """The fields of each `plans.Table`."""
    growing = storage.growing
    for table in storage.tables.values():
        number = growing.index(table.loop) if table.loop in growing else -1
        rows, span = storage.fixed_rows(table.loop), (table.loop or function).span
        yield str(table.type), table.shape, len(table.columns), rows, number, encode_span(span)


def _digest_of(kernel: Function) -> str:
    parts: list[Any] = [sorted(kernel.confined)]
    for function in with_callees(kernel):
        parts.append(format_function(function))
        for each in walk(function.body):
            attribute = getattr(each, "attribute", None)
            parts += each.span, attribute if isinstance(attribute, Allocation | Site) else None
    return digest(repr(parts).encode())


def _setting(signature: Signature, case: Case, parameters: Sequence[Value]) -> Setting:
    leaders = list(range(len(parameters)))
    for pair in case.overlaps:
        first, second = sorted(leaders[each] for each in pair)
        leaders = [first if each == second else each for each in leaders]
    return Setting(
        Threads(None if signature.forall else signature.block, case.is_long),
        {each: parameters[leader] for each, leader in zip(parameters, leaders, strict=True)},
        {parameters[number]: parameters[first] for number, first in case.layouts},
        frozenset(parameters[number] for number in case.natural),
        min(case.shared_bytes, _MOST_STATIC_SHARED) - _SHARED_FOR_COLLECTIVES,
        case.may_double_dynamic,
    )


def _sources(
    reversal: Reversal, leaves: Mapping[Value, int], shadows: Mapping[Value, tuple[Source, int]]
) -> Iterator[tuple[Source, int]]:
    sources = dict(shadows)
    for each, number in leaves.items():
        sources[each] = Source.VALUES if each in reversal.read else Source.SHAPE, number
    for kind, arrays in (Source.FINAL, reversal.finals), (Source.SUM, reversal.sums):
        sources.update((array, (kind, leaves[root])) for root, array in arrays.items())
    sources.update((x, (Source.TABLE, at)) for at, x in enumerate(reversal.storage.arrays))
    return (sources[x] for x in reversal.reverse.parameters if isinstance(x.type, Array))
