"""Calls. A helper is translated once for each form of its arguments; a closure is inlined."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from gpukern import ir
from gpukern.captures import SOURCE_ATTRIBUTE
from gpukern.errors import Advice, CompileError
from gpukern.frontend import limits
from gpukern.frontend.rules.intrinsics import note_allocation
from gpukern.frontend.rules.sequences import misplaced_generator
from gpukern.frontend.rules.table import PYTHON
from gpukern.frontend.syntax import classes, dataclass_methods, own_ufuncs, statements
from gpukern.frontend.syntax.activations import Activation, Callee
from gpukern.frontend.syntax.arguments import bind, match_arguments
from gpukern.frontend.syntax.heap import new_origin, origins_in, with_origins
from gpukern.frontend.syntax.paths import RUNNING, Paths
from gpukern.frontend.syntax.scopes import ALWAYS
from gpukern.frontend.syntax.source import SOURCE_HINT, source_of
from gpukern.frontend.syntax.variables import Binding
from gpukern.frontend.terms import (
    OUTSIDE,
    Closure,
    Compound,
    Conflict,
    Generator,
    Memory,
    Method,
    Reference,
    Root,
    Static,
    Term,
    Tuple,
    describe,
    form,
    has_tile,
    leaves,
    map_leaves,
    parts,
    protocols,
    run_time_leaves,
)
from gpukern.frontend.terms.emitter import Dialect, Emitter, Rule, Unreachable
from gpukern.frontend.terms.mistakes import uncallable
from gpukern.frontend.terms.outside import Outside
from gpukern.frontend.terms.sizes import LaunchSizes, extent_of, value_of
from gpukern.frontend.terms.small_arrays import settled
from gpukern.signature import Options
from gpukern.types import Array

_LIBRARY_OPTIONS = Options(checks=False, fastmath="strict")
_LIBRARY_MODULES = ("gpukern.library.", "gpukern.frontend.rules.prelude")
_COLLECTIVE = ir.Effect.BLOCK, ir.Effect.WARP
_HOST_PACKAGES = frozenset({"gpukern", "numpy", "random", "scipy", "torch", "cupy"})


class Specialisation(NamedTuple):
    """A function translated for one form of arguments."""

    function: ir.Function
    result: Term | None
    """In terms of the function's own values. `None` if it never returns."""
    advice: Sequence[Advice]
    allocations: Sequence[ir.Allocation]
    expressions: int


_library: dict[Hashable, Specialisation] = {}


class Session:
    """What the functions of one translation share."""

    def __init__(self, options: Options | None, sizes: LaunchSizes | None = None) -> None:
        """Without options it is for library code, which is strict, unchecked and has no lines."""
        self.is_library = options is None
        self.sizes = sizes
        self.options = options or _LIBRARY_OPTIONS
        self.dialect: Dialect = self.options.dialect.load() if self.options.dialect else PYTHON
        self.outside = Outside(self.dialect.stand_in)
        self.specialisations = _library if self.is_library else {}
        self.loop_types: dict[Hashable, dict[str, Binding]] = {}
        """For each loop, the types that its variables had when it was last translated."""
        self.active: list[tuple[Hashable, str]] = []
        self._by_options: dict[Options, Session] = {}

    def emitter(self) -> Emitter:
        emitter = Emitter(self.options, self.dialect, call_library, self.outside.reader, self.sizes)
        emitter.captured_contents = self.outside.contents
        return emitter

    def with_options(self, options: Options) -> Session:
        """A session for a function that has options of its own, with the same reads and calls."""
        if self.options.is_differentiated:
            options = replace(options, is_differentiated=True)
        if options not in self._by_options:
            self._by_options[options] = other = Session(options, self.sizes)
            other.outside.reader, other.active = self.outside.reader, self.active
        return self._by_options[options]

    def read_function(self, function: FunctionType) -> Callee:
        callee = callee_of(function)
        self.outside.reader.source(function, callee.source.filename, callee.source.lines)
        return callee


