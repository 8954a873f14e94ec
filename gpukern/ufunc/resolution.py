"""Chooses the types of a loop. The choice depends on the call alone, never on earlier calls."""

from __future__ import annotations

import contextlib
import dis
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from gpukern.captures import Capture
from gpukern.core.subset import LARGEST
from gpukern.errors import Advice, CompileError, FallbackWarning, Span, warn
from gpukern.locks import compiler_lock
from gpukern.signature import Argument, ArrayArgument, ScalarArgument
from gpukern.structs import dataclass
from gpukern.types import Complex, DType, Scalar, element_of
from gpukern.ufunc.definition import Declared, Definition, loop_dtype
from gpukern.ufunc.layout import Layout

if TYPE_CHECKING:
    from gpukern.frontend.results import Results

Operand = DType | type
"""What resolution knows of an input: its dtype, or `int`, `float` or `complex` if it is weak."""

Sizes = Mapping[str, int]
"""Those of the core dimensions of a call, by name."""

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

OBJECT = np.dtype(object)
_NO_SIZES: Sizes = {}
_WEAK_CATEGORIES = {int: 1, float: 2, complex: 3}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "c": 3}


@dataclass(frozen=True, eq=False)
class TypedLoop:
    """The function at one choice of types, which NumPy calls a loop."""

    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    kinds: tuple[Any, ...]
    """As `kernels` takes them."""
    captures: tuple[Capture, ...] = ()
    in_python: bool = False
    advice: tuple[Advice, ...] = ()
    updated: Mapping[int, Span] = field(default_factory=dict)
    """The outputs that the function changes but never sets, each with a line that does."""
    sizes: Mapping[str, range] = field(default_factory=dict)
    """What it is for, of each core dimension that the function treats as a small array's."""
    arithmetic: int = 0
    """With `sizes`, roughly how many operations on floats the function takes."""
    runners: dict[str, Any] = field(default_factory=dict)
    """What has been built to run it, which is dropped with it when a captured value changes."""

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return self.inputs + self.outputs

    def is_current(self) -> bool:
        return all(capture.holds() for capture in self.captures)

    def takes(self, sizes: Sizes) -> bool:
        return all(sizes[name] in allowed for name, allowed in self.sizes.items())


