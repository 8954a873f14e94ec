"""Terms that reach one place along different paths.

A *template* is a term whose leaves only stand for their types. `join` finds the template that two
terms both fit, `conform` converts a term to one, and `fill` gives one its real leaves.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.terms import (
    UNSET,
    ArrayExpression,
    Compound,
    Conflict,
    Fields,
    Instance,
    IntFlags,
    List,
    Literal,
    Members,
    Memory,
    Number,
    Pair,
    Real,
    Static,
    Table,
    Term,
    TileValue,
    Tuple,
    describe,
    form,
    has_tile,
    is_flags,
    is_none,
    is_numeric,
    leaves,
    map_leaves,
)
from gpukern.frontend.terms.conversions import allocate, as_view, constant_of, convert_all
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.promotion import PYTHON_INT, Kind
from gpukern.frontend.terms.protocols import is_object, own_class
from gpukern.frontend.terms.sizes import Extent, Size, example_of, join_extents
from gpukern.frontend.terms.small_arrays import axes_of, is_small, new_temporary
from gpukern.ir.builder import blank_view
from gpukern.language.subclasses import has_own_meaning
from gpukern.types import FLOAT32, FLOAT64, INT64, Array, Record, Space

_CHOICES = "Only numbers, arrays, and tuples and dataclasses of them can be chosen at run time."


class Mismatch(Exception):
    """Two terms have no template in common. The argument is the way out."""


def join(emitter: Emitter, left: Term, right: Term) -> Term:
    if isinstance(left, Number) and isinstance(right, Number):
        if isinstance(left, Literal) and form(left) == form(right):
            return left
        kinds = emitter.promotion.kind(left), emitter.promotion.kind(right)
        kind = emitter.promotion.promote(*kinds)
        loses_bits = kind.part.is_float and not any(each.part.is_float for each in kinds)
        if loses_bits and not emitter.dialect.merges_integers_as_floats:
            raise Mismatch("No integer type holds both. Convert one with np.int64 or np.uint64.")
        return _number(kind, is_flags(left) or is_flags(right))
    if is_object(left) and is_object(right) and _needs_fields(left, right):
        return _join_instances(emitter, _as_instance(emitter, left), _as_instance(emitter, right))
    if isinstance(left, Compound) and isinstance(right, Compound):
        return _join_compounds(emitter, left, right)
    if not isinstance(left, Memory) and form(left) == form(right):
        return left
    if isinstance(left, TileValue) and isinstance(right, TileValue):
        is_widened = {left.type.element, right.type.element} == {FLOAT32, FLOAT64}
        if is_widened and left.type.shape == right.type.shape:
            raise Mismatch(
                "A tile keeps one dtype. As in NumPy, float32 is widened by a float64 such as "
                "np.sqrt(n), and by an int32 or int64: convert that with .astype(np.float32)."
            )
    if has_tile((left, right)):
        raise Mismatch(
            "A tile keeps one shape and dtype on every path and in every round. Start with those "
            "that it ends with, as in gk.tile.full(shape, value, dtype), or convert with .astype()."
        )
    if isinstance(left, ArrayExpression) or isinstance(right, ArrayExpression):
        raise Mismatch(
            "An array that is too long to be small has no memory, so a branch or a loop cannot "
            "choose it. Store it to a view on each path, as in out[i] = 2 * a[i]."
        )
    left, right = _as_memory(left), _as_memory(right)
    if isinstance(left, Memory) and isinstance(right, Memory):
        return _join_arrays(left, right)
    if {
        isinstance(each, Number) for each in (left, right) if isinstance(each, Number | Memory)
    } == {True, False}:
        raise Mismatch("Make it an array on every path: write np.zeros(3) for the number 0.")
    if is_none(left) or is_none(right):
        raise Mismatch("A value cannot be None only at times. Use a flag, or -1 or math.inf.")
    raise Mismatch(_CHOICES)


def _needs_fields(left: Term, right: Term) -> bool:
    if isinstance(left, Static) and isinstance(right, Static):
        return left.value is not right.value
    return isinstance(left, Instance | Static) and isinstance(right, Instance | Static)


def _as_instance(emitter: Emitter, term: Term) -> Instance:
    instance = emitter.captured_contents(term.value) if isinstance(term, Static) else term
    assert isinstance(instance, Instance)
    return instance


def _attributes(instance: Instance) -> dict[str, Term]:
    return dict(zip(instance.label.names, instance.items, strict=True))


def _join_instances(emitter: Emitter, left: Instance, right: Instance) -> Instance:
    """An attribute on which the two disagree is an error only if it is read."""
    first, second = left.label, right.label
    if first.owner is not second.owner:
        raise Mismatch("Make both of one class, with a field that says which kind it is.")
    names = tuple(dict.fromkeys(first.names + second.names))
    first.require_read(names)
    second.require_read(names)
    items: list[Term] = []
    for name in names:
        pair = [_attributes(each).get(name, UNSET) for each in (left, right)]
        conflicts = [each for each in pair if isinstance(each, Conflict)]
        try:
            items.append(conflicts[0] if conflicts else join(emitter, *pair))
        except Mismatch as mismatch:
            items.append(disagreement(pair[0], pair[1], mismatch, (0, 0)))
    known = [each.looked_up for each in (first, second) if each.places]
    looked_up = frozenset.intersection(*known) if known else frozenset()
    origins, places = first.origins | second.origins, first.places | second.places
    sources = first.sources + second.sources if first.sources and second.sources else ()
    return Instance(tuple(items), Members(first.owner, names, origins, places, looked_up, sources))


def _join_arrays(left: Memory, right: Memory) -> Memory:
    """Arrays of two address spaces meet as a temporary, which remembers which of them it is."""
    first, second = left.type, right.type
    if type(left) is not type(right) or first.ndim != second.ndim:
        raise Mismatch("Arrays to choose from must have one rank.")
    if first.element != second.element:
        raise Mismatch(
            "Arrays to choose from must have one dtype. Convert one with .astype(), or give a "
            "dtype where it is made; np.zeros(3) is float64 unless default_float says otherwise."
        )
    shape = tuple(map(join_extents, left.shape, right.shape))
    roots = tuple(dict.fromkeys(left.roots + right.roots))
    read_only = left.read_only or right.read_only
    if first.space is second.space is not Space.TEMPORARY:
        return type(left)(left.value, shape, roots, read_only)
    if isinstance(first.element, Record):
        raise Mismatch("Records to choose from must share an address space.")
    shape = tuple(map(_fixed, shape))
    return type(left)(ir.Value(replace(first, space=Space.TEMPORARY)), shape, roots, read_only)


def _fixed(length: Extent) -> Extent:
    """A temporary is copied where paths meet, which takes a constant shape."""
    if not isinstance(length, Size):
        return length
    value = length.fix()
    return Size(value, is_checked=True) if value is not None and length.is_checked else value


def _join_compounds(emitter: Emitter, left: Compound, right: Compound) -> Compound:
    label = left.label
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        if len(left.items) != len(right.items):
            raise Mismatch("A tuple has one length on every path. For a list, fill an array.")
        if label and right.label and label.owner is right.label.owner is not None:
            label = label._replace(hidden=tuple(sorted({*label.hidden, *right.label.hidden})))
        elif label != right.label:
            if any(has_own_meaning(own_class(each)) for each in (left, right)):
                raise Mismatch("Their classes have different operators. Make both of one class.")
            is_alike = label and right.label and label.names == right.label.names
            label = Fields(label.names) if is_alike else None
    elif isinstance(left, List) and isinstance(right, List) and len(left.items) != len(right.items):
        raise Mismatch("A list has one length on every path. To grow one, fill an array.")
    elif (type(left), label, len(left.items)) != (type(right), right.label, len(right.items)):
        raise Mismatch(_CHOICES)
    items = zip(left.items, right.items, strict=True)
    return type(left)(tuple(join(emitter, *each) for each in items), label)


def _as_memory(term: Term) -> Term:
    if not isinstance(term, Table):
        return term
    allocation, shape = term.allocation, term.contents.shape
    type = Array(allocation.element, len(shape), allocation.space)
    return term.view(ir.Value(type), shape, (allocation,))


def _number(kind: Kind, may_be_flags: bool) -> Number:
    if may_be_flags and kind == PYTHON_INT:
        return IntFlags(ir.Value(kind.part), weak=True)
    if kind.is_complex:
        return Pair(ir.Value(kind.part), ir.Value(kind.part), kind.weak)
    return Real(ir.Value(kind.part), kind.weak)


def generalise(emitter: Emitter, term: Term) -> Term:
    """The template of a term whose numbers may change at run time."""
    if isinstance(term, Number):
        return _number(emitter.promotion.kind(term), is_flags(term))
    if isinstance(term, Compound):
        return type(term)(tuple(generalise(emitter, item) for item in term.items), term.label)
    return term


def conform(emitter: Emitter, term: Term, template: Term) -> list[ir.Value]:
    """A value for each leaf of a template that the term fits."""
    match template, term:
        case Real() | Pair(), Literal() | Real() | Pair():
            return list(convert_all(emitter, term, Kind(template.type)))
        case Memory(), Memory() | Table():
            return [_conform_array(emitter, as_view(emitter, term), template)]
        case TileValue(), TileValue(value):
            return [value]
        case Instance(), _:
            given, wanted = _attributes(_as_instance(emitter, term)), _attributes(template).items()
            return [x for name, to in wanted for x in conform(emitter, given.get(name, UNSET), to)]
        case Compound(), Compound():
            items = zip(term.items, template.items, strict=True)
            return [leaf for each in items for leaf in conform(emitter, *each)]
    return []


def _conform_array(emitter: Emitter, array: Memory, template: Memory) -> ir.Value:
    if array.type == template.type:
        return array.value
    shape = tuple(map(example_of, template.shape))
    for axis, wanted in zip(axes_of(emitter, array), template.shape, strict=True):
        if isinstance(wanted, Size):
            constant_of(emitter, axis, "the shape of an array that is chosen at run time")
    return emitter.op("borrow", array.value, type=template.type, attribute=shape)


def blank(emitter: Emitter, template: Term) -> list[ir.Value]:
    """Leaves for a path on which there is no value: zeros, and arrays that are never read."""
    match template:
        case Memory():
            return [_blank_array(emitter, template)]
        case TileValue(value):
            return [emitter.op("tile_splat", ir.constant(value.scalar, 0), type=value.type)]
        case Compound(items):
            return [leaf for item in items for leaf in blank(emitter, item)]
    return [ir.constant(leaf.scalar, 0) for leaf in leaves(template)]


def _blank_array(emitter: Emitter, template: Memory) -> ir.Value:
    wanted = template.type
    if wanted.space is not Space.TEMPORARY:
        root = template.roots[0]
        array = allocate(emitter, root).value if isinstance(root, ir.Allocation) else root
        array = blank_view(emitter, array, wanted)
        for axis, length in enumerate(template.shape):
            if isinstance(length, Size) and length.is_checked:  # as a later merge may check it
                bounds = ir.ZERO, ir.Constant(INT64, length.value), ir.ZERO
                array = emitter.op("slice", array, *bounds, attribute=axis)
        return array
    assert not isinstance(wanted.element, Record)
    shape = tuple(example_of(length) or 0 for length in template.shape)
    shape = shape if is_small(shape) else (0,) * len(shape)
    return new_temporary(emitter, wanted.element, shape, itertools.repeat(Literal(0))).value


def fill(template: Term, values: Iterable[ir.Value]) -> Term:
    rest = iter(values)
    return map_leaves(template, lambda _: next(rest))


def disagreement(left: Term, right: Term, mismatch: Mismatch, lines: tuple[int, int]) -> Conflict:
    first, second = sorted(zip(lines, map(describe, (left, right)), strict=True))
    if first[1] == second[1]:
        second = second[0], "another"
    if lines[0] == lines[1]:
        return Conflict(f"may be {first[1]} or {second[1]}", str(mismatch))
    problem = f"may be {first[1]} (line {first[0]}) or {second[1]} (line {second[0]})"
    return Conflict(problem, str(mismatch))


def common_template(emitter: Emitter, terms: Iterable[Term], what: str) -> Term:
    template, *others = terms
    for other in others:
        try:
            template = join(emitter, template, other)
        except Mismatch as mismatch:
            problem = f"{what} may be {describe(template)} or {describe(other)}"
            raise CompileError(problem, hint=str(mismatch)) from None
    return template


def select(emitter: Emitter, condition: ir.Value, yes: Term, no: Term, what: str) -> Term:
    """One of two terms that have both been computed. Only the chosen one can fail to convert."""
    if not (is_numeric(yes) and is_numeric(no)):
        yes, no = emitter.heap.opened(yes), emitter.heap.opened(no)
        return emitter.heap.closed(select_opened(emitter, condition, yes, no, what))
    return select_opened(emitter, condition, yes, no, what)


def select_opened(emitter: Emitter, condition: ir.Value, yes: Term, no: Term, what: str) -> Term:
    """As `select`, for terms that hold no `Reference`."""
    template = common_template(emitter, (yes, no), what)

    def converting(term: Term) -> Callable[[], list[ir.Value]]:
        return lambda: conform(emitter, term, template)

    then, otherwise = emitter.region(converting(yes)), emitter.region(converting(no))
    if any(op.name == "check" for op in ir.walk_ops(then, otherwise)):
        return fill(template, emitter.branch(condition, converting(yes), converting(no)))
    emitter.statements += (*then.statements, *otherwise.statements)
    choices = zip(then.yields, otherwise.yields, strict=True)
    return fill(template, [emitter.op("select", condition, *each) for each in choices])