def callee_of(function: FunctionType) -> Callee:
    source = source_of(function)
    return Callee(source.scope, source, function)


def require_callable(activation: Activation, function: Term, name: str) -> None:
    if isinstance(function, Closure | Method):
        return
    if any("__call__" in vars(each) for each in (protocols.own_class(function) or tuple).__mro__):
        return
    if not isinstance(function, Static) or not callable(function.value):
        hint = "Drop the parentheses; an array is indexed with square brackets."
        raise CompileError(f"'{name}' is {describe(function)}, which cannot be called", hint=hint)
    value = function.value
    if _is_partial(value) or isinstance(value, MethodType):
        inner = value.func if _is_partial(value) else value.__func__
        require_callable(activation, Static(inner), name)
    elif not (
        activation.emitter.dialect.rule_for(value)
        or value is super
        or classes.is_tuple_class(value)
        or dataclass_methods.rule_for(value)
        or own_ufuncs.is_ufunc(value)
        or _python_function(value)
    ):
        bindings = filter(None, (each.binding for each in activation.variables.values()))
        raise uncallable(value, name, has_tile(each.term for each in bindings))


def _is_partial(value: object) -> bool:
    """Whether calling a value does what its `func`, `args` and `keywords` say."""
    names = "__call__", "func", "args", "keywords"
    return isinstance(value, functools.partial) and all(
        getattr(type(value), name) is getattr(functools.partial, name) for name in names
    )


def _python_function(value: Any) -> FunctionType | None:
    """The function whose source says what calling `value` does."""
    function = value if isinstance(value, FunctionType) else type(value).__call__
    if not isinstance(function, FunctionType) or isinstance(value, type):
        return None
    module = function.__globals__.get("__name__", "")
    is_host_code = module.partition(".")[0] in _HOST_PACKAGES and not _is_library(function)
    return function if hasattr(function, SOURCE_ATTRIBUTE) or not is_host_code else None


def _is_library(function: FunctionType) -> bool:
    return bool(function.__globals__.get("__name__", "").startswith(_LIBRARY_MODULES))


def call(
    activation: Activation,
    function: Term,
    arguments: list[Term],
    keywords: dict[str, Term],
    name: str,
) -> Term:
    """Calls a term that `require_callable` accepts. `name` is as the source spells it."""
    emitter, lift = activation.emitter, activation.session.outside.lift
    if isinstance(function, Method) and not isinstance(function.label, Static):
        return _apply(function.label, emitter, arguments, keywords, name, *function.items)
    if isinstance(function, Static):
        if rule := emitter.dialect.rule_for(function.value):
            if has_tile((*arguments, *keywords.values())):
                from gpukern.frontend.rules.tiles.methods import rule_on_tiles

                rule = rule_on_tiles(function.value, rule, f"{name}()")
            return _apply(rule, emitter, arguments, keywords, name)
        if own_ufuncs.is_ufunc(function.value):
            return own_ufuncs.call_ufunc(activation, function.value, arguments, keywords, name)
    arguments = [settled(emitter, each) for each in arguments]
    keywords = {key: settled(emitter, each) for key, each in keywords.items()}
    if isinstance(function, Closure):
        callee: Callee = function.label
        optional = [p.name for p in callee.scope.signature.parameters.values() if p.default is None]
        defaults = dict(zip(map(callee.mangled, optional), function.items, strict=True))
        return _inline(activation, callee, bind(callee, arguments, keywords, defaults.get))
    if isinstance(function, Method):
        return call(activation, function.label, [*function.items, *arguments], keywords, name)
    if own := protocols.method(emitter, function, "__call__"):
        return call(activation, own, arguments, keywords, name)
    if not isinstance(function, Static):
        raise CompileError(f"'{name}' is {describe(function)}, which cannot be called")
    value, reader = function.value, emitter.reader
    if _is_partial(value):
        arguments = [*(lift(each, name) for each in value.args), *arguments]
        fixed = reader.keywords(value, "keywords")
        keywords = {key: lift(each, key) for key, each in fixed.items()} | keywords
        return call(activation, Static(value.func), arguments, keywords, name)
    if isinstance(value, MethodType):
        arguments = [lift(value.__self__, name), *arguments]
        return call(activation, Static(value.__func__), arguments, keywords, name)
    if own_rule := dataclass_methods.rule_for(value):
        return _matched(functools.partial(own_rule, activation), arguments, keywords, name)
    if value is super:
        return classes.make_super(activation, arguments)
    if classes.is_tuple_class(value):
        return classes.construct(activation, value, arguments, keywords)
    if classes.is_generated_constructor(value) and arguments:
        return classes.run_generated_constructor(activation, value, arguments, keywords, name)
    helper = _python_function(value)
    if helper is None:
        raise uncallable(value, name)
    if helper is not value:
        reader.member(type(value).__mro__, "__call__")
        arguments = [function, *arguments]
    return call_helper(activation, helper, arguments, keywords)


