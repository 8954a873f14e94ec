"""Which threads, and which rounds of a loop, can touch the same element of an array.

Every number is a polynomial in `symbols`: positions, the rounds of loops, quotients and remainders,
and whatever else the kernel computes. To show that no two threads share an element, suppose that
two do. Their indices are then equal. If that makes their positions equal, they are one thread.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpukern.analysis import polynomial as poly
from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import induction_steps
from gpukern.analysis.polynomial import Polynomial
from gpukern.autodiff.symbols import Facts, Frozen, Symbol, Symbols, frozen, is_constant, symbols_in
from gpukern.errors import Triple
from gpukern.ir import TRUE, WARP_SIZE, Constant, Function, If, Loop, Op, Region, Value
from gpukern.ir.ops import ALL_ACCESSES, POSITION, PURE, TILE_ACCESSES
from gpukern.types import Array, Field, Record, Scalar

_ONE = poly.number(1)
_HUGE = 1 << 20


class Threads(NamedTuple):
    """The shape of a launch. A `forall` has no block."""

    block: Triple | None
    is_long: tuple[bool, ...]
    """For each axis of the grid, or of the `forall`, whether it may be longer than one."""


class Address(NamedTuple):
    """An element of a parameter or an allocation. The choice of a field counts as an axis."""

    root: Value
    coordinates: tuple[tuple[Hashable, Frozen], ...]
    is_exact: bool = True
    """Whether different coordinates are different bytes."""


class _View(NamedTuple):
    root: Value
    fixed: dict[Hashable, Polynomial]
    axes: tuple[tuple[Hashable, Polynomial], ...]
    """For each axis of the view, the coordinate that it moves and by how much."""
    path: tuple[int, ...] = ()
    is_exact: bool = True


class Addresses:
    """The analysis of a function in which no array is chosen at run time.

    `is_stable` says whether a load gives the same whenever it runs. The `natural` parameters are
    not negative.
    """

    def __init__(
        self,
        function: Function,
        threads: Threads,
        is_stable: Callable[[Op], bool],
        natural: Container[Value] = (),
    ) -> None:
        self._symbols = Symbols()
        self._threads = threads
        self._is_stable = is_stable
        self._dependences = Dependences(function)
        self._values: dict[Value, Polynomial] = {}
        self._views: dict[Value, _View] = {}
        self._facts: dict[Op, Facts] = {}
        self.of: dict[Op, Address] = {}
        self.rounds: dict[Value, int] = {}
        """The symbol of a loop's round, by the first value that it carries."""
        self.in_block, self.blocks = self._positions()
        """The symbols that tell the threads of a block apart, and those that tell blocks apart."""
        for each in function.parameters:
            if isinstance(each.type, Array):
                self._views[each] = _whole(each)
            else:
                self._values[each] = self._symbols.symbol(
                    each, Symbol(frozenset(), each in natural)
                )
        self._walk(function.body, Facts(), 0)

    # Questions

    def are_apart(self, first: Op, second: Op) -> bool:
        """Whether two accesses differ by a constant field or index, whoever makes them."""
        one, other = self.of[first], self.of[second]
        if one.root is not other.root or not (one.is_exact and other.is_exact):
            return False
        constants = {axis: at for axis, at in one.coordinates if is_constant(at)}
        return any(is_constant(at) and constants.get(x, at) != at for x, at in other.coordinates)

    def determine(
        self, accesses: Sequence[Op], wanted: Iterable[int], given: Iterable[int]
    ) -> bool:
        """Whether accesses to one element, with equal `given` symbols, have equal `wanted` ones.

        The accesses must be to arrays of one layout, whose elements do not overlap.
        """
        facts = [self._facts[op] for op in accesses]
        natural, zero = (frozenset.intersection(*kind) for kind in zip(*facts, strict=True))
        equal = [*self._common_coordinates({self.of[op] for op in accesses}), *map(dict, zero)]
        opposites = (poly.add({}, dict(each), -1) for each in natural)
        equal += (each for each in opposites if self._symbols.is_natural(each, Facts()))
        known = self._symbols.solve(equal, set(given), [dict(each) for each in natural])
        return all(self._symbols.follows(symbol, known) for symbol in wanted)

    def is_decided_by(self, values: Iterable[Value], symbols: Container[int]) -> bool:
        """Whether numbers depend on nothing but the symbols and the launch."""
        return all(self._symbols.follows(x, symbols) for x in symbols_in(map(self._value, values)))

    def is_fixed_by(self, access: Op, symbols: Container[int]) -> bool:
        """Whether an access's element depends on nothing but the symbols and the launch."""
        address = self.of[access]
        used = symbols_in(dict(at) for _, at in address.coordinates)
        is_known = address.is_exact or self.is_decided_by(self._behind_view(access), symbols)
        return is_known and all(self._symbols.follows(each, symbols) for each in used)

    def _behind_view(self, access: Op) -> Iterator[Value]:
        array = access.operands[0]
        while (op := self._dependences.ops.get(array)) and op.operands:
            array, *numbers = op.operands
            yield from numbers

    def covers(
        self, store: Op, path: Sequence[tuple[Value, bool]], load: Op, common: Container[int]
    ) -> bool:
        """Whether some thread of the block has stored the element that a load reads.

        Every thread comes to the store if the conditions on its `path` are as given, and all share
        the `common` symbols with the load. Each index of the store may add one thread index.
        """
        stored, loaded, facts = self.of[store], self.of[load], self._facts[load]
        if stored.root is not loaded.root or not (stored.is_exact and loaded.is_exact):
            return False
        wanted = {axis: dict(at) for axis, at in loaded.coordinates}
        writer: dict[int, Polynomial] = {}
        claims: list[Polynomial] = []
        for axis, at in stored.coordinates:
            if axis not in wanted:
                return False
            rest = dict(at)
            own = next((x for x in self.in_block if rest.get((x,)) == 1 and x not in writer), None)
            if own is not None:
                del rest[own,]
                writer[own] = index = poly.difference(wanted[axis], rest)
                claims += index, poly.difference(self._symbols.known[own].limit or {}, index, 1)
            elif rest != wanted[axis]:
                return False
            if not all(self._symbols.follows(each, common) for each in symbols_in([rest])):
                return False
        for condition, holds in path:
            if (bounds := self._as_bounds(condition, holds)) is None:
                return False
            for bound in bounds:
                others = {
                    term: n for term, n in bound.items() if term not in [(x,) for x in writer]
                }
                if not all(self._symbols.follows(each, common) for each in symbols_in([others])):
                    return False
                for own, index in writer.items():
                    others = poly.add(others, index, bound.get((own,), 0))
                claims.append(others)
        return all(
            self._symbols.is_natural(each, facts) or self._symbols.is_bounded(each)
            for each in claims
        )

    def _as_bounds(self, condition: Value, holds: bool) -> list[Polynomial] | None:
        """Numbers that are all natural just if a condition is as given."""
        match self._dependences.ops.get(condition):
            case Op("not", (inner,)):
                return self._as_bounds(inner, not holds)
            case Op("and" | "or" as name, parts) if holds == (name == "and"):
                left, right = (self._as_bounds(each, holds) for each in parts)
                return None if left is None or right is None else left + right
            case Op("lt" | "le" as name, (first, second)) if first.is_integer:
                low, high = map(self._value, (first, second) if holds else (second, first))
                return [poly.difference(high, low, (name == "lt") == holds)]
        return None

    def is_below(self, value: Value, limit: Value) -> bool:
        """Whether `0 <= value < limit`, for a constant limit."""
        most = self._symbols.greatest(self._value(value))
        return isinstance(limit, Constant) and most is not None and most < limit.value

    # Polynomials

    def _value(self, value: Value) -> Polynomial:
        if isinstance(value, Constant):
            if value.is_integer:
                return poly.number(value.value)
            return self._symbols.symbol(value, Symbol(frozenset()))
        if value not in self._values:
            self._values[value] = self._symbols.symbol(value, Symbol())
        return self._values[value]

    def _positions(self) -> tuple[frozenset[int], frozenset[int]]:
        if self._threads.block is None:
            axes = range(len(self._threads.is_long))
            return frozenset(
                symbols_in(self._position("global_index", x) for x in axes)
            ), frozenset()
        threads, blocks = (
            frozenset(symbols_in(self._position(name, axis) for axis in range(3)))
            for name in ("thread_index", "block_index")
        )
        return threads, blocks

    def _position(self, name: str, axis: int) -> Polynomial:
        block, is_long = self._threads
        of = functools.partial(self._position, axis=axis)
        if block and name == "block_dim":
            return poly.number(block[axis])
        if block and name == "global_size":
            return poly.multiply(of("grid_dim"), of("block_dim"))
        if block and name == "global_index":
            return poly.add(poly.multiply(of("block_index"), of("block_dim")), of("thread_index"))
        if name in ("grid_dim", "global_size"):
            size = Symbol(frozenset(), is_natural=True, is_positive=True)
            return self._symbols.symbol((name, axis), size) if is_long[axis] else _ONE
        size_names = {"thread_index": "block_dim", "block_index": "grid_dim"}
        if (limit := of(size_names.get(name, "global_size"))) == _ONE:
            return {}
        return self._symbols.symbol((name, axis), Symbol(is_natural=True, limit=limit))

    def _lane(self, facts: Facts) -> Polynomial:
        rank: Polynomial = {}
        for axis in (2, 1, 0):
            row = poly.multiply(rank, self._position("block_dim", axis))
            rank = poly.add(row, self._position("thread_index", axis))
        return self._symbols.divide(rank, poly.number(WARP_SIZE), facts)[1]

    # The walk

    def _walk(self, region: Region, facts: Facts, depth: int) -> None:
        for statement in region.statements:
            if isinstance(statement, Op):
                self._visit(statement, facts)
            elif isinstance(statement, If):
                for arm, holds in (statement.then, True), (statement.otherwise, False):
                    self._walk(arm, self._given(facts, statement.condition, holds), depth)
            elif isinstance(statement, Loop):
                self._loop(statement, facts, depth)

    def _given(self, facts: Facts, condition: Value, holds: bool) -> Facts:
        match self._dependences.ops.get(condition):
            case Op("not", (inner,)):
                return self._given(facts, inner, not holds)
            case Op("and" | "or" as name, (left, right)) if holds == (name == "and"):
                return self._given(self._given(facts, left, holds), right, holds)
            case Op("lt" | "le") if bounds := self._as_bounds(condition, holds):
                return self._symbols.with_natural(facts, bounds[0])
            case Op("eq" | "ne" as name, (left, right)) if holds == (name == "eq"):
                if left.is_integer:
                    gap = poly.difference(self._value(left), self._value(right))
                    return facts._replace(zero=facts.zero | {frozen(gap)})
        return facts

    def _loop(self, loop: Loop, facts: Facts, depth: int) -> None:
        """Loops over one range share a symbol, unless one is inside the other."""
        key: Hashable = loop
        limit = None
        if counter := loop.counter:
            start, stop, step = map(self._value, (counter.start, counter.stop, counter.step))
            key = depth, *map(frozen, (start, stop, step))
            limit = poly.difference(stop, start) if step == _ONE else None
        turn = self._symbols.symbol(key, Symbol(is_natural=True, limit=limit))
        firsts = dict(zip(loop.carried, loop.initial, strict=True))
        firsts |= {counter.index: counter.start} if counter else {}
        self.rounds.update(dict.fromkeys(loop.carried[:1], poly.newest(turn)))
        for variable, by in induction_steps(loop, self._dependences).items():
            if _is_index(variable) and (isinstance(by, Constant) or by in self._values):
                moved = poly.multiply(turn, self._value(by))
                self._values[variable] = poly.add(self._value(firsts[variable]), moved)
        if counter and self._symbols.is_natural(step, facts):
            facts = self._symbols.with_natural(
                facts, poly.difference(stop, self._value(counter.index), 1)
            )
        self._walk(loop.test, facts, depth + 1)
        self._walk(loop.body, self._given(facts, loop.test.yields[0], True), depth + 1)

    def _visit(self, op: Op, facts: Facts) -> None:
        if op.name in ALL_ACCESSES:
            view = self._views[op.operands[0]]
            for axis, index in enumerate(op.operands[1 : 1 + len(view.axes)]):
                view = _at(view, 0, poly.add(self._value(index), self._within_tile(op, axis)))
            coordinates = tuple((axis, frozen(at)) for axis, at in view.fixed.items())
            self.of[op], self._facts[op] = Address(view.root, coordinates, view.is_exact), facts
            if op.name == "load" and view.is_exact and self._is_stable(op):
                name = view.root, *view.fixed
                self._values[op.value] = self._symbols.function_of(name, [*view.fixed.values()])
        elif op.results and isinstance(op.results[0].type, Array):
            self._views[op.value] = self._view(op)
        elif op.name == "extent" and not self._dependences.inputs.get(op.operands[0]):
            self._values[op.value] = self._symbols.function_of((op.operands[0], op.axis), [], True)
        elif any(isinstance(each.type, Array) for each in op.operands):
            return
        elif (op.name in PURE or op.name == "index") and len(op.results) == 1:
            self._values[op.value] = self._number(op, facts)

    def _within_tile(self, access: Op, axis: int) -> Polynomial:
        """A tile's access is that of any one of its elements, which lies so far from the offset."""
        if access.name not in TILE_ACCESSES:
            return {}
        length = (access.results or access.operands)[-1].tile.shape[axis]
        step = Symbol(is_natural=True, limit=poly.number(length))
        return self._symbols.symbol(("element", axis, length), step)

    def _number(self, op: Op, facts: Facts) -> Polynomial:
        operands = [self._value(each) for each in op.operands]
        if op.name == "lane":
            return self._lane(facts)
        if op.name in POSITION:
            axis = op.attribute[0] if isinstance(op.attribute, tuple) else op.axis
            return self._position(op.name, axis)
        is_unsigned = op.value.scalar.kind == "u"
        if _is_index(op.value) and all(map(_is_index, op.operands)):
            number = self._exactly(op, operands[0], operands[-1], facts)
            # Large factors are for hashes, which wrap. So does an unsigned number below zero.
            is_modest = all(abs(n) < _HUGE for term, n in (number or {}).items() if term)
            if (
                number is not None
                and is_modest
                and (not is_unsigned or self._symbols.is_natural(number, facts))
            ):
                return number
        is_natural = is_unsigned or op.name == "index"
        return self._symbols.function_of(
            (op.name, op.value.type, None if op.name == "index" else op.attribute),
            operands,
            is_natural,
        )

    def _exactly(
        self, op: Op, first: Polynomial, last: Polynomial, facts: Facts
    ) -> Polynomial | None:
        count = last.get((), 0) if is_constant(frozen(last)) else -1
        match op.name:
            case "index" if self._symbols.is_natural(first, facts):
                return first
            case "cast":
                return first
            case "add" | "sub":
                return poly.add(first, last, 1 if op.name == "add" else -1)
            case "neg":
                return poly.add({}, first, -1)
            case "mul" if poly.is_manageable(product := poly.multiply(first, last)):
                return product
            case "floordiv" | "mod":
                return self._symbols.divide(first, last, facts)[op.name == "mod"]
            case "minimum" | "maximum":
                sign, of_both = (1, all) if op.name == "minimum" else (-1, any)
                is_natural = of_both(
                    self._symbols.is_natural(each, facts) for each in (first, last)
                )
                return self._symbols.extreme(sign, first, last, is_natural)
            case "shl" if 0 <= count < 32:
                return poly.add({}, first, 1 << count)
            case "shr" if 0 <= count < 32:
                return self._symbols.divide(first, poly.number(1 << count), facts)[0]
            case "and" if count > 0 and count & (count + 1) == 0:
                return self._symbols.divide(first, poly.number(count + 1), facts)[1]
        return None

    def _view(self, op: Op) -> _View:
        if op.name == "allocate":
            return _whole(op.value)
        view = self._views[op.operands[0]]
        numbers = [self._value(each) for each in op.operands[1:]]
        match op.name, op.attribute:
            case "subarray", int(axis):
                return _at(view, axis, numbers[0])
            case "slice", int(axis):
                axes = list(view.axes)
                axes[axis] = axes[axis][0], poly.multiply(axes[axis][1], numbers[2])
                return _at(view, axis, numbers[0])._replace(axes=tuple(axes))
            case "permute", tuple(order):
                axes = [(None, {}) if old is None else view.axes[old] for old in order]
                return view._replace(axes=tuple(axes))
            case "field", Field() as field if _has_distinct_fields(op.operands[0], field):
                path = *view.path, field.offset
                fixed = {**view.fixed, view.path: poly.number(field.offset)}
                inner = [((path, axis), _ONE) for axis in range(len(field.shape))]
                fixed.update((axis, {}) for axis, _ in inner)
                return view._replace(fixed=fixed, axes=(*view.axes, *inner), path=path)
        return _whole(op.value)._replace(is_exact=False)

    # Comparing accesses

    def _common_coordinates(self, addresses: set[Address]) -> list[Polynomial]:
        """What the accesses' coordinates have in common. Constants that differ become a digit."""
        if not all(each.is_exact for each in addresses):
            return []
        tables = [dict(each.coordinates) for each in addresses]
        common = []
        for axis in set.intersection(*map(set, tables)):
            options = [dict(table[axis]) for table in tables]
            shifts = [each.pop((), 0) for each in options]
            if all(each == options[0] for each in options):
                width = max(shifts) - min(shifts) + 1
                digit = Symbol(is_natural=True, limit=poly.number(width))
                spread = self._symbols.symbol((axis, "shift", width), digit) if width > 1 else {}
                common.append(poly.add(options[0], spread))
        return common