class Resolver:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._by_call: dict[object, TypedLoop] = {}
        self._by_types: dict[object, list[TypedLoop]] = {}
        self._has_warned = False
        self._advised: set[Advice] = set()

    @property
    def loops(self) -> list[TypedLoop]:
        return list(itertools.chain(*self._by_types.values()))

    def resolve(
        self,
        operands: Sequence[Operand],
        wanted: Sequence[DType | None] = (),
        casting: Casting = "same_kind",
        given: Sequence[DType | None] = (),
        sizes: Sizes = _NO_SIZES,
    ) -> TypedLoop:
        """`wanted` has what `signature=` or `dtype=` fixes: inputs, then outputs or one for all.

        `given` has the types of the `out=` arrays of a generalised ufunc.
        """
        # A dtype equals the Python class that it is the default for, so the key must name both.
        key = *map(_identify, operands), *map(_identify, wanted), casting, *map(_identify, given)
        loop = self._by_call.get(key)
        if loop is None or not loop.is_current() or not loop.takes(sizes):
            nin = len(operands)
            inputs = [*wanted[:nin]] or [None] * nin
            with compiler_lock:
                if self._definition.declared:
                    loop = self._from_declared(operands, inputs, wanted[nin:], casting, sizes)
                else:
                    loop = self._on_demand(operands, inputs, wanted[nin:], given, sizes)
                for advice in loop.advice:
                    if advice not in self._advised:
                        advice.warn()
                        self._advised.add(advice)
                self._by_call[key] = loop
        return loop

    def resolve_reduction(self, operand: DType, wanted: DType | None) -> TypedLoop:
        """A loop whose result can be its own next input."""
        if wanted is not None:
            return self.resolve([operand] * 2, [wanted] * 3, "unsafe")
        tried: list[DType] = []
        while operand not in tried:
            tried.append(operand)
            loop = self.resolve([operand] * 2)
            if len(set(loop.dtypes)) == 1:
                return loop
            operand = loop.outputs[0]
        raise TypeError(
            f"{self._definition.name} cannot reduce {tried[0]}: that needs a loop whose inputs and "
            "output have one type; pass dtype="
        )

    def _from_declared(
        self,
        operands: Sequence[Operand],
        inputs: Sequence[DType | None],
        outputs: Sequence[DType | None],
        casting: Casting,
        sizes: Sizes,
    ) -> TypedLoop:
        """As NumPy: an exact match, else the first signature that the inputs cast to safely."""
        is_forced = any(each is not None for each in (*inputs, *outputs))
        attempts: list[tuple[Sequence[Operand], Casting]] = []
        for reading in _readings(operands):
            attempts += (reading, "equiv"), (reading, "safe")
        if is_forced:
            attempts.append((operands, casting))
        for (reading, rule), declared in itertools.product(attempts, self._definition.declared):
            casts = zip(reading, declared.inputs, inputs, strict=True)
            if _agree(inputs, declared.inputs) and all(
                fixed is not None or can_cast(operand, dtype, rule)
                for operand, dtype, fixed in casts
            ):
                loop = self._loop(declared.inputs, declared.outputs, sizes, declared.boxed)
                if _agree(outputs, loop.outputs):
                    return loop
        asked = " and the requested dtype" if is_forced else ""
        known = "; ".join(map(_describe, self._definition.declared))
        raise TypeError(
            f"ufunc '{self._definition.name}' has no loop for the input types "
            f"({_names(operands)}){asked}, nor one that they safely cast to; it has {known}"
        )

    def _on_demand(
        self,
        operands: Sequence[Operand],
        inputs: Sequence[DType | None],
        outputs: Sequence[DType | None],
        given: Sequence[DType | None],
        sizes: Sizes,
    ) -> TypedLoop:
        """Each input keeps its type, unless the result would then not be the one asked for."""
        pairs = zip(operands, inputs, strict=True)
        own = [self._supported(operand) if to is None else to for operand, to in pairs]
        asked = {each for each in outputs if each is not None}
        if not asked and not given:
            return self._loop(own, None, sizes)
        if not asked:
            promoted = _promoted(own)
            dtypes = (promoted if each is None else self._supported(each) for each in given)
            return self._loop(own, tuple(map(np.dtype, dtypes)), sizes)
        with contextlib.suppress(CompileError):
            if _agree(outputs, (natural := self._loop(own, None, sizes)).outputs):
                return natural
        if len(asked) == 1:
            own = [next(iter(asked)) if to is None else to for to in inputs]
        found = self._loop(own, None, sizes)
        if _agree(outputs, found.outputs):
            return found
        chosen = zip(_spread(outputs, len(found.outputs)), found.outputs, strict=True)
        return self._loop(own, tuple(dtype if to is None else to for to, dtype in chosen), sizes)

    def _supported(self, operand: Operand) -> Operand:
        try:
            return operand if isinstance(operand, type) else loop_dtype(operand)
        except TypeError as error:
            if self._definition.falls_back:
                return OBJECT
            raise TypeError(f"{self._definition.name}: {error}") from None

    def _loop(
        self,
        operands: Sequence[Operand],
        outputs: tuple[DType, ...] | None,
        sizes: Sizes,
        boxed: frozenset[int] = frozenset(),
    ) -> TypedLoop:
        key = tuple(map(_identify, operands)), outputs, boxed
        current = [each for each in self._by_types.get(key, ()) if each.is_current()]
        loop = next((each for each in current if each.takes(sizes)), None)
        if loop is None:
            loop = self._make_loop(operands, outputs, sizes, boxed)
            self._by_types[key] = [*current, loop]
        return loop

    def _make_loop(
        self,
        operands: Sequence[Operand],
        outputs: tuple[DType, ...] | None,
        sizes: Sizes,
        boxed: frozenset[int],
    ) -> TypedLoop:
        definition, layout = self._definition, self._definition.layout
        inputs = tuple(map(np.dtype, operands))
        kinds: list[Any] = [each if isinstance(each, type) else each.type for each in operands]
        if layout:
            outputs = outputs or (_promoted(operands),) * len(layout.outputs)
            kinds = [None if layout.inputs[n] or n in boxed else x for n, x in enumerate(kinds)]
        try:
            outputs, results = _check(definition, inputs, outputs, kinds, sizes)
        except CompileError as error:
            if not definition.falls_back:
                raise error.with_traceback(None) from None
            if not self._has_warned:
                self._has_warned = True
                warn(
                    f"{definition.name} runs in Python, element by element: {error}",
                    FallbackWarning,
                )
            outputs = outputs or (OBJECT,) * count_results(definition)
            results = None
        advice, updated = _check_outputs(definition, results) if layout else ((), {})
        kinds += [None if layout else each.type for each in outputs]
        captures = results.captures if results else ()
        allowed = _assumed_sizes(layout, sizes, results) if layout else {}
        arithmetic = results.arithmetic if results and allowed else 0
        return TypedLoop(
            inputs,
            outputs,
            tuple(kinds),
            captures,
            results is None,
            advice,
            updated,
            allowed,
            arithmetic,
        )


