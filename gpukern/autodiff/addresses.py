"""Which threads, and which rounds of a loop, can touch the same element of an array.

Every number is a polynomial in *symbols*: positions, the rounds of loops, quotients and remainders,
and whatever else the kernel computes. To show that no two threads share an element, suppose that
two do. Their indices are then equal, and so are the digits of an index such as `i * n + j` with
`0 <= j < n`. If that makes all their positions equal, they are one thread.
"""

from __future__ import annotations

import functools
import math
from collections import Counter as Multiset
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpukern.analysis import polynomial as poly
from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import induction_steps
from gpukern.analysis.polynomial import Monomial, Polynomial
from gpukern.errors import Triple
from gpukern.ir import TRUE, WARP_SIZE, Constant, Function, If, Loop, Op, Region, Value
from gpukern.ir.ops import ACCESSES, POSITION, PURE
from gpukern.structs import dataclass
from gpukern.types import Array, Field, Record, Scalar

_Frozen = tuple[tuple[Monomial, int], ...]
_ONE = poly.number(1)
_HUGE = 1 << 20


class Threads(NamedTuple):
    """The shape of a launch. A `forall` has no block."""

    block: Triple | None
    is_long: tuple[bool, ...]
    """For each axis of the grid, or of the `forall`, whether it may be longer than one."""


@dataclass(frozen=True)
class _Symbol:
    inputs: frozenset[int] | None = None
    """The symbols that decide it, if any do."""
    is_natural: bool = False
    is_positive: bool = False
    limit: Polynomial | None = None
    """A number that it is less than."""


class _Facts(NamedTuple):
    """The polynomials that the enclosing branches show not to be negative, or to be zero."""

    natural: frozenset[_Frozen] = frozenset()
    zero: frozenset[_Frozen] = frozenset()