def _apply(
    rule: Rule,
    emitter: Emitter,
    arguments: list[Term],
    keywords: dict[str, Term],
    name: str,
    *owner: Term,
) -> Term:
    result = _matched(functools.partial(rule, emitter, *owner), arguments, keywords, name)
    return settled(emitter, result) if isinstance(result, Compound) else result


def _matched(rule: Rule, arguments: list[Term], keywords: dict[str, Term], name: str) -> Term:
    try:
        return rule(*arguments, **keywords)
    except TypeError:
        match_arguments(inspect.signature(rule), arguments, keywords, name)
        raise


def call_helper(
    activation: Activation,
    function: FunctionType,
    arguments: list[Term],
    keywords: dict[str, Term],
    options: Options | None = None,
) -> Term:
    """Calls a Python function, which is translated with `options` or else with the caller's."""
    session, emitter = activation.session, activation.emitter
    session.outside.reader.part(function, "__code__")
    with called_from(emitter):
        callee = session.read_function(function)
    bound = bind(callee, arguments, keywords, functools.partial(session.outside.default, function))
    if session.options.is_differentiated and not _is_library(function):
        from gpukern.frontend.syntax import derivatives

        if any(rules := derivatives.rules_of(session, function)):
            session = session.with_options(options) if options else session
            return derivatives.call_with_rules(emitter, session, callee, rules, bound)
    return call_bound(activation, callee, bound, options)


def call_bound(
    activation: Activation, callee: Callee, bound: list[Term], options: Options | None = None
) -> Term:
    """As `call_helper`, with a term for each parameter, and with no regard to a helper's rules."""
    session, emitter, function = activation.session, activation.emitter, callee.function
    # Closures and changeable instances are made of variables, so they stay in their IR function.
    has_variables = callee.scope.nested or any(
        isinstance(p, Closure | Reference) for x in bound for p in parts(x)
    )
    may_read_parameters = session.outside.passed and not _is_library(function)
    if options:
        session = session.with_options(options)
    elif has_variables or may_read_parameters:
        return _inline(activation, callee, bound)
    if _is_library(function) and not session.is_library:
        specialisation = _specialise_library(function, bound)
    else:
        with _entering(activation, callee, bound):
            specialisation = specialise(session, callee, bound)
        emitter.advice += specialisation.advice
        emitter.expressions += specialisation.expressions
        if emitter.expressions > limits.EXPRESSIONS:
            raise too_large()
    given = Tuple(tuple(bound))
    return _emit_call(emitter, specialisation, given, run_time_leaves(given))


def call_library(emitter: Emitter, function: Any, *arguments: Term) -> Term:
    """Constants are passed as other values are, so that one translation serves every kernel."""
    general = [map_leaves(each, lambda leaf: ir.Value(leaf.type)) for each in arguments]
    given = Tuple(arguments)
    return _emit_call(emitter, _specialise_library(function, general), given, tuple(leaves(given)))


def _specialise_library(function: FunctionType, arguments: Sequence[Term]) -> Specialisation:
    try:
        return specialise(Session(None), callee_of(function), arguments)
    except CompileError as error:
        error.span, error.calls = None, []  # the line to show is the caller's
        raise