def _assumed_sizes(layout: Layout, sizes: Sizes, results: Results | None) -> dict[str, range]:
    """A function that did not compile may do so at any other sizes."""
    from gpukern.frontend.limits import CONSTANT_EXTENT

    long = range(CONSTANT_EXTENT + 1, LARGEST)
    return {
        name: long if sizes[name] in long else range(sizes[name], sizes[name] + 1)
        for position, core in enumerate(layout.cores)
        for axis, name in enumerate(core)
        if results is None or (position, axis) in results.assumed
    }


def count_results(definition: Definition) -> int:
    """How many values the function returns, found without being told any types."""
    if definition.layout:
        return len(definition.layout.outputs)
    for declared in definition.declared:
        if declared.outputs:
            return len(declared.outputs)
    usual = [(np.dtype(each),) * definition.nin for each in (float, int, complex, bool)]
    for inputs in [each.inputs for each in definition.declared] + usual:
        with contextlib.suppress(CompileError):
            return len(_check(definition, inputs, None, [each.type for each in inputs])[0])
    return _longest_return(definition)


def _longest_return(definition: Definition) -> int:
    """For a function that does not compile: the length of a tuple that its bytecode returns."""
    for made, then in itertools.pairwise(dis.get_instructions(definition.function)):
        if made.opname == "BUILD_TUPLE" and then.opname == "RETURN_VALUE":
            return int(made.argval)
    return 1


