"""Checks that IR is well formed: values in scope, and types as the op table says."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from gpukern.errors import InternalError
from gpukern.ir.builder import FIXED_TYPES
from gpukern.ir.matrices import MatrixUnit
from gpukern.ir.messages import Message, Site
from gpukern.ir.nodes import (
    Arithmetic,
    Call,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Parameter,
    Region,
    Statement,
    Value,
)
from gpukern.ir.ops import ELEMENTWISE, OPS, TILE_REDUCTIONS, TILES, accumulator
from gpukern.types import BOOL, INT32, INT64, UINT32, Array, Pointer, Scalar, Tile, Type

CLASSES: dict[str, Callable[[Type], bool]] = {
    "V": lambda type: True,
    "A": lambda type: isinstance(type, Array),
    "S": lambda type: isinstance(type, Scalar),
    "E": lambda type: isinstance(type, Scalar),
    "C": lambda type: isinstance(type, Scalar) and not type.is_half,
    "N": lambda type: isinstance(type, Scalar) and not type.is_half and type is not BOOL,
    "I": lambda type: isinstance(type, Scalar) and type.is_integer,
    "L": lambda type: type in (INT32, INT64),
    "B": lambda type: isinstance(type, Scalar) and not type.is_float,
    "F": lambda type: isinstance(type, Scalar) and type.is_float and not type.is_half,
}
_FREE = Constant, Parameter
_well_typed: set[tuple[object, ...]] = set()


def verify(function: Function) -> None:
    """Raises `InternalError` at the first fault in the function or the helpers that it calls."""
    _Verifier({function}).function(function)


class _Verifier:
    def __init__(self, seen: set[Function]) -> None:
        self.seen = seen
        self.defined: set[Value] = set()
        self.scope: dict[Value, None] = {}

    def function(self, function: Function) -> None:
        self.region(function.body, function.parameters)

    def define(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.defined:
                _fail(f"{value} is defined twice")
            if isinstance(value.type, Tile) and not _is_tile(value.type):
                _fail(f"{value} is no tile")
            self.defined.add(value)
            self.scope[value] = None

    def use(self, values: Iterable[Value]) -> None:
        for value in values:
            if not (isinstance(value, _FREE) or value in self.scope):
                _fail(f"{value} is out of scope")

    def leave(self, depth: int) -> None:
        while len(self.scope) > depth:
            self.scope.popitem()

    def region(self, region: Region, parameters: Iterable[Value] = ()) -> list[Type]:
        depth = len(self.scope)
        self.define(parameters)
        for statement in region.statements:
            try:
                self.use(statement.operands)
                self.statement(statement)
                self.define(statement.results)
            except InternalError as error:
                what = statement.name if isinstance(statement, Op) else type(statement).__name__
                error.add_note(f"in {what} from line {statement.span.line}")
                raise
        self.use(region.yields)
        self.leave(depth)
        return _types(region.yields)

    def statement(self, statement: Statement) -> None:
        results = _types(statement.results)
        match statement:
            case Op(name, attribute=attribute):
                if not isinstance(attribute, OPS[name].attribute):
                    _fail(f"cannot have {attribute!r}")
                if not _is_known_or_well_typed(statement, results):
                    _fail(f"cannot take {statement.operands} to {results}")
            case If(condition, then, otherwise):
                _require(condition.type is BOOL, "a condition must be bool")
                _require(self.region(then) == results == self.region(otherwise), "arms disagree")
            case Loop(counter, initial, carried, test, body):
                depth = len(self.scope)
                self.define(carried)
                _require(self.region(test) == [BOOL], "a test must yield one bool")
                following = self.region(body, [counter.index] if counter else [])
                self.leave(depth)
                _require(_types(initial) == _types(carried) == following == results, "types drift")
                if counter:
                    types = _types([counter.index, counter.start, counter.stop, counter.step])
                    _require(set(types) in ({INT32}, {INT64}), "a counter must be int32 or int64")
            case Call(callee, operands):
                _require(_types(operands) == _types(callee.parameters), "wrong arguments")
                _require(results == _types(callee.body.yields), "wrong results")
                if callee not in self.seen:
                    self.seen.add(callee)
                    _Verifier(self.seen).function(callee)


def _is_known_or_well_typed(op: Op, results: list[Type]) -> bool:
    """The tests verify after every pass, and nearly all ops have a form that was seen before."""
    attribute = op.attribute
    if not (attribute is None or isinstance(attribute, int | Arithmetic)):
        return _is_well_typed(op)
    form = op.name, attribute, len(results), *results, *_types(op.operands)
    if form not in _well_typed:
        if not _is_well_typed(op):
            return False
        _well_typed.add(form)
    return True


def _is_well_typed(op: Op) -> bool:
    row = OPS[op.name]
    rule, types, results = row.operands, _types(op.operands), _types(op.results)
    if op.name in TILES or op.name == "tile_scale":
        return _fits_tile_row(op, types, results)
    if isinstance(unit := op.attribute, MatrixUnit):
        words = [UINT32] * (unit.words(unit.a) + unit.words(unit.b))
        return results == [unit.total] * unit.c.size and types == words + results
    if op.name == "pack":
        bits = sum(each.scalar.bits for each in op.operands)
        return len(set(types)) == 1 and bits == UINT32.bits and results == [UINT32]
    if op.has_tile:
        shapes = {each.shape for each in (*types, *results) if isinstance(each, Tile)}
        is_lifted = any(each.is_tile for each in op.operands) and op.name in ELEMENTWISE
        if not (is_lifted and all(each.is_tile for each in op.results) and len(shapes) == 1):
            return False
        types, results = _elements(types), _elements(results)
    bound: dict[str, object] = {}
    while rule.startswith("@"):
        match types:
            case [Array(element, ndim), *rest] if rest[:ndim] == [INT64] * ndim:
                bound["E"], types = element, rest[ndim:]
            case [Pointer(), offset, *rest] if offset in (INT32, INT64) and op.attribute:
                types = rest
            case _:
                return False
        rule = rule[1:]
    if rule.endswith("*"):
        message = op.attribute.message if isinstance(op.attribute, Site) else op.attribute
        rule = rule[:-1]
        wanted: Sequence[Type] = message.types if isinstance(message, Message) else ()
        if isinstance(op.attribute, Site) and op.attribute.is_placed:
            wanted = *wanted, INT64, INT64
        if isinstance(op.attribute, Function):
            wanted = _types(op.attribute.parameters)
        if types[len(rule) :] != list(wanted):
            return False
        types = types[: len(rule)]
    letters, types = rule + row.results, types + results
    if letters.endswith("+"):
        letters = letters[:-1].ljust(len(types), letters[-2])
    if len(letters) != len(types):
        return False
    if op.name == "bitcast" and op.operands[0].scalar.bits != op.value.scalar.bits:
        return False
    return all(
        type is FIXED_TYPES[letter]
        if letter in FIXED_TYPES
        else letter == "?" or (CLASSES[letter](type) and bound.setdefault(letter, type) == type)
        for letter, type in zip(letters, types, strict=True)
    )


def _is_tile(tile: Tile) -> bool:
    return tile.ndim in (1, 2) and all(n > 0 and n.bit_count() == 1 for n in tile.shape)


def _fits_tile_row(op: Op, operands: list[Type], results: list[Type]) -> bool:
    match op.name, operands, results:
        case "tile_splat", [Scalar() as number], [Tile(element)]:
            return number is element
        case "tile_arange", [], [Tile(element, [_])]:
            return element is INT32
        case "tile_broadcast", [Tile() as old], [Tile() as new] if old.ndim == new.ndim:
            pairs = zip(old.shape, new.shape, strict=True)
            return old.element is new.element and all(a in (1, b) for a, b in pairs)
        case "tile_reshape", [Tile() as old], [Tile() as new]:
            short, long = sorted((old.shape, new.shape), key=len)
            return old.element is new.element and long in ((1, *short), (*short, 1))
        case "tile_transpose", [Tile(element, [rows, columns])], [new]:
            return new == Tile(element, (columns, rows))
        case "tile_matmul", [Tile(factor, [rows, depth]), right, Tile(total, [m, n]) as c], [new]:
            are_aligned = rows == m and right == Tile(factor, (depth, n))
            return are_aligned and total is accumulator(factor) and new == c
        case "tile_scale", [Tile(first, [rows, depth]), Tile(second, [inner, columns])], [new]:
            wider = max(first, second, key=lambda each: each.bits)
            return depth == inner and new == Tile(wider, (rows, columns))
        case "tile_from_threads", [Scalar() as number], [Tile(element, [_])]:
            return number is element
        case "tile_to_threads", [Tile(element, [_])], [number]:
            return number is element
        case name, [Tile(element, shape)], [new] if name in TILE_REDUCTIONS:
            rest = shape[: op.axis] + shape[op.axis + 1 :]
            is_valid = CLASSES["N"](element) and 0 <= op.axis < len(shape)
            return is_valid and new == (Tile(element, rest) if rest else element)
        case "tile_load", [array, *offsets, fill], [Tile() as tile]:
            return fill is tile.element and _is_window(array, offsets, tile)
        case "tile_store" | "tile_atomic_add", [array, *offsets, Tile() as tile], []:
            return _is_window(array, offsets, tile)
    return False


def _is_window(array: Type, offsets: list[Type], tile: Tile) -> bool:
    is_alike = isinstance(array, Array) and (array.element, array.ndim) == (tile.element, tile.ndim)
    return is_alike and offsets == [INT64] * tile.ndim


def _elements(types: list[Type]) -> list[Type]:
    return [each.element if isinstance(each, Tile) else each for each in types]


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _require(condition: bool, fault: str) -> None:
    if not condition:
        _fail(fault)


def _fail(fault: str) -> NoReturn:
    raise InternalError(f"malformed kernel IR: {fault}")
