"""How to launch the two kernels of reverse mode, remembered for launches that are alike.

A plan is kept on disk too. A process that finds it there derives the kernels only if it has to
compile one, and then from the values that the globals had at the launch.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukern.artifact import Guards
from gpukern.captures import Capture, as_captured
from gpukern.errors import GradientError, Span
from gpukern.gradients.calls import KernelCall, guards_of, holds, known_of, remember
from gpukern.jit.geometry import Geometry
from gpukern.jit.versions import Versions
from gpukern.locks import compiling
from gpukern.signature import ArrayArgument, Leaf, Options, Signature, SizeGuard
from gpukern.structs import dataclass
from gpukern.types import FLOAT32, SCALARS, Complex, DType, Element, Scalar

if TYPE_CHECKING:
    from gpukern.frontend import Translation
    from gpukern.ir import Function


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

    @property
    def row_axis(self) -> int:
        """From the end. After it come the columns, and then a group's threads or a tile."""
        return -2 - (len(self.shape) or 1)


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


class Case(NamedTuple):
    """All that a plan assumes of a launch, apart from its signature. It names leaves by number."""

    is_long: tuple[bool, ...]
    overlaps: tuple[tuple[int, int], ...]
    layouts: tuple[tuple[int, int], ...]
    natural: tuple[int, ...]
    shadows: tuple[tuple[int, Element], ...]
    shared_bytes: int
    """What the device has room for, beside any dynamic block."""
    may_double_dynamic: bool


class Derivation(NamedTuple):
    description: dict[str, Any]
    """What a `Plan` is made from, as JSON's values."""
    functions: dict[str, Function]
    """By their roles, which are the names of a plan's kernels."""
    translation: Translation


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
    plan = _make_plan(kernel_call, signature, frame, case)
    remember(plans, key, [plan, *plans.get(key, ())[:7]])
    return plan


def _case_of(
    kernel_call: KernelCall, signature: Signature, frame: Sequence[int], active: frozenset[int]
) -> Case:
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
    return Case(
        tuple(length > 1 for length in lengths),  # type: ignore[operator]
        tuple(kernel_call.overlaps()),
        tuple(layouts),
        tuple(number for number in integers if frame[leaves[number].word] >= 0),
        tuple((number, _shadow_element(kernel_call, leaves[number])) for number in sorted(active)),
        kernel_call.device.max_shared_bytes // (2 if dynamic else 1),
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
def _make_plan(
    kernel_call: KernelCall, signature: Signature, frame: Sequence[int], case: Case
) -> Plan:
    own, options = kernel_call.versions, kernel_call.options()
    derive = functools.partial(_derive, own.body, signature, options, frame, case)
    request = kernel_call.request(signature, frame, "plan", repr(case))

    def if_suited(description: Any, _: object) -> Any:
        return description if guards_of(description["sizes"]).allow_sizes(frame) else None

    if request and (found := request.find(if_suited)):
        return _plan_of(own, *found, functools.cache(functools.partial(_again, derive, *found)))
    derivation = derive()
    description, _, translation = derivation
    if request:
        request.keep(lambda _: description, translation.reads, translation.copies)
    return _plan_of(own, description, translation.captures, lambda: derivation)


def _derive(*arguments: Any) -> Derivation:
    from gpukern.gradients.derivation import derive

    return derive(*arguments)


def _again(
    derive: Callable[[], Derivation], description: dict[str, Any], captures: Sequence[Capture]
) -> Derivation:
    """The derivation of a plan from the disk, by which a launch may have been made already."""
    with as_captured(captures):
        derivation = derive()
    if derivation.description != description:
        raise GradientError(
            "something that this kernel reads from outside has been changed in place since its "
            "launch, so its reverse would not match",
            derivation.translation.function.span,
            "Pass that as an argument.",
        )
    return derivation


def _plan_of(
    own: Versions,
    description: dict[str, Any],
    captures: tuple[Capture, ...],
    derivation: Callable[[], Derivation],
) -> Plan:
    kernels = {}
    for role, digest in description["digests"].items():
        extents = description["reverse_extents" if role == "reverse" else "recording_extents"]
        body = FixedBody((own.body.key, digest, repr(extents)), derivation, role, extents)
        kernels[role] = Versions(own.function, body, own.options, own.cache)
        remember(own.derived, body, kernels[role])
    arrays = tuple((Source(kind), at) for kind, at in description["arrays"])
    types = {str(each): each for each in SCALARS}
    tables = (
        Table(types[type].dtype, tuple(shape), columns, rows, number, Span(*span))
        for type, shape, columns, rows, number, span in description["tables"]
    )
    return Plan(
        guards_of(description["sizes"]),
        captures,
        kernels.get("recording"),
        kernels.get("silent") or kernels.get("recording"),
        kernels["reverse"],
        arrays,
        tuple(tables),
        tuple(description["axes"]),
        description["group"],
        description["growing"],
        description["is_predictable"],
        frozenset(description["changed"]),
        description["doubles_dynamic"],
        frozenset(at for kind, at in arrays if kind is Source.VALUES),
    )


@dataclass(eq=False)
class FixedBody:
    """One kernel of a derivation. It is not compiled again when a global changes."""

    key: object
    derivation: Callable[[], Derivation]
    role: str
    extents: Sequence[Sequence[Sequence[int]]]
    """For its first leaves, each axis whose extent is known to be in a range, with those ends."""

    @property
    def function(self) -> Function:
        return self.derivation().functions[self.role]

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
            for leaf, known in zip(signature.leaves(), self.extents, strict=False)
            for axis, *limits in known
        )
        original = self.derivation().translation
        return dataclasses.replace(original, function=function, captures=(), advice=(), sizes=sizes)
