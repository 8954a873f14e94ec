"""Derives the two kernels of reverse mode for a launch, and remembers them for others like it.

Both come from one translation, so they agree even if a global has changed before the second runs.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukern.artifact import Guards
from gpukern.cache.keys import digest
from gpukern.captures import Capture
from gpukern.errors import Span
from gpukern.gradients.calls import KernelCall, holds, known_of, remember
from gpukern.jit.bodies import Body
from gpukern.jit.geometry import Geometry
from gpukern.jit.versions import Versions
from gpukern.locks import compiling
from gpukern.signature import ArrayArgument, Leaf, Options, Signature, SizeGuard
from gpukern.structs import dataclass
from gpukern.types import FLOAT32, Array, Complex, DType, Element, Scalar

if TYPE_CHECKING:
    from gpukern.autodiff.memories import Setting
    from gpukern.autodiff.reverse import Reversal
    from gpukern.frontend import Translation
    from gpukern.ir import Function, Value

_MOST_STATIC_SHARED = 48 << 10
_SHARED_FOR_COLLECTIVES = 8 << 10


class Source(enum.StrEnum):
    """What an array of the reverse kernel is."""

    VALUES = "a leaf as it was before the launch"
    SHAPE = "anything with a leaf's shape"
    SHADOW = "a leaf's shadow"
    SUM = "single-precision zeros, which are then added to a leaf's shadow"
    FINAL = "a leaf as it was after the launch"
    TABLE = "a table that the launch filled"


class Table(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    """That of the tiles that it has for each block, or none if it has a number for each thread."""
    columns: int
    rows: int | None
    """If they are not fixed, they are those of the growing loop of this `number`."""
    number: int
    span: Span


@dataclass(eq=False)
class Plan:
    """How to launch a kernel so that it can be reversed, and how to reverse it."""

    guards: Guards
    captures: tuple[Capture, ...]
    recording: Versions | None
    """Takes the kernel's arguments, the tables and, if some may grow, the rows that they need."""
    silent: Versions | None
    """The same without `print`."""
    reverse: Versions
    """Takes the kernel's numbers, and then the `arrays`."""
    arrays: tuple[tuple[Source, int], ...]
    tables: tuple[Table, ...]
    axes: tuple[int, ...]
    """The axes of the launch that a table has. Along the last, so many threads are a `group`."""
    group: int
    growing: int
    is_predictable: bool
    """Whether the shapes and the integers of a launch decide the rows that it needs."""
    changed: frozenset[int]
    """The leaves that must be restored before the launch is repeated."""
    doubles_dynamic: bool
    needs: frozenset[int]
    capacities: dict[object, tuple[int, ...]] = field(default_factory=dict)
    """The rows that launches have needed, by their shapes and integers."""


class _Case(NamedTuple):
    """All that a plan assumes of a launch, apart from its signature. It names leaves by number."""

    is_long: tuple[bool, ...]
    overlaps: tuple[tuple[int, int], ...]
    layouts: tuple[tuple[int, int], ...]
    natural: tuple[int, ...]
    shadows: tuple[tuple[int, Element], ...]
    has_dynamic: bool
    may_double_dynamic: bool


def plan_for(kernel_call: KernelCall, active: frozenset[int]) -> Plan:
    recent = kernel_call.form().plans
    plan: Plan | None = recent.get(active)
    if plan is None or not all(map(holds, plan.captures)):
        remember(recent, active, plan := _find_plan(kernel_call, active))
    return plan


def _find_plan(kernel_call: KernelCall, active: frozenset[int]) -> Plan:
    signature, frame = kernel_call.example()
    case = _case_of(kernel_call, signature, frame, active)
    plans, key = known_of(kernel_call.versions).plans, (kernel_call.device, signature, case)
    for plan in plans.get(key, ()):
        if plan.guards.allow_sizes(frame) and all(each.holds() for each in plan.captures):
            return plan  # type: ignore[no-any-return]
    plan = _derive(kernel_call, signature, frame, case)
    remember(plans, key, [plan, *plans.get(key, ())[:7]])
    return plan


