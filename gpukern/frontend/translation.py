"""The entry points: a kernel, or a library function, to an IR function."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from types import FunctionType
from typing import Any

from gpukern import ir
from gpukern.captures import PASSED_ATTRIBUTE, Capture, Read
from gpukern.errors import NOWHERE, Advice, CompileError, ShapeError, Span, UnknownSizeError
from gpukern.frontend import limits
from gpukern.frontend.syntax.activations import Activation, Callee
from gpukern.frontend.syntax.calls import Session, callee_of, run_body
from gpukern.frontend.syntax.paths import Paths
from gpukern.frontend.terms import (
    OUTSIDE,
    ArrayView,
    Conflict,
    Fields,
    Instance,
    IntFlags,
    Matrix,
    Members,
    Number,
    Pair,
    Real,
    RecordView,
    Term,
    Tuple,
    parts,
    run_time_leaves,
)
from gpukern.frontend.terms.conversions import convert_all
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.sizes import LaunchSizes
from gpukern.locks import compiler_lock
from gpukern.signature import (
    Argument,
    ArrayArgument,
    ConstArgument,
    ObjectArgument,
    Options,
    ScalarArgument,
    Signature,
    SizeGuard,
    TupleArgument,
    place_of,
)
from gpukern.structs import dataclass
from gpukern.types import Array, Complex, Record, Scalar


@dataclass(frozen=True)
class Translation:
    """A kernel as IR, what it read from outside, and the warnings that it deserves."""

    function: ir.Function
    captures: tuple[Capture, ...]
    advice: tuple[Advice, ...]
    reads: tuple[Read, ...] = ()
    copies: Mapping[int, Any] = field(default_factory=dict)
    """By the id of each captured array, the contents that went into the IR."""
    sizes: tuple[SizeGuard, ...] = ()
    """What it assumes of the arguments' extents."""


@contextmanager
def deep_stack() -> Iterator[None]:
    """Makes room for any syntax tree that Python compiles: a sum is as deep as it is long."""
    with compiler_lock:  # The limit is the whole process's.
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + limits.EXTRA_RECURSION)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


@contextmanager
def translating(span: Span, what: str) -> Iterator[None]:
    """Errors with no place of their own get `span`. `what` is "kernel" or "function"."""
    try:
        with deep_stack():
            yield
    except CompileError as error:
        error.span = error.span or span
        error.__context__ = None
        raise
    except RecursionError:
        problem = f"the {what} is nested too deeply for Python's stack"
        hint = "Split long expressions into statements, and deep branches into a table."
        raise CompileError(problem, span, hint) from None


def translate(
    function: Callable[..., Any],
    signature: Signature,
    options: Options,
    frame: Sequence[int] | None = None,
    is_eager: bool = True,
) -> Translation:
    """The IR of a kernel. Its parameters are `signature.leaves()`, with two for a complex one.

    Short extents are taken from the `frame` where the kernel needs them as constants or, if
    `is_eager`, where they spare it a loop.
    """
    constants: frozenset[int] = frozenset()
    while True:
        sizes = LaunchSizes(signature, frame, is_eager, constants)
        try:
            return _translate(function, signature, options, sizes)
        except CompileError as error:
            # A branch such as `if a.shape[1] == 3:` may hold code that suits no other shape. Only
            # plain constants leave it out: first the extents that were needed, then all short ones.
            is_of_sizes = isinstance(error, ShapeError | UnknownSizeError)
            if sizes.fixed > constants:
                constants = frozenset(sizes.fixed)
            elif is_of_sizes and sizes.short_words() > constants:
                constants = sizes.short_words()
            else:
                raise


def _translate(
    function: Callable[..., Any], signature: Signature, options: Options, sizes: LaunchSizes
) -> Translation:
    if not isinstance(function, FunctionType):
        raise CompileError(f"a kernel must be a Python function, not {type(function).__name__}")
    span = Span(function.__code__.co_filename, function.__code__.co_firstlineno)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise CompileError("a kernel cannot be `async`", span, "Define it with a plain `def`.")
    with translating(span, "kernel"):
        session = Session(options, sizes)
        session.outside.reader.part(function, "__code__")
        callee = session.read_function(function)
        kernel, arguments = begin_kernel(session, callee, signature)
        if len(arguments) != len(callee.scope.parameters):
            names = ", ".join(callee.scope.parameters)
            raise CompileError(f"the kernel's parameters ({names}) do not match its arguments")
        if passed := getattr(function, PASSED_ATTRIBUTE, ()):
            assert isinstance(arguments[-1], Tuple)
            session.outside.passed = dict(zip(map(id, passed), arguments[-1].items, strict=True))
        run_body(kernel, arguments)
        kernel.at(callee.scope.node)
        return finish_kernel(kernel, function.__name__, arguments, kernel.emitter.span)


