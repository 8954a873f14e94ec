"""A launch as derivatives see it: its arguments, what flows through it, and its derived kernels.

The arrays and numbers of a launch are its *leaves*, numbered as in `Signature.leaves()`.
"""

from __future__ import annotations

import abc
import dataclasses
import itertools
import operator
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukern.artifact import Guards
from gpukern.cache import store
from gpukern.cache.launches import Request
from gpukern.captures import Capture
from gpukern.errors import NOWHERE, CompileError, GradientError, Span
from gpukern.gradients.memory import OWN
from gpukern.gradients.repeats import Repeat
from gpukern.jit import launch as launching
from gpukern.jit.arguments import BoundCall
from gpukern.jit.bodies import Body
from gpukern.jit.geometry import Geometry, lay_out_forall
from gpukern.jit.streams import is_default
from gpukern.jit.versions import Versions, has_float64
from gpukern.locks import compiling
from gpukern.runtime import recording
from gpukern.runtime.device import Device, recorder
from gpukern.runtime.views import Resident, View
from gpukern.signature import ArrayArgument, Options, Signature, SizeGuard
from gpukern.structs import dataclass
from gpukern.types import FLOAT32, Array, element_of, holds_floats, scalars_in

if TYPE_CHECKING:
    from gpukern.autodiff.activity import Activity
    from gpukern.frontend import Translation
    from gpukern.ir import Function, Value

_REMEMBERED = 256
"""The flows, and the derived kernels, of one kernel."""
holds = operator.methodcaller("holds")


