"""The rules for Python's builtin functions."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from functools import partial

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.rules import maths, prelude, printing
from gpukern.frontend.rules.arithmetic import absolute, binary, quotient_and_remainder
from gpukern.frontend.rules.array_operators import broadcasting
from gpukern.frontend.rules.comparisons import extreme
from gpukern.frontend.rules.operators import apply_binary
from gpukern.frontend.rules.sequences import (
    items_of,
    iterated,
    listed,
    require_unrollable,
    tuple_item,
)
from gpukern.frontend.terms import (
    NONE,
    ArrayExpression,
    ArrayView,
    Generator,
    Instance,
    Lazy,
    List,
    Literal,
    Matrix,
    Number,
    Range,
    Real,
    RecordView,
    Reference,
    Slice,
    Static,
    Table,
    Term,
    Tuple,
    describe,
    has_items,
    is_none,
    pair,
    parts,
    protocols,
    python,
)
from gpukern.frontend.terms.conversions import (
    as_int64,
    as_integer,
    as_known_int,
    as_number,
    as_real,
    cast,
    split,
    truth,
)
from gpukern.frontend.terms.emitter import Emitter, Rule, Unreachable
from gpukern.frontend.terms.merging import common_template, conform, fill, generalise
from gpukern.frontend.terms.promotion import Kind

_ZERO, _FALSE, _EMPTY = Literal(0), Literal(False), Tuple(())


def _len(emitter: Emitter, sized: Term, /) -> Term:
    if isinstance(sized, Instance | Reference):
        raise CompileError(f"{describe(sized)} has no len()", hint="Define __len__ in its class.")
    if isinstance(sized, Number | Lazy | Static):
        raise CompileError(f"{describe(sized)} has no len()", hint="Arrays, tuples and ranges do.")
    if isinstance(sized, ArrayExpression):
        return python(sized.axes[0].value)
    return python(items_of(emitter, sized).length)


def _range(emitter: Emitter, start: Term, stop: Term = NONE, step: Term = NONE, /) -> Term:
    if is_none(stop):
        start, stop = _ZERO, start
    stop = protocols.invoke(emitter, stop, "__index__") or stop
    if has_items(stop):
        hint = "Give one number, such as len(a), a.size or a.shape[0]."
        raise CompileError(f"range() needs an integer, not {describe(stop)}", hint=hint)
    bounds = [as_int64(emitter, each, "range()") for each in (start, stop)]
    bounds.append(ir.ONE if is_none(step) else as_int64(emitter, step, "range()"))
    if bounds[2] == ir.ZERO:
        raise CompileError("the step of a range() must not be zero")
    if emitter.options.checks:
        is_valid = emitter.against("ne", bounds[2], 0)
        emitter.require(is_valid, ValueError, "range() arg 3 must not be zero")
    return Range(tuple(map(python, bounds)))


def _slice(emitter: Emitter, first: Term, /, *rest: Term) -> Term:
    if len(rest) > 2:
        raise CompileError("slice() takes at most 3 arguments")
    return Slice((first, *rest, NONE)[:3] if rest else (NONE, first, NONE))


def _enumerate(emitter: Emitter, iterable: Term, start: Term = _ZERO) -> Term:
    first = maths.to_python_int(None, emitter, as_integer(emitter, start, "enumerate()"))
    return Lazy((iterated(emitter, iterable), first), enumerate)


def _zip(emitter: Emitter, /, *iterables: Term, strict: Term = _FALSE) -> Term:
    is_strict = truth(emitter, strict)
    iterables = tuple(iterated(emitter, each) for each in iterables)
    if is_strict != ir.FALSE and iterables:
        first, *others = (items_of(emitter, each).length for each in iterables)
        for other in others:
            is_valid = emitter.op(
                "or", emitter.op("not", is_strict), emitter.op("eq", first, other)
            )
            emitter.require(is_valid, ValueError, "zip() got lengths ", first, " and ", other)
    return Lazy(iterables, zip)


def _reversed(emitter: Emitter, sequence: Term, /) -> Term:
    """Without `__reversed__`, Python counts down with `__len__` and `__getitem__`."""
    if own := protocols.invoke(emitter, sequence, "__reversed__"):
        return own
    if isinstance(sequence, Tuple):
        length = protocols.invoke(emitter, sequence, "__len__") or Literal(len(sequence.items))
        count = as_known_int(length, "the length of what is reversed")
        require_unrollable(count)
        items = [
            protocols.invoke(emitter, sequence, "__getitem__", at)
            or tuple_item(emitter, sequence, at, "the tuple")
            for at in map(Literal, range(count))
        ]
        sequence = Tuple(tuple(items))
    return Lazy((sequence,), reversed)


def _divmod(emitter: Emitter, x: Term, y: Term, /) -> Term:
    rule = broadcasting(quotient_and_remainder, "divmod()", takes_sequences=False)
    return protocols.binary("divmod", emitter, x, y) or rule(emitter, x, y)


def fold(
    emitter: Emitter,
    iterable: Term,
    start: Term | None,
    combine: Callable[[Term, Term], Term],
    what: str,
) -> Term:
    """Folds the items into `start`, or into the first of them."""
    if not (isinstance(iterable, ArrayExpression) and len(iterable.axes) == 1):
        iterable = iterated(emitter, iterable)
    items = None if isinstance(iterable, Generator) else items_of(emitter, iterable)
    if items is None or items.is_unrolled or _is_unrolled_array(iterable):
        terms = ([start] if start else []) + list(listed(emitter, iterable, what))
        if not terms:
            raise CompileError(f"{what} of an empty sequence has no value")
        return functools.reduce(combine, terms)
    first = ir.ZERO
    if start is None:
        emitter.require(emitter.op("lt", ir.ZERO, items.length), ValueError, f"{what} of nothing")
        start, first = items.at(ir.ZERO), ir.ONE
    counter = ir.Counter(ir.Value(ir.ZERO.type), first, items.length, ir.ONE)
    with emitter.nested():
        loose = generalise(emitter, start)
        try:
            combined = combine(loose, items.at(counter.index))
        except Unreachable:
            raise CompileError(f"the method that {what} calls always raises") from None
        if any(isinstance(part, Reference) for part in parts(Tuple((loose, combined)))):
            problem = f"{what} over a run-time length cannot carry a dataclass that can change"
            raise CompileError(problem, hint="Write a `for` loop, or freeze the dataclass.")
        template = common_template(emitter, (loose, combined), what)

    def step(carried: tuple[ir.Value, ...]) -> list[ir.Value]:
        return conform(emitter, combine(fill(template, carried), items.at(counter.index)), template)

    initial = conform(emitter, start, template)
    return fill(template, emitter.loop(initial, lambda _: ir.TRUE, step, counter))


def _is_unrolled_array(iterable: Term) -> bool:
    """A small expression has its numbers at hand. Rows combine to arrays, which no loop carries."""
    if isinstance(iterable, ArrayExpression):
        return iterable.start is None
    if isinstance(iterable, Table):
        return iterable.contents.ndim > 1
    return isinstance(iterable, ArrayView) and len(iterable.shape) > 1


def accumulate(symbol: str, emitter: Emitter, iterable: Term, /, start: Term = _ZERO) -> Term:
    """`sum` or `math.prod`."""
    what = "sum()" if symbol == "+" else "math.prod()"
    return fold(emitter, iterable, start, partial(apply_binary, symbol, emitter, rule=binary), what)


def _extreme(name: str, emitter: Emitter, first: Term, /, *others: Term) -> Term:
    candidates = Tuple((first, *others)) if others else first
    return fold(emitter, candidates, None, partial(extreme, name, emitter), f"{name}()")


def _vote(name: str, emitter: Emitter, iterable: Term, /) -> Term:
    """`any` or `all`."""
    if isinstance(iterable, Generator):
        return python(iterable.label.vote(name == "all"))

    def combine(so_far: Term, item: Term) -> Term:
        operands = truth(emitter, so_far), truth(emitter, item)
        return python(emitter.op("or" if name == "any" else "and", *operands))

    return fold(emitter, iterable, Literal(name == "all"), combine, f"{name}()")


def _round(emitter: Emitter, number: Term, ndigits: Term = NONE) -> Term:
    value = as_real(emitter, number, "round()")
    if is_none(ndigits):
        return maths.to_python_int("rint", emitter, value)
    return maths.round_to_digits(emitter, value, ndigits)


def _pow(emitter: Emitter, base: Term, exp: Term, mod: Term = NONE) -> Term:
    if is_none(mod):
        return apply_binary("**", emitter, base, exp)
    if own := protocols.invoke(emitter, base, "__pow__", exp, mod):
        return own
    operands = [as_int64(emitter, each, "pow() with a modulus") for each in (base, exp, mod)]
    emitter.require_non_negative(operands[1], "pow() with a modulus needs an exponent of 0 or more")
    emitter.require(emitter.against("ne", operands[2], 0), ValueError, "pow() got a modulus of 0")
    return python(emitter.call(prelude.power_modulo, *operands)[0])


def _int(emitter: Emitter, x: Term = _ZERO, /) -> Term:
    return maths.to_python_int(None, emitter, as_real(emitter, x, "int()"))


def _float(emitter: Emitter, x: Term = _ZERO, /) -> Term:
    return cast(emitter, as_real(emitter, x, "float()"), emitter.promotion.python_float)


def make_complex(emitter: Emitter, kind: Kind, real: Term = _ZERO, imag: Term = NONE) -> Term:
    """`real + imag * 1j`, either of which may itself be complex."""
    given = [as_number(emitter, each, "complex()") for each in (real, imag) if not is_none(each)]
    re, im = split(emitter, given[0], kind.part)
    if len(given) == 2:
        is_complex = [emitter.promotion.kind(each).is_complex for each in given]
        imag_re, imag_im = split(emitter, given[1], kind.part)
        re = emitter.op("sub", re, imag_im) if is_complex[1] else re
        im = emitter.op("add", im, imag_re) if is_complex[0] else imag_re
    return pair(re, im, kind.weak)


def _complex(emitter: Emitter, real: Term = _ZERO, imag: Term = NONE) -> Term:
    return make_complex(emitter, emitter.promotion.python_complex, real, imag)


def _class_of(emitter: Emitter, term: Term) -> type:
    match term:
        case Static(value) | Literal(value):
            return type(value)
        case ArrayView() | Table():
            view = term.view if isinstance(term, Table) else type(term)
            return np.matrix if view is Matrix else np.ndarray
        case ArrayExpression():
            return np.ndarray
        case RecordView():
            return np.void
        case Tuple() | Instance() | Reference():
            return protocols.own_class(term) or tuple
        case List():
            return list
        case Range() | Slice():
            return range if isinstance(term, Range) else slice
    if not isinstance(term, Number):
        raise CompileError(f"the class of {describe(term)} is not known in a kernel")
    kind = emitter.promotion.kind(term)
    scalar_class: type = kind.type.dtype.type
    return (bool, int, float, complex)[kind.category] if kind.weak else scalar_class


def _isinstance(emitter: Emitter, value: Term, classes: Term, /) -> Term:
    options = classes.items if isinstance(classes, Tuple) else (classes,)
    try:
        wanted = tuple(getattr(each, "value", None) for each in options)
        cls = _class_of(emitter, value)
        is_instance = issubclass(cls, wanted)  # type: ignore[arg-type]
    except TypeError:
        raise CompileError(f"isinstance() needs classes, not {describe(classes)}") from None
    enums = (each for each in wanted if isinstance(each, enum.EnumType) and issubclass(each, cls))
    if not is_instance and isinstance(value, Real) and (unknown := next(enums, None)):
        problem = f"at run time, a member of '{unknown.__name__}' is just {describe(value)}"
        raise CompileError(problem, hint="Annotate the parameter with gk.Const.")
    return Literal(is_instance)


BUILTINS: dict[object, Rule] = {
    len: _len,
    range: _range,
    slice: _slice,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    iter: lambda e, iterable, /: Lazy((iterated(e, iterable),), iter),
    tuple: lambda e, iterable=_EMPTY, /: Tuple(listed(e, iterable, "tuple()")),
    list: lambda e, iterable=_EMPTY, /: List(listed(e, iterable, "list()")),
    min: partial(_extreme, "min"),
    max: partial(_extreme, "max"),
    sum: partial(accumulate, "+"),
    any: partial(_vote, "any"),
    all: partial(_vote, "all"),
    abs: broadcasting(absolute, "abs()", takes_sequences=False),
    round: _round,
    pow: _pow,
    divmod: _divmod,
    bool: lambda e, x=_FALSE, /: python(truth(e, x)),
    int: _int,
    float: _float,
    complex: _complex,
    type: lambda e, value, /: Static(_class_of(e, value)),
    isinstance: _isinstance,
    print: printing.print_line,
}