def is_plain(loop: Loop) -> bool:
    """Whether a loop's counter alone decides how many rounds it has."""
    return loop.counter is not None and loop.test.yields == (TRUE,)


def _whole(array: Value) -> _View:
    assert isinstance(array.type, Array)
    axes = range(array.type.ndim)
    return _View(array, {axis: {} for axis in axes}, tuple((axis, _ONE) for axis in axes))


def _at(view: _View, axis: int, index: Polynomial) -> _View:
    (name, step), fixed = view.axes[axis], dict(view.fixed)
    if name is not None:
        fixed[name] = poly.add(fixed[name], poly.multiply(index, step))
    return view._replace(fixed=fixed, axes=view.axes[:axis] + view.axes[axis + 1 :])


def _has_distinct_fields(array: Value, field: Field) -> bool:
    """Whether a field is a true one, of an element that is no union."""
    assert isinstance(array.type, Array)
    if not isinstance(element := array.type.element, Record):
        return bool(field.name)
    ends = 0
    for each in sorted(element.fields, key=lambda each: each.offset):
        if each.offset < ends:
            return False
        ends = each.offset + each.element.itemsize * math.prod(each.shape)
    return field in element.fields


def _is_index(value: Value) -> bool:
    """Whether a value is an integer that is too wide to wrap from one thread to another."""
    return isinstance(value.type, Scalar) and value.type.is_integer and value.type.bits >= 32