class KernelCall(NamedTuple):
    """What `jit.launch.launch` was given."""

    versions: Versions
    target: str
    call: BoundCall
    geometry: Geometry | tuple[int, ...]
    stream: object

    @property
    def device(self) -> Device:
        return self.form().device

    def views(self) -> dict[int, View]:
        """The leaves that are arrays."""
        numbers = [at for at, number in enumerate(self.call.scalars) if number is None]
        return dict(zip(numbers, self.call.views, strict=True))

    def overlaps(self) -> list[tuple[int, int]]:
        """The pairs of leaves that may share memory."""
        return list(_overlapping(self.views()))

    def has_float64(self) -> bool:
        device = self.device
        return has_float64(device.target, device.arch)

    def example(self) -> tuple[Signature, list[int]]:
        """The signature and the frame of the launch."""
        call, geometry = self.call, self.geometry
        if not isinstance(geometry, Geometry):
            geometry = lay_out_forall(geometry, self.device)[0]
        frame = geometry.header()
        call.extend_frame(frame)
        rank = None if geometry.shape is None else len(geometry.shape)
        return Signature(call.names, call.arguments, geometry.block, rank), frame

    def options(self) -> Options:
        """Those with which the kernel is translated for a derivative."""
        options = self.versions.options
        if options.default_float is None and not self.has_float64():
            options = dataclasses.replace(options, default_float=FLOAT32)
        return dataclasses.replace(options, is_differentiated=True)

    def translated(self) -> tuple[Function, Signature]:
        """The kernel's IR as derivatives see it, with its helpers' rules."""
        signature, frame = self.example()
        return self.versions.body.translate(signature, self.options(), frame).function, signature

    @compiling()
    def require_symmetry(self, remedy: str) -> None:
        """Reverse mode over another derivative rests on mixed derivatives that commute.

        They need not where a user's rule is no function's derivative.
        """
        from gpukern.autodiff.rules import is_float
        from gpukern.ir.nodes import with_callees

        for helper in with_callees(self.translated()[0]):
            is_users = helper.derivative and helper.span != NOWHERE
            if is_users and sum(map(is_float, helper.parameters)) > 1:
                raise GradientError(
                    f"{self.call.kernel} calls a helper of several floats that has its own rule, "
                    "so its derivative cannot be differentiated in reverse mode",
                    helper.span,
                    remedy,
                )

    def request(self, signature: Signature, frame: Sequence[int], *what: object) -> Request | None:
        """For something that follows from the kernel's translation, if the disk cache is on."""
        if not (self.versions.cache and store.folder()):
            return None
        options = self.options()
        choices = [str(getattr(options, each.name)) for each in dataclasses.fields(options)]
        return Request(self.versions.body.key, signature, frame, False, (*what, choices))

    def launch(self, body: DerivedBody | None = None, more: Sequence[Any] = ()) -> None:
        """Launches the kernel, or else a derived one, which takes `more` views and numbers too."""
        self.start(None if body is None else self.derived(body), more)

    def start(self, derived: Versions | None, more: Sequence[Any]) -> None:
        """As `launch`, for a derived kernel that has its `Versions`."""
        call = self.call

        def through_python() -> launching.Launched | None:
            values = tuple(Resident(each) if isinstance(each, View) else each for each in more)
            own = call.with_arguments(**{f"derived{len(call.names)}": values} if derived else {})
            versions = derived or self.versions
            return launching.launch(versions, self.target, own, self.geometry, self.stream)

        is_alone = not recorder.get() and len(recording.trackers.cell_contents) <= 1
        if not (is_alone and is_default(self.stream)) or call.tensors:
            through_python()
            return
        layouts = [(each[0], each[2:6]) if type(each) is View else type(each) for each in more]
        repeats = self.form().repeats
        if (repeat := repeats.get(key := (derived, *layouts))) is None:
            remember(repeats, key, repeat := Repeat())
        views = iter(call.views)
        leaves = [next(views) if each is None else each for each in call.scalars]
        repeat.launch([*leaves, *more], through_python)

    def without_arrays(self) -> KernelCall:
        """The launch with only its numbers as arguments, which keeps no array alive."""
        form, call = self.form(), self.call.without_arrays()
        call.form = form.bare = form.bare or Form(form.device, form.geometry, 0)
        return KernelCall(self.versions, self.target, call, self.geometry, self.stream)

    def form(self) -> Form:
        """What is known of the launches that differ from this only in addresses and values."""
        call, geometry = self.call, self.geometry
        if call.form is None or call.form.geometry != geometry:
            device = launching.choose_device(call, self.target, self.stream)
            layouts = [(view[0], view[2:6]) for view in call.views]
            signs = [x >= 0 for x in call.scalars if isinstance(x, int | np.integer)]
            key = device, geometry, call.names, call.arguments, *layouts, *signs
            if len({id(x.owner) for x in call.views if type(x.owner) in OWN}) < len(layouts):
                views = self.views()
                gaps = [(a, b, views[a].address - views[b].address) for a, b in self.overlaps()]
                key += tuple(gaps)
            forms = known_of(self.versions).forms
            if (form := forms.get(key)) is None:
                remember(forms, key, form := Form(device, geometry, hash(key)))
            call.form = form
        return call.form  # type: ignore[no-any-return]

    def derived(self, body: DerivedBody) -> Versions:
        own, derived = self.versions, self.versions.derived
        if (versions := derived.get(key := (type(body), body.settings))) is None:
            versions = Versions(own.function, body, own.options, own.cache)
            remember(derived, key, versions)
        return versions

    def with_shadow_of_shared_memory(self) -> KernelCall:
        """The launch with room for `autodiff.shadows.dynamic_shared` to lay out both blocks."""
        geometry = self.geometry
        if not isinstance(geometry, Geometry) or not (size := geometry.shared_bytes):
            return self
        return self._replace(geometry=geometry._replace(shared_bytes=-(-size // 16) * 16 + size))


class DerivedBody(abc.ABC):
    """A kernel that is derived from another. Its last argument is a tuple of what it takes too."""

    inner: Body
    active: frozenset[int]
    """As in `Flow.active`."""

    @property
    def settings(self) -> tuple[object, ...]:
        """All that decides the IR, apart from the class and the inner kernel."""
        return tuple(sorted(self.active))

    @property
    def key(self) -> object:
        return type(self).__name__, self.inner.key, self.settings

    @abc.abstractmethod
    def derive(self, activity: Activity, signature: Signature, more: Sequence[Value]) -> Function:
        """From `activity.function` and its signature, a function that has `more` parameters too.

        It may use the ops of `ir.ops.DERIVATION`.
        """

    def translate(
        self, signature: Signature, options: Options, frame: Sequence[int] | None
    ) -> Translation:
        from gpukern.autodiff.arguments import analyse
        from gpukern.autodiff.preparation import conclude
        from gpukern.frontend.translation import translating
        from gpukern.ir import Value
        from gpukern.passes.runner import run_pass

        names, arguments = signature.names[:-1], signature.arguments[:-1]
        own = dataclasses.replace(signature, names=names, arguments=arguments)
        inner_options = dataclasses.replace(options, is_differentiated=True)
        translation = self.inner.translate(own, inner_options, frame)
        more = []
        for leaf in signature.leaves()[len(own.leaves()) :]:
            given: Any = leaf.argument
            is_array = isinstance(given, ArrayArgument)
            type = Array(given.element, given.ndim) if is_array else given.type
            more.append(Value(type, leaf.name))
        with translating(translation.function.span, "kernel"):
            function = self.derive(analyse(translation.function, own, self.active), own, more)
            function = run_pass(conclude, function, options.is_differentiated)
        # The kernel's own advice has been given already, or will be.
        return dataclasses.replace(translation, function=function, advice=())


class Flow(NamedTuple):
    """What a launch may do with its leaves."""

    written: frozenset[int]
    read: frozenset[int]
    active: frozenset[int]
    """Those that need a shadow: the given ones, those that may receive an active value, those that
    may overlap one of these, and any that the kernel chooses at run time in place of one."""
    is_order_dependent: bool = False
    """Whether a second launch may give other results, as where slots come from a counter."""
    captures: tuple[Capture, ...] = ()
    """What the kernel has read from outside."""


class _KnownFlow(NamedTuple):
    flow: Flow
    guards: Guards


@dataclass
class _Known:
    """What has been worked out for one kernel."""

    flows: dict[object, list[_KnownFlow]] = field(default_factory=dict)
    plans: dict[object, list[Any]] = field(default_factory=dict)
    """Those of reverse mode."""
    forms: dict[object, Form] = field(default_factory=dict)


@dataclass(eq=False)
class Form:
    """The last answers for one geometry, with the same layouts, overlaps and signs of integers."""

    device: Device
    geometry: Geometry | tuple[int, ...]
    digest: int
    """A hash of all that, with the types of the arguments."""
    bare: Form | None = None
    """That of the same launch without its arrays."""
    flows: dict[frozenset[int], Flow] = field(default_factory=dict)
    plans: dict[frozenset[int], Any] = field(default_factory=dict)
    repeats: dict[object, Repeat] = field(default_factory=dict)


_known: weakref.WeakKeyDictionary[Versions, _Known] = weakref.WeakKeyDictionary()


def known_of(versions: Versions) -> _Known:
    return _known.get(versions) or _known.setdefault(versions, _Known())


def remember(table: dict[Any, Any], key: object, value: object) -> None:
    table[key] = value
    if len(table) > _REMEMBERED:
        table.pop(next(iter(table)), None)


def flow(kernel_call: KernelCall, active: frozenset[int]) -> Flow:
    """What follows from some leaves being active. Raises `CompileError` if it has no derivative."""
    recent = kernel_call.form().flows
    if (found := recent.get(active)) and all(map(holds, found.captures)):
        return found
    views, pairs = kernel_call.views(), kernel_call.overlaps()
    signature, frame = kernel_call.example()
    overlaps = tuple(pair for pair in pairs if all(_has_floats(views[each]) for each in pair))
    flows = known_of(kernel_call.versions).flows
    key = kernel_call.device, signature, active, overlaps
    for known in flows.get(key, ()):
        if known.guards.allow_sizes(frame) and all(each.holds() for each in known.flow.captures):
            break
    else:
        known = _find_flow(kernel_call, signature, frame, active, overlaps)
        remember(flows, key, [known, *flows.get(key, ())[:7]])
    for first, second in pairs:
        _refuse_view_of_bits(kernel_call, known.flow, first, second)
    remember(recent, active, known.flow)
    return known.flow


@compiling()
def _find_flow(
    kernel_call: KernelCall,
    signature: Signature,
    frame: Sequence[int],
    active: frozenset[int],
    overlaps: Sequence[tuple[int, int]],
) -> _KnownFlow:
    """It is kept on disk too, so that a process whose kernels are there needs no compiler."""
    versions, options = kernel_call.versions, kernel_call.options()
    request = kernel_call.request(signature, frame, "flow", sorted(active), overlaps)

    def if_suited(variant: Any, _: object) -> Any:
        return variant if guards_of(variant[1]).allow_sizes(frame) else None

    if request and (kept := request.find(if_suited)):
        return _decoded(*kept)

    from gpukern.autodiff.arguments import analyse, order_dependent, uses_of_leaves
    from gpukern.frontend.translation import translating

    translation = versions.body.translate(signature, options, frame)
    versions.advise(translation.advice)
    with translating(translation.function.span, "kernel"):
        activity = analyse(translation.function, signature, active, overlaps)
    is_order_dependent = order_dependent(activity.function) is not None
    variant = uses_of_leaves(activity, signature), translation.sizes, is_order_dependent
    if request and not translation.advice:
        request.keep(lambda _: variant, translation.reads, translation.copies)
    return _decoded(variant, translation.captures)


def _decoded(variant: Any, captures: tuple[Capture, ...]) -> _KnownFlow:
    written, read, active = map(frozenset, variant[0])
    return _KnownFlow(Flow(written, read, active, variant[2], captures), guards_of(variant[1]))


def guards_of(sizes: Sequence[Sequence[int]]) -> Guards:
    return Guards(sizes=tuple(SizeGuard(*each) for each in sizes))


def _has_floats(view: View) -> bool:
    return holds_floats(element_of(view.dtype))


def _overlapping(views: dict[int, View]) -> Iterator[tuple[int, int]]:
    spans = [(number, *view.span()) for number, view in views.items()]
    for (first, start, end), (second, other_start, other_end) in itertools.combinations(spans, 2):
        if max(start, other_start) < min(end, other_end):
            yield first, second


def _refuse_view_of_bits(kernel_call: KernelCall, found: Flow, *pair: int) -> None:
    """Two arguments may be views of the same bytes as different types."""
    if found.active.isdisjoint(pair) or not all(x in found.read | found.written for x in pair):
        return
    views = kernel_call.views()
    first, second = (views[number] for number in pair)
    if first.dtype == second.dtype or first.dtype.names or second.dtype.names:
        return
    kinds = scalars_in(element_of(first.dtype)) | scalars_in(element_of(second.dtype))
    if len(kinds) > 1 and np.shares_memory(first.as_numpy(), second.as_numpy()):
        names = dict(zip(views, kernel_call.call.view_names, strict=True))
        code = kernel_call.versions.function.__code__
        raise CompileError(
            f"'{names[pair[0]]}' and '{names[pair[1]]}' are the same bytes as {first.dtype} and as "
            f"{second.dtype}. A view of a float's bits has no derivative, and this data needs one",
            Span(code.co_filename, code.co_firstlineno),
            "Take the view of gk.stop_gradient(x).",
        )