def _check(
    definition: Definition,
    inputs: Sequence[DType],
    outputs: tuple[DType, ...] | None,
    kinds: Sequence[Any],
    sizes: Sizes = _NO_SIZES,
) -> tuple[tuple[DType, ...], Results]:
    """Translates the function, for the types of its outputs and what it reads from outside."""
    from gpukern.frontend.results import results_of

    function, layout = definition.function, definition.layout
    name, code = definition.name, function.__code__
    place = Span(code.co_filename, code.co_firstlineno, function=name)
    dtypes = [*inputs, *(outputs if layout and outputs else ())]
    if OBJECT in dtypes:
        raise CompileError("kernels take only bools and numbers", place)
    arguments: list[Argument] = []
    shapes = {}
    for position, dtype in enumerate(dtypes):
        element = cast("Scalar | Complex", element_of(dtype))
        if layout and (position >= len(inputs) or kinds[position] is None):
            shapes[position] = [sizes[each] for each in layout.cores[position]] or [1]
            arguments.append(ArrayArgument(element, len(shapes[position])))
        else:
            arguments.append(ScalarArgument(element, weak=kinds[position] in _WEAK_CATEGORIES))
    results = results_of(function, arguments, definition.options, shapes)
    if layout:
        if results.types:
            hint = "Store results in the last parameters; a scalar one is out[0]."
            raise CompileError(f"'{name}' returns a value, which would be lost", place, hint)
        if written := [n for n in results.written if n < len(inputs)]:
            problem = f"'{name}' writes to its input '{definition.parameters[written[0]]}'"
            raise CompileError(problem, place, "Work in an output, or in a gk.local.array.")
        return outputs or (), results
    if results.types is None:
        return outputs or (np.result_type(*inputs),), results
    if not results.types:
        raise CompileError(f"'{name}' returns None", place, "Return a number, or a tuple of them.")
    found = tuple(each.dtype for each in results.types)
    if outputs and len(outputs) != len(found):
        problem = f"'{name}' returns {len(found)} values, and its signature has {len(outputs)}"
        raise CompileError(problem, place)
    for result, output in zip(found, outputs or found, strict=True):
        if result.kind == "c" and output.kind not in "cb":
            problem = f"'{name}' returns a {result}, which does not fit its output of {output}"
            raise CompileError(problem, place, "Return its .real, or its abs().")
    return outputs or found, results


def _check_outputs(
    definition: Definition, results: Results | None
) -> tuple[tuple[Advice, ...], Mapping[int, Span]]:
    """For a generalised ufunc. Python would make these mistakes too, so there is no fallback."""
    from gpukern.ufunc import outputs

    if results is None:
        outputs.refuse_unwritten(definition, None)
        return (), {}
    if results.types is not None:  # otherwise it always raises
        outputs.refuse_unwritten(definition, results.written)
    advice = () if definition.declared else outputs.lossy_stores(definition, results.function)
    return tuple(advice), outputs.only_updated(definition, results.function)


def _readings(operands: Sequence[Operand]) -> Iterator[Sequence[Operand]]:
    """NumPy takes Python numbers at their full width unless an array is of as high a category."""
    weak = [_WEAK_CATEGORIES[each] for each in operands if isinstance(each, type)]
    strong = [_category(each) for each in operands if not isinstance(each, type)]
    if weak and max(weak) > max(strong, default=-1):
        yield [np.dtype(each) for each in operands]
    yield operands


def can_cast(operand: Operand, dtype: DType, rule: Casting) -> bool:
    if isinstance(operand, type):
        return rule == "unsafe" or _WEAK_CATEGORIES[operand] <= _category(dtype)
    return bool(np.can_cast(operand, dtype, rule))


def _category(dtype: DType) -> int:
    return _CATEGORIES.get(dtype.kind, 2)


def _agree(wanted: Sequence[DType | None], dtypes: Sequence[DType]) -> bool:
    pairs = zip(_spread(wanted, len(dtypes)), dtypes, strict=False)
    return all(to is None or to == dtype for to, dtype in pairs)


def _spread(wanted: Sequence[DType | None], count: int) -> Sequence[DType | None]:
    return [*wanted] * count if len(wanted) == 1 else wanted


def _promoted(operands: Sequence[Operand]) -> DType:
    return np.result_type(*(each() if isinstance(each, type) else each for each in operands))


def _identify(operand: Operand | None) -> object:
    return type(operand), operand


def _names(operands: Sequence[Operand]) -> str:
    return ", ".join(f"Python {x.__name__}" if isinstance(x, type) else str(x) for x in operands)


def _describe(declared: Declared) -> str:
    outputs = f" -> {_names(declared.outputs)}" if declared.outputs else ""
    return f"({_names(declared.inputs)}){outputs}"