def _case_of(
    kernel_call: KernelCall, signature: Signature, frame: Sequence[int], active: frozenset[int]
) -> _Case:
    geometry, views, leaves = kernel_call.geometry, kernel_call.views(), signature.leaves()
    lengths, dynamic = geometry, 0
    if isinstance(geometry, Geometry):
        lengths = geometry.grid if geometry.shape is None else geometry.shape
        dynamic = geometry.shared_bytes
    firsts: dict[object, int] = {}
    layouts = (
        (number, firsts.setdefault((view.device, *view[1:5]), number))
        for number, view in views.items()
        if _has_distinct_elements(view.shape, view.strides, view.dtype.itemsize)
    )
    integers = (number for number, leaf in enumerate(leaves) if _is_integer(leaf))
    return _Case(
        tuple(length > 1 for length in lengths),  # type: ignore[operator]
        tuple(kernel_call.overlaps()),
        tuple(layouts),
        tuple(number for number in integers if frame[leaves[number].word] >= 0),
        tuple((number, _shadow_element(kernel_call, leaves[number])) for number in sorted(active)),
        dynamic > 0,
        4 * dynamic <= kernel_call.device.max_shared_bytes,
    )


def integers_of(kernel_call: KernelCall) -> tuple[int, ...]:
    return tuple(
        int(x) for x in kernel_call.call.scalars if isinstance(x, int | np.integer | np.bool)
    )


def _is_integer(leaf: Leaf) -> bool:
    type = None if isinstance(leaf.argument, ArrayArgument) else leaf.argument.type
    return isinstance(type, Scalar) and not type.is_float


@functools.lru_cache(maxsize=1024)
def _has_distinct_elements(shape: Sequence[int], strides: Sequence[int], size: int) -> bool:
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1:
            if stride < size:
                return False
            size += stride * (extent - 1)
    return True


def _shadow_element(kernel_call: KernelCall, leaf: Leaf) -> Element:
    """What all threads add a number's adjoint to may be other than its shadow."""
    if isinstance(argument := leaf.argument, ArrayArgument):
        return argument.element
    can_add_doubles = kernel_call.has_float64() and "no-atomic64" not in kernel_call.device.arch
    if isinstance(argument.type, Complex):
        return argument.type if can_add_doubles else Complex(FLOAT32)
    return argument.type if can_add_doubles and not argument.type.is_half else FLOAT32


@compiling()
def _derive(
    kernel_call: KernelCall, signature: Signature, frame: Sequence[int], case: _Case
) -> Plan:
    from gpukern.autodiff.arguments import analyse, parameters_of_leaves
    from gpukern.autodiff.reverse import reverse, without_prints
    from gpukern.autodiff.storage import GROUP
    from gpukern.frontend.translation import translating
    from gpukern.ir import Value

    own, leaves = kernel_call.versions, signature.leaves()
    translation = own.body.translate(signature, kernel_call.options(), frame)
    with translating(translation.function.span, "kernel"):
        function = analyse(translation.function, signature, dict(case.shadows)).function
        parameters = parameters_of_leaves(function, signature)
        shadows = {}
        for number, element in case.shadows:
            type = Array(element, getattr(leaves[number].argument, "ndim", 0))
            shadows[parameters[number]] = Value(type, f"{leaves[number].name}'")
        setting = _setting(kernel_call, signature, case, [each[0] for each in parameters])
        reversal = reverse(function, shadows, setting)
        silent = reversal.recording and without_prints(reversal.recording)

    numbers = {each[0]: number for number, each in enumerate(parameters)}
    sources = {x: (Source.SHADOW, numbers[y[0]]) for y, x in shadows.items()}
    for number, element in case.shadows:
        if element != getattr(leaves[number].argument, "type", element):
            sources[shadows[parameters[number]]] = Source.SUM, number
    arrays = tuple(_sources(reversal, numbers, sources))

    def versions_of(derived: Function, sizes: _Sizes) -> Versions:
        body = FixedBody(own.body, derived, sizes, dataclasses.replace(translation, advice=()))
        versions = Versions(own.function, body, own.options, own.cache)
        remember(own.derived, body, versions)
        return versions

    # The derived kernels take the same extents as constants, and so get the same strides.
    limits = {guard.word: guard[1:] for guard in translation.sizes}
    sizes = [
        {axis: limits[word] for axis in range(ndim) if (word := leaf.word + 1 + axis) in limits}
        for leaf in leaves
        for ndim in [getattr(leaf.argument, "ndim", 0)]
    ]
    count = sum(not isinstance(leaf.argument, ArrayArgument) for leaf in leaves)
    storage, growing = reversal.storage, reversal.storage.growing
    # With a tile's extents as constants, its accesses need no tests for edges.
    kept = [{at: (n, n) for at, n in enumerate(x.shape, 3)} for x in storage.tables.values()]
    mirrored = [(kept if kind is Source.TABLE else sizes)[at] for kind, at in arrays]
    recording = versions_of(reversal.recording, sizes + kept) if reversal.recording else None
    tables = (
        Table(
            each.type.dtype,
            each.shape,
            len(each.columns),
            storage.fixed_rows(each.loop),
            growing.index(each.loop) if each.loop in growing else -1,
            (each.loop or function).span,
        )
        for each in storage.tables.values()
    )
    return Plan(
        Guards(sizes=translation.sizes),
        translation.captures,
        recording,
        versions_of(silent, sizes + kept) if silent else recording,
        versions_of(reversal.reverse, [{}] * count + mirrored),
        arrays,
        tuple(tables),
        tuple(storage.axes),
        GROUP,
        len(growing),
        storage.is_predictable(),
        frozenset(numbers[each] for each in reversal.changed),
        reversal.doubles_dynamic,
        frozenset(at for kind, at in arrays if kind is Source.VALUES),
    )