def too_large() -> CompileError:
    return CompileError(
        f"once inlined, the kernel exceeds the limit of {limits.EXPRESSIONS} expressions",
        hint="Use loops over ranges or arrays in place of repeated calls and unrolled loops.",
    )


@contextmanager
def called_from(emitter: Emitter) -> Iterator[None]:
    """Adds the current place to the chain of calls of any error."""
    span = emitter.span
    try:
        yield
    except CompileError as error:
        error.span = error.span or emitter.span
        error.calls.insert(0, span)
        raise
    finally:
        emitter.span = span


@contextmanager
def _entering(activation: Activation, callee: Callee, arguments: Sequence[Term]) -> Iterator[None]:
    """Puts a callee on the stack of active calls, refusing recursion."""
    active, name = activation.session.active, callee.scope.name
    # A function that is passed another one, or a class's methods, may come again without recursing.
    passed = [p for each in arguments for p in parts(each) if isinstance(p, Static | Closure)]
    owners = [protocols.own_class(p) for each in arguments for p in parts(each)]
    identity = (
        callee.function,
        callee.scope,
        callee.parent,
        tuple(map(form, passed)),
        *filter(None, owners),
    )
    if (identity, name) in active:
        cycle = [each for _, each in active[active.index((identity, name)) :]]
        raise CompileError(
            f"kernels do not support recursion ({' -> '.join([*cycle, name])})",
            hint="Write a loop. If it needs a stack, keep one in gk.local.array(depth, dtype).",
        )
    if len(active) >= limits.CALL_DEPTH:
        raise CompileError(
            f"calls are nested deeper than the limit of {limits.CALL_DEPTH}",
            hint="Write a loop, or merge some of the helpers.",
        )
    active.append((identity, name))
    try:
        with called_from(activation.emitter):
            yield
    finally:
        active.pop()


def run_body(activation: Activation, arguments: Sequence[Term]) -> Term | None:
    """Translates a function into the current path. Gives its result, if it can return."""
    paths, emitter = activation.paths, activation.emitter
    is_generator = (
        inspect.isgeneratorfunction(activation.callee.function) and not activation.callee.parent
    )
    # Running it all at once is the same as step by step, as long as it can reach no memory.
    if (
        is_generator
        and activation.scope.name == "__iter__"
        and all(map(paths.heap.reaches_no_memory, arguments))
    ):
        activation.yielded = []
        paths.heap.note_iteration(arguments)
    emitter.call_term = functools.partial(call, activation)
    start = len(emitter.statements)
    try:
        activation.at(activation.scope.node)
        for name, argument in zip(activation.scope.parameters, arguments, strict=True):
            activation.write(name, argument)
        statements.run_block(activation, activation.scope.body, ALWAYS)
        if activation.callee.source.has_guessed_loops:
            _refuse_collectives(activation, ir.Region(tuple(emitter.statements[start:])))
    except CompileError as error:
        error.span = error.span or emitter.span
        raise
    binding, can_return = activation.result.binding, bool(paths.flow.exits)
    paths.forget(
        each for each in (activation.result, *activation.variables.values()) if each.bit != ALWAYS
    )
    paths.flow = RUNNING
    if binding is None or not can_return:
        return None
    if isinstance(binding.term, Conflict):
        hint = binding.term.hint
        if "None" in binding.term.problem:
            hint = (
                "Every path must end in a `return` of a value. For a miss, return a flag beside "
                "it, or one with a number such as -1 or math.inf."
            )
        problem = f"the result of '{activation.scope.name}' {binding.term.problem}"
        activation.at(activation.scope.node)
        raise CompileError(problem, activation.emitter.span, hint)
    if any(isinstance(part, Generator) for part in parts(binding.term)):
        emitter.span = binding.span
        raise misplaced_generator()
    return binding.term