def begin_kernel(
    session: Session, callee: Callee, signature: Signature
) -> tuple[Activation, list[Term]]:
    """The activation of a kernel, and the terms of its arguments."""
    kernel = Activation(session, Paths(session.emitter()), callee)
    kernel.is_kernel = True
    named = zip(signature.names, signature.arguments, strict=True)
    return kernel, [parameter_term(session, kernel.emitter, *each) for each in named]


def finish_kernel(kernel: Activation, name: str, arguments: list[Term], span: Span) -> Translation:
    outside, body = kernel.session.outside, ir.Region(tuple(kernel.emitter.statements))
    once_a_line: dict[tuple[str, int], Advice] = {}
    for each in kernel.emitter.advice:
        once_a_line.setdefault((each.span.filename, each.span.line), each)
    return Translation(
        ir.Function(name, run_time_leaves(*arguments), body, span),
        outside.reader.in_order(),
        tuple(once_a_line.values()),
        tuple(outside.reader.reads.values()),
        outside.copies(),
        kernel.session.sizes.guards() if kernel.session.sizes else (),
    )


def parameter_term(session: Session, emitter: Emitter, name: str, argument: Argument) -> Term:
    match argument:
        case ArrayArgument(element, ndim):
            array = ir.Value(Array(element, ndim), name)
            shape = session.sizes.next_shape() if session.sizes else (None,) * ndim
            if emitter.dialect.unwraps_single_records and isinstance(element, Record) and not ndim:
                return RecordView(array, (), (array,))
            return (Matrix if argument.is_matrix else ArrayView)(array, shape, (array,))
        case ScalarArgument(type, weak):
            part = type.part if isinstance(type, Complex) else type
            if weak and part.is_float:
                part = emitter.promotion.default_float
            if isinstance(type, Complex):
                return Pair(ir.Value(part, f"{name}.real"), ir.Value(part, f"{name}.imag"), weak)
            return (IntFlags if argument.is_flags else Real)(ir.Value(part, name), weak)
        case TupleArgument(items, fields, owner, hidden):
            terms = (
                parameter_term(session, emitter, f"{name}[{n}]", a) for n, a in enumerate(items)
            )
            return Tuple(
                tuple(terms), Fields(fields or (), owner, hidden) if fields or owner else None
            )
        case ObjectArgument():
            return _object_term(session, emitter, name, argument)
    return session.outside.lift(argument.value, name)


def _object_term(session: Session, emitter: Emitter, name: str, argument: ObjectArgument) -> Term:
    items: dict[str, Term] = {}
    for each, item in zip(argument.names, argument.items, strict=True):
        items[each] = parameter_term(session, emitter, f"{name}.{each}", item)
    for each, reason in argument.unusable:
        problem, _, remedy = reason.partition("; ")
        hint = remedy and f"{remedy[0].upper()}{remedy[1:]}."
        items[each] = Conflict(f"cannot be used: {problem}", hint)
    places, looked_up = frozenset({place_of(name)}), frozenset({*items, *argument.absent})
    members = Members(argument.owner, tuple(items), frozenset({OUTSIDE}), places, looked_up)
    return Instance(tuple(items.values()), members)


_translated: dict[tuple[object, ...], ir.Function] = {}


def translate_library(
    function: Callable[..., Any], arguments: Sequence[Scalar | ConstArgument]
) -> ir.Function:
    """A library function on NumPy scalars. It yields all the numbers in its result, in order."""
    # The key of a constant is left to the launcher, so the value tells these apart.
    key = function, *(a if isinstance(a, Scalar) else (a.value, repr(a.value)) for a in arguments)
    if key not in _translated:
        session = Session(None)
        emitter = session.emitter()
        terms = [
            Real(ir.Value(each))
            if isinstance(each, Scalar)
            else session.outside.lift(each.value, "")
            for each in arguments
        ]
        assert isinstance(function, FunctionType)
        result = run_body(Activation(session, Paths(emitter), callee_of(function)), terms)
        numbers = [part for part in parts(result or Tuple(())) if isinstance(part, Number)]
        yields = [v for n in numbers for v in convert_all(emitter, n, emitter.promotion.kind(n))]
        body = ir.Region(tuple(emitter.statements), tuple(yields))
        _translated[key] = ir.Function(function.__name__, run_time_leaves(*terms), body, NOWHERE)
    return _translated[key]