def _setting(
    kernel_call: KernelCall, signature: Signature, case: _Case, parameters: Sequence[Value]
) -> Setting:
    from gpukern.autodiff.addresses import Threads
    from gpukern.autodiff.memories import Setting

    leaders = list(range(len(parameters)))
    for pair in case.overlaps:
        first, second = sorted(leaders[each] for each in pair)
        leaders = [first if each == second else each for each in leaders]
    room = kernel_call.device.max_shared_bytes // (2 if case.has_dynamic else 1)
    return Setting(
        Threads(None if signature.forall else signature.block, case.is_long),
        {each: parameters[leader] for each, leader in zip(parameters, leaders, strict=True)},
        {parameters[number]: parameters[first] for number, first in case.layouts},
        frozenset(parameters[number] for number in case.natural),
        min(room, _MOST_STATIC_SHARED) - _SHARED_FOR_COLLECTIVES,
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


_Sizes = Sequence[Mapping[int, tuple[int, ...]]]
"""For the first leaves of a kernel, the range that each of some extents is known to be in."""


@dataclass(eq=False)
class FixedBody:
    """A kernel that has been derived already, and so reads nothing from outside any more."""

    inner: Body
    function: Function
    sizes: _Sizes
    original: Translation

    @functools.cached_property
    def key(self) -> object:
        from gpukern.ir import Allocation, Site, format_function, walk
        from gpukern.ir.nodes import with_callees

        parts: list[Any] = [self.sizes, sorted(self.function.confined)]
        for function in with_callees(self.function):
            parts.append(format_function(function))
            for each in walk(function.body):
                attribute = getattr(each, "attribute", None)
                parts += each.span, attribute if isinstance(attribute, Allocation | Site) else None
        return self.inner.key, digest(repr(parts).encode())

    def translate(
        self, signature: Signature, options: Options, frame: Sequence[int] | None
    ) -> Translation:
        from gpukern.autodiff.preparation import conclude
        from gpukern.frontend.translation import translating
        from gpukern.passes.runner import run_pass

        with translating(self.function.span, "kernel"):
            function = run_pass(conclude, self.function, options.is_differentiated)
        sizes = tuple(
            SizeGuard(leaf.word + 1 + axis, *limits)
            for leaf, known in zip(signature.leaves(), self.sizes, strict=False)
            for axis, limits in known.items()
        )
        return dataclasses.replace(self.original, function=function, captures=(), sizes=sizes)
