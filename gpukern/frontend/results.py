"""Finds the types that a function returns, for callers that must allocate its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FunctionType

from gpukern import ir
from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import written_origins
from gpukern.captures import Capture
from gpukern.errors import CompileError, ShapeError, Span, UnknownSizeError
from gpukern.frontend.syntax.calls import Session, specialise
from gpukern.frontend.terms import Number, Tuple, describe, is_none
from gpukern.frontend.terms.sizes import LaunchSizes
from gpukern.frontend.translation import parameter_term, translating
from gpukern.ir.ops import POSITION
from gpukern.passes.inline import inline
from gpukern.passes.temporaries import has_temporaries, place_temporaries
from gpukern.signature import HEADER_WORDS, Argument, ArrayArgument, Options, Signature
from gpukern.structs import dataclass
from gpukern.types import Array, Complex, Scalar, Space


@dataclass(frozen=True)
class Results:
    types: tuple[Scalar | Complex, ...] | None
    """Empty if the function returns `None`, and `None` if it always raises."""
    written: tuple[int, ...]
    """The positions of the array arguments that it may write."""
    captures: tuple[Capture, ...]
    function: ir.Function
    """With its helpers inlined."""
    assumed: frozenset[tuple[int, int]]
    """The argument and the axis of each extent that it took as a constant, or as too long."""

    @property
    def arithmetic(self) -> int:
        """How many ops compute a float, counting the body of each loop once."""
        ops = (op for op in ir.walk_ops(self.function.body) if op.name != "load" and op.results)
        return sum(isinstance(type := op.value.type, Scalar) and type.is_float for op in ops)


def results_of(
    function: FunctionType,
    arguments: Sequence[Argument],
    options: Options,
    shapes: Mapping[int, Sequence[int]],
) -> Results:
    """Raises `CompileError` unless the result is `None`, a number or a tuple of numbers.

    `shapes` has that of each array, by its position among the arguments.
    """
    signature = Signature(function.__code__.co_varnames[: len(arguments)], tuple(arguments))
    frame, extents = [0] * HEADER_WORDS, {}
    for position, leaf in enumerate(signature.leaves()):
        frame += [0] * leaf.argument.words
        for axis, length in enumerate(shapes.get(position, ())):
            frame[leaf.word + 1 + axis] = length
            extents[leaf.word + 1 + axis] = position, axis
    sizes = LaunchSizes(signature, frame)
    try:
        return _results(function, arguments, options, sizes, extents)
    except CompileError as error:
        if not sizes.fixed and not isinstance(error, ShapeError | UnknownSizeError):
            raise
    # As for a kernel, only plain constants leave out a branch that suits no other shape.
    sizes = LaunchSizes(signature, frame, constants=sizes.short_words())
    return _results(function, arguments, options, sizes, extents)


def _results(
    function: FunctionType,
    arguments: Sequence[Argument],
    options: Options,
    sizes: LaunchSizes,
    extents: Mapping[int, tuple[int, int]],
) -> Results:
    """`extents` has the argument and the axis that each word of the frame is the length of."""
    code, session = function.__code__, Session(options, sizes)
    emitter = session.emitter()
    span = Span(code.co_filename, code.co_firstlineno, function=function.__name__)
    session.outside.reader.part(function, "__code__")
    with translating(span, "function"):
        terms = [parameter_term(session, emitter, "", argument) for argument in arguments]
        translated = specialise(session, session.read_function(function), terms)
        inlined = inline(translated.function)
        inlined = place_temporaries(inlined) if has_temporaries(inlined) else inlined
        _refuse_cooperation(inlined)
    written = _written(inlined, arguments)
    result, captures = translated.result, session.outside.reader.in_order()
    assumed = frozenset(extents[guard.word] for guard in sizes.guards())
    if result is None or is_none(result):
        return Results(None if result is None else (), written, captures, inlined, assumed)
    types = []
    for item in result.items if isinstance(result, Tuple) else (result,):
        if not isinstance(item, Number):
            problem = f"'{function.__name__}' returns {describe(item)}"
            raise CompileError(problem, span, "Return a number, or a tuple of numbers.")
        types.append(emitter.promotion.kind(item).type)
    return Results(tuple(types), written, captures, inlined, assumed)


def _refuse_cooperation(function: ir.Function) -> None:
    """The caller decides which thread runs the function, and with which others."""
    for op in ir.walk_ops(function.body):
        is_shared = op.name == "allocate" and op.allocation.space is Space.SHARED
        is_collective = ir.OPS[op.name].effect in (ir.Effect.BLOCK, ir.Effect.WARP)
        if op.name in POSITION or is_shared or is_collective:
            raise CompileError(
                "a ufunc has no thread indices, barriers, warps or shared memory",
                op.span,
                "Pass an index as an input, from np.arange, or write a @gk.kernel.",
            )


def _written(inlined: ir.Function, arguments: Sequence[Argument]) -> tuple[int, ...]:
    positions = [n for n, argument in enumerate(arguments) if isinstance(argument, ArrayArgument)]
    arrays = [each for each in inlined.parameters if isinstance(each.type, Array)]
    written = written_origins(inlined, Dependences(inlined))
    return tuple(n for n, array in zip(positions, arrays, strict=True) if array in written)