class Address(NamedTuple):
    """An element of a parameter or an allocation. The choice of a field counts as an axis."""

    root: Value
    coordinates: tuple[tuple[Hashable, _Frozen], ...]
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
        self._threads = threads
        self._is_stable = is_stable
        self._dependences = Dependences(function)
        self._numbers: dict[Hashable, int] = {}
        self._symbols: list[_Symbol] = []
        self._divisions: dict[tuple[int, int], Polynomial] = {}
        self._values: dict[Value, Polynomial] = {}
        self._views: dict[Value, _View] = {}
        self._facts: dict[Op, _Facts] = {}
        self.of: dict[Op, Address] = {}
        self.rounds: dict[Value, int] = {}
        """The symbol of a loop's round, by its index and by each value that it carries."""
        self.in_block, self.blocks = self._positions()
        """The symbols that tell the threads of a block apart, and those that tell blocks apart."""
        for each in function.parameters:
            if isinstance(each.type, Array):
                self._views[each] = _whole(each)
            else:
                self._values[each] = self._symbol(each, _Symbol(frozenset(), each in natural))
        self._walk(function.body, _Facts(), 0)

    # Questions

    def are_apart(self, first: Op, second: Op) -> bool:
        """Whether two accesses differ by a constant field or index, whoever makes them."""
        one, other = self.of[first], self.of[second]
        if one.root is not other.root or not (one.is_exact and other.is_exact):
            return False
        constants = {axis: at for axis, at in one.coordinates if _is_constant(at)}
        return any(_is_constant(at) and constants.get(x, at) != at for x, at in other.coordinates)

    def determine(
        self, accesses: Sequence[Op], wanted: Iterable[int], given: Iterable[int]
    ) -> bool:
        """Whether accesses to one element, with equal `given` symbols, have equal `wanted` ones.

        The accesses must be to arrays of one layout, whose elements do not overlap.
        """
        facts = [self._facts[op] for op in accesses]
        natural, zero = (frozenset.intersection(*kind) for kind in zip(*facts, strict=True))
        equal = [*self._common_coordinates({self.of[op] for op in accesses}), *map(dict, zero)]
        known = self._solve(equal, set(given), [dict(each) for each in natural])
        return all(self._follows(symbol, known) for symbol in wanted)

    def is_decided_by(self, values: Iterable[Value], symbols: Container[int]) -> bool:
        """Whether numbers depend on nothing but the symbols and the launch."""
        return all(self._follows(x, symbols) for x in _symbols_in(map(self._value, values)))

    def is_fixed_by(self, access: Op, symbols: Container[int]) -> bool:
        """Whether an access's element depends on nothing but the symbols and the launch."""
        address = self.of[access]
        used = _symbols_in(dict(at) for _, at in address.coordinates)
        is_known = address.is_exact or self.is_decided_by(self._behind_view(access), symbols)
        return is_known and all(self._follows(each, symbols) for each in used)

    def _behind_view(self, access: Op) -> Iterator[Value]:
        array = access.operands[0]
        while (op := self._dependences.ops.get(array)) and op.operands:
            array, *numbers = op.operands
            yield from numbers

    def is_below(self, value: Value, limit: Value) -> bool:
        """Whether `0 <= value < limit`, for a constant limit."""
        most = self._greatest(self._value(value))
        return isinstance(limit, Constant) and most is not None and most < limit.value

    # Polynomials

    def _symbol(self, key: Hashable, symbol: _Symbol) -> Polynomial:
        if key not in self._numbers:
            self._numbers[key] = len(self._symbols)
            self._symbols.append(symbol)
        return poly.unknown(self._numbers[key])

    def _function_of(
        self,
        name: Hashable,
        operands: Sequence[Polynomial],
        is_natural: bool = False,
        limit: Polynomial | None = None,
    ) -> Polynomial:
        symbol = _Symbol(frozenset(_symbols_in(operands)), is_natural, limit=limit)
        return self._symbol((name, *map(_frozen, operands), is_natural), symbol)

    def _value(self, value: Value) -> Polynomial:
        if isinstance(value, Constant):
            if value.is_integer:
                return poly.number(value.value)
            return self._symbol(value, _Symbol(frozenset()))
        if value not in self._values:
            self._values[value] = self._symbol(value, _Symbol())
        return self._values[value]

    def _positions(self) -> tuple[frozenset[int], frozenset[int]]:
        if self._threads.block is None:
            axes = range(len(self._threads.is_long))
            return frozenset(
                _symbols_in(self._position("global_index", x) for x in axes)
            ), frozenset()
        threads, blocks = (
            frozenset(_symbols_in(self._position(name, axis) for axis in range(3)))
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
            size = _Symbol(frozenset(), is_natural=True, is_positive=True)
            return self._symbol((name, axis), size) if is_long[axis] else _ONE
        size_names = {"thread_index": "block_dim", "block_index": "grid_dim"}
        if (limit := of(size_names.get(name, "global_size"))) == _ONE:
            return {}
        return self._symbol((name, axis), _Symbol(is_natural=True, limit=limit))

    def _lane(self, facts: _Facts) -> Polynomial:
        rank: Polynomial = {}
        for axis in (2, 1, 0):
            row = poly.multiply(rank, self._position("block_dim", axis))
            rank = poly.add(row, self._position("thread_index", axis))
        return self._divide(rank, poly.number(WARP_SIZE), facts)[1]

    def _divide(
        self, dividend: Polynomial, divisor: Polynomial, facts: _Facts
    ) -> tuple[Polynomial, Polynomial]:
        whole: Polynomial = {}
        limit = None
        if set(divisor) == {()} and (size := divisor[()]) > 0:
            whole = {term: n // size for term, n in dividend.items() if n % size == 0}
            dividend = poly.add(dividend, whole, -size)
            if (most := self._greatest(dividend)) is not None:
                if most < size:
                    return whole, dividend
                limit = poly.number(most // size + 1)
        is_upward = self._is_natural(divisor, facts)
        is_natural = is_upward and self._is_natural(dividend, facts)
        operands = dividend, divisor
        quotient = self._function_of("quotient", operands, is_natural, limit)
        remainder = self._function_of("remainder", operands, is_upward, divisor)
        if all(self._follows(symbol, ()) for symbol in _symbols_in([divisor])):
            self._divisions[poly.newest(quotient), poly.newest(remainder)] = dividend
        return poly.add(whole, quotient), remainder

    def _greatest(self, number: Polynomial) -> int | None:
        """A constant bound, for a number that is plainly not negative."""
        total = 0
        for term, factor in number.items():
            symbols = [self._symbols[each] for each in term]
            limits = [x.limit[()] for x in symbols if x.is_natural and x.limit and () in x.limit]
            if (
                factor < 0
                or len(limits) < len(term)
                or any(len(x.limit or ()) > 1 for x in symbols)
            ):
                return None
            total += factor * math.prod(limit - 1 for limit in limits)
        return total

    def _is_natural(self, number: Polynomial, facts: _Facts) -> bool:
        def is_plainly(number: Polynomial, also: Container[int] = ()) -> bool:
            symbols = _symbols_in([number])
            has_signs = any(not self._symbols[x].is_natural and x not in also for x in symbols)
            return not has_signs and all(factor > 0 for factor in number.values())

        if is_plainly(number):
            return True
        known = [dict(each) for each in facts.natural]
        also = {
            term[0]
            for fact in known
            for term in fact
            if len(term) == 1 and is_plainly(poly.difference({term: 1}, fact))
        }
        return any(is_plainly(poly.difference(number, fact), also) for fact in [{}, *known])

    # The walk

    def _walk(self, region: Region, facts: _Facts, depth: int) -> None:
        for statement in region.statements:
            if isinstance(statement, Op):
                self._visit(statement, facts)
            elif isinstance(statement, If):
                for arm, holds in (statement.then, True), (statement.otherwise, False):
                    self._walk(arm, self._given(facts, statement.condition, holds), depth)
            elif isinstance(statement, Loop):
                self._loop(statement, facts, depth)

    def _given(self, facts: _Facts, condition: Value, holds: bool) -> _Facts:
        match self._dependences.ops.get(condition):
            case Op("not", (inner,)):
                return self._given(facts, inner, not holds)
            case Op("and" | "or" as name, (left, right)) if holds == (name == "and"):
                return self._given(self._given(facts, left, holds), right, holds)
            case Op("lt" | "le" as name, (left, right)) if left.is_integer:
                low, high = map(self._value, (left, right) if holds else (right, left))
                return _with_natural(facts, poly.difference(high, low, (name == "lt") == holds))
            case Op("eq" | "ne" as name, (left, right)) if holds == (name == "eq"):
                if left.is_integer:
                    gap = poly.difference(self._value(left), self._value(right))
                    return facts._replace(zero=facts.zero | {_frozen(gap)})
        return facts

    def _loop(self, loop: Loop, facts: _Facts, depth: int) -> None:
        """Loops over one range share a symbol, unless one is inside the other."""
        key: Hashable = loop
        limit = None
        if counter := loop.counter:
            start, stop, step = map(self._value, (counter.start, counter.stop, counter.step))
            key = depth, *map(_frozen, (start, stop, step))
            limit = poly.difference(stop, start) if step == _ONE else None
        turn = self._symbol(key, _Symbol(is_natural=True, limit=limit))
        firsts = dict(zip(loop.carried, loop.initial, strict=True))
        firsts |= {counter.index: counter.start} if counter else {}
        self.rounds.update(dict.fromkeys(firsts, poly.newest(turn)))
        for variable, by in induction_steps(loop, self._dependences).items():
            if _is_index(variable) and (isinstance(by, Constant) or by in self._values):
                moved = poly.multiply(turn, self._value(by))
                self._values[variable] = poly.add(self._value(firsts[variable]), moved)
        if counter and self._is_natural(step, facts):
            facts = _with_natural(facts, poly.difference(stop, self._value(counter.index), 1))
        self._walk(loop.test, facts, depth + 1)
        self._walk(loop.body, self._given(facts, loop.test.yields[0], True), depth + 1)

    def _visit(self, op: Op, facts: _Facts) -> None:
        if op.name in ACCESSES:
            view = self._views[op.operands[0]]
            for index in op.operands[1 : 1 + len(view.axes)]:
                view = _at(view, 0, self._value(index))
            coordinates = tuple((axis, _frozen(at)) for axis, at in view.fixed.items())
            self.of[op], self._facts[op] = Address(view.root, coordinates, view.is_exact), facts
            if op.name == "load" and view.is_exact and self._is_stable(op):
                name = view.root, *view.fixed
                self._values[op.value] = self._function_of(name, [*view.fixed.values()])
        elif op.results and isinstance(op.results[0].type, Array):
            self._views[op.value] = self._view(op)
        elif op.name == "extent" and not self._dependences.inputs.get(op.operands[0]):
            self._values[op.value] = self._function_of((op.operands[0], op.axis), [], True)
        elif any(isinstance(each.type, Array) for each in op.operands):
            return
        elif (op.name in PURE or op.name == "index") and len(op.results) == 1:
            self._values[op.value] = self._number(op, facts)

    def _number(self, op: Op, facts: _Facts) -> Polynomial:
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
                and (not is_unsigned or self._is_natural(number, facts))
            ):
                return number
        is_natural = is_unsigned or op.name == "index"
        return self._function_of(
            (op.name, op.value.type, None if op.name == "index" else op.attribute),
            operands,
            is_natural,
        )

    def _exactly(
        self, op: Op, first: Polynomial, last: Polynomial, facts: _Facts
    ) -> Polynomial | None:
        count = last.get((), 0) if _is_constant(_frozen(last)) else -1
        match op.name:
            case "index" if self._is_natural(first, facts):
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
                return self._divide(first, last, facts)[op.name == "mod"]
            case "shl" if 0 <= count < 32:
                return poly.add({}, first, 1 << count)
            case "shr" if 0 <= count < 32:
                return self._divide(first, poly.number(1 << count), facts)[0]
            case "and" if count > 0 and count & (count + 1) == 0:
                return self._divide(first, poly.number(count + 1), facts)[1]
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

    # Solving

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
                digit = _Symbol(is_natural=True, limit=poly.number(width))
                spread = self._symbol((axis, "shift", width), digit) if width > 1 else {}
                common.append(poly.add(options[0], spread))
        return common

    def _follows(self, symbol: int, known: Container[int]) -> bool:
        """Inputs have lower numbers than what they decide."""
        pending, seen = [symbol], set()
        while pending:
            if (each := pending.pop()) not in known and each not in seen:
                if (inputs := self._symbols[each].inputs) is None:
                    return False
                seen.add(each)
                pending += inputs
        return True

    def _solve(
        self, equal: list[Polynomial], known: set[int], natural: Sequence[Polynomial]
    ) -> set[int]:
        """The symbols that are equal in two accesses for which these polynomials are."""
        positive = {number for number, each in enumerate(self._symbols) if each.is_positive}
        divisions = dict(self._divisions)

        def unknown(number: Polynomial) -> Polynomial:
            return {t: n for t, n in number.items() if not all(self._follows(x, known) for x in t)}

        def splits(number: Polynomial, low: Polynomial, radix: Polynomial | None) -> bool:
            """Whether a number is `low` plus a multiple of a radix that `low` stays under."""
            if not radix or len(radix) > 1 or unknown(radix):
                return False
            [(symbols, size)] = radix.items()
            high = poly.difference(number, low)
            divides = all(Multiset(symbols) <= Multiset(term) for term in high)
            if not divides or not high.keys().isdisjoint(low):
                return False
            if high and not 0 < size <= math.gcd(*high.values()):
                return False
            positive.update(x for x in symbols if len(symbols) == 1)
            return True

        def advance(number: Polynomial) -> bool:
            for term, factor in number.items():
                [symbol, *more] = [x for x in term if not self._follows(x, known)]
                others = tuple(x for x in term if x != symbol)
                if more or not positive.issuperset(others):
                    continue
                info = self._symbols[symbol]
                radix = info.limit and poly.multiply({others: abs(factor)}, info.limit)
                if (info.is_natural and splits(number, {term: factor}, radix)) or len(number) == 1:
                    known.add(symbol)
                    return True
            for fact in natural:
                low = poly.add({}, unknown(fact), -1)
                radix = poly.add(poly.add(fact, low), _ONE)
                is_digit = low and low != number and self._is_natural(low, _Facts())
                if is_digit and low not in equal and splits(number, low, radix):
                    equal.extend((low, poly.difference(number, low)))
                    return True
            return False

        while any(advance(unknown(number)) for number in list(equal)):
            equal += map(divisions.pop, [pair for pair in divisions if known.issuperset(pair)])
        return known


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


def _frozen(number: Polynomial) -> _Frozen:
    return tuple(sorted(number.items()))


def _is_constant(number: _Frozen) -> bool:
    return not any(term for term, _ in number)


def _symbols_in(numbers: Iterable[Polynomial]) -> set[int]:
    return {symbol for number in numbers for term in number for symbol in term}


def _with_natural(facts: _Facts, number: Polynomial) -> _Facts:
    return facts._replace(natural=facts.natural | {_frozen(number)})