def _refuse_collectives(activation: Activation, region: ir.Region) -> None:
    """Which threads meet at a barrier or a warp call depends on the loops around it."""
    for statement in ir.walk(region):
        if isinstance(statement, ir.Call):
            _refuse_collectives(activation, statement.callee.body)
        elif isinstance(statement, ir.Op) and ir.OPS[statement.name].effect in _COLLECTIVE:
            activation.at(activation.scope.node)
            raise CompileError(
                f"the source of '{activation.scope.name}' is missing or has changed, and its "
                "bytecode does not show which `while` loops hold its barriers and warp calls",
                hint=SOURCE_HINT,
            )


def _inline(activation: Activation, callee: Callee, arguments: Sequence[Term]) -> Term:
    inner = Activation(
        activation.session, activation.paths, callee, (*activation.context, activation.emitter.span)
    )
    with _entering(activation, callee, arguments):
        result = run_body(inner, arguments)
    activation.emitter.call_term = functools.partial(call, activation)
    if result is None:
        raise Unreachable
    return result


def specialise(session: Session, callee: Callee, arguments: Sequence[Term]) -> Specialisation:
    """The function for arguments of these forms. Their constants become part of it."""
    key = callee.function, tuple(map(form, arguments))
    if key in session.specialisations:
        return session.specialisations[key]

    def parameter(value: ir.Value) -> ir.Value:
        return value if isinstance(value, ir.Constant) else _alike(value)

    inner = [map_leaves(each, parameter, lambda _, value: (value,)) for each in arguments]
    for name, term in zip(callee.scope.parameters, inner, strict=True):
        for leaf in run_time_leaves(term):
            leaf.name = name
    emitter = session.emitter()
    activation = Activation(session, Paths(emitter), callee)
    result = run_body(activation, inner)
    result = result and activation.paths.heap.opened(result)
    activation.at(callee.scope.node)
    body = ir.Region(tuple(emitter.statements), run_time_leaves(result) if result else ())
    parameters = run_time_leaves(*inner)
    derivative = None
    if session.is_library and result:
        derivative = functools.cache(functools.partial(_derivative, callee.function, inner, result))
    function = ir.Function(callee.scope.name, parameters, body, emitter.span, derivative)
    advice = () if session.is_library else tuple(dict.fromkeys(emitter.advice))
    specialisation = Specialisation(
        function, result, advice, emitter.allocations, emitter.expressions
    )
    return session.specialisations.setdefault(key, specialisation)


def _derivative(function: FunctionType, given: list[Term], result: Term) -> ir.Derivative | None:
    from gpukern.frontend.syntax.derivatives import library_derivative

    return library_derivative(function, given, result)


def _alike(value: ir.Value) -> ir.Value:
    return value_of(extent_of(value), value.type)


def _emit_call(
    emitter: Emitter, callee: Specialisation, arguments: Tuple, operands: tuple[ir.Value, ...]
) -> Term:
    function = callee.function
    outer = dict(zip(function.parameters, operands, strict=True))
    if function.body.statements:
        results = tuple(map(_alike, function.body.yields))
        emitter.statements.append(ir.Call(function, operands, results, emitter.span))
        outer = dict(zip(function.body.yields, results, strict=True)) | outer
    roots: dict[Root, tuple[Root, ...]] = {}
    for allocation in callee.allocations:
        roots[allocation] = (note_allocation(emitter, replace(allocation)),)
    if callee.result is None:
        raise Unreachable
    passed = [part.roots for part in parts(arguments) if isinstance(part, Memory)]
    arrays = [each for each in function.parameters if isinstance(each.type, Array)]
    roots.update(zip(arrays, passed, strict=True))

    def reroot(array: Memory, _: ir.Value) -> tuple[Root, ...]:
        return tuple(dict.fromkeys(new for old in array.roots for new in roots.get(old, (old,))))

    result = map_leaves(callee.result, lambda value: outer.get(value, value), reroot)
    made = {origin for each in origins_in(result) for origin in each} - {OUTSIDE}
    if not made:
        return result
    renamed = {origin: new_origin() for origin in made}  # Each call makes instances of its own.
    return emitter.heap.closed(with_origins(result, renamed, keeps_sources=True))
