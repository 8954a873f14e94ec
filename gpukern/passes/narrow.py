"""Computes int64 values in 32 bits where they fit, or where only their low bits are ever used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gpukern.analysis.ranges import Fit, fit_in
from gpukern.ir import Arithmetic, Constant, Counter, Function, If, Loop, Op, Region, Value, walk
from gpukern.ir.ops import POSITION
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import INT32, INT64, Scalar

# The low bits of these results depend only on the low bits of the operands.
_MODULAR = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "not", "select"})
# These give the same in 32 bits if their operands and results all fit.
_BY_VALUE = frozenset({"floordiv", "mod", "udiv", "urem", "minimum", "maximum", "abs", "shr"})
_BY_VALUE |= {"eq", "ne", "lt", "le", "cast"}


def narrow(function: Function, fitting: Mapping[Value, Fit]) -> Function:
    return _Narrower(function, fitting).run(function)


def _is_modular(op: Op) -> bool:
    if len(op.results) != 1 or not isinstance(type := op.value.type, Scalar) or not type.is_integer:
        return False
    if op.name == "shl":
        return isinstance(count := op.operands[1], Constant) and 0 <= count.value < 32
    if op.name == "cast":
        return not op.operands[0].scalar.is_float and (type is INT64 or type.bits <= 32)
    return op.name in _MODULAR


class _Narrower(Rewriter):
    """Each old int64 maps to an int32 or an int64, and is converted where a use wants the other."""

    def __init__(self, function: Function, fitting: Mapping[Value, Fit]) -> None:
        super().__init__()
        self.fitting = fitting
        self.needed_whole = self.find_needed_whole(function)

    def fits(self, value: Value) -> bool:
        return value.type is INT64 and bool(fit_in(self.fitting, value))

    def find_needed_whole(self, function: Function) -> set[Value]:
        sources: dict[Value, Sequence[Value]] = {}
        pending = list(function.body.yields)
        for statement in walk(function.body):
            match statement:
                case Op() if _is_modular(statement):
                    sources[statement.value] = statement.operands
                case Op(operands=operands):
                    pending += operands
                case If(_, then, otherwise, results):
                    arms = zip(then.yields, otherwise.yields, strict=True)
                    sources.update(zip(results, arms, strict=True))
                case Loop(counter, initial, carried, _, body, results):
                    if counter and not self.fits(counter.index):
                        pending += counter.start, counter.stop, counter.step
                    rounds = zip(initial, body.yields, strict=True)
                    sources.update(zip(carried, rounds, strict=True))
                    sources.update(
                        (result, [each]) for result, each in zip(results, carried, strict=True)
                    )
        needed = set()
        while pending:
            value = pending.pop()
            if value.type is INT64 and value not in needed and not self.fits(value):
                needed.add(value)
                pending += sources.get(value, ())
        return needed

    def is_short(self, value: Value) -> bool:
        return value.type is INT64 and value not in self.needed_whole

    def short(self, old: Value) -> Value:
        return self.cast(self.get(old), INT32) if old.type is INT64 else self.get(old)

    def whole(self, old: Value) -> Value:
        new = self.get(old)
        if new.type is old.type or old.type is not INT64:
            return new
        has_room = self.fitting.get(old) is Fit.WITH_ROOM
        return self.op("widen", new) if has_room else self.cast(new, INT64)

    def shaped_like(self, models: Iterable[Value], olds: Iterable[Value]) -> list[Value]:
        pairs = zip(models, olds, strict=True)
        return [
            self.short(old) if self.is_short(model) else self.whole(old) for model, old in pairs
        ]

    def visit_function(self, function: Function) -> Sequence[Value]:
        self.splice(function.body)
        return [self.whole(value) for value in function.body.yields]

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        result = op.value if len(op.results) == 1 else None
        if result is None or (
            result.type is not INT64 and all(x.type is not INT64 for x in op.operands)
        ):
            return self.copy(op, list(map(self.whole, op.operands)))
        if op.name in POSITION and self.fits(result):
            return self.op(op.name, *map(self.short, op.operands), type=INT32, attribute=op.axis)
        if op.name == "index" and all(x.type is not INT64 or self.fits(x) for x in op.operands):
            return self.op(op.name, *map(self.short, op.operands), attribute=op.attribute)
        if op.name == "index" and fit_in(self.fitting, op.operands[1]) is Fit.WITH_ROOM:
            written, extent = self.whole(op.operands[0]), self.short(op.operands[1])
            return self.op(op.name, written, extent, attribute=op.attribute)
        fit = all(map(self.fits, op.operands))
        if _is_modular(op) and (result.type is not INT64 or self.is_short(result)):
            type = INT32 if result.type is INT64 else result.type
            if op.name == "cast":
                return self.op("cast", operands[0], type=type)
            exact = fit and self.fits(result) and op.name in ("add", "sub", "mul")
            attribute = Arithmetic.NO_WRAP if exact else None
            return self.op(op.name, *map(self.short, op.operands), type=type, attribute=attribute)
        if op.name in _BY_VALUE and fit and (result.type is not INT64 or self.fits(result)):
            if op.name == "cast" and not result.scalar.is_float:
                return self.copy(op, [self.whole(op.operands[0])])
            type = INT32 if result.type is INT64 else result.type
            return self.op(op.name, *map(self.short, op.operands), type=type)
        return self.copy(op, list(map(self.whole, op.operands)))

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        self.splice(region)
        return self.shaped_like(receivers, region.yields)

    def entering(self, loop: Loop) -> Sequence[Value]:
        return self.shaped_like(loop.carried, loop.initial)

    def copy_counter(self, loop: Loop) -> Counter | None:
        if (old := loop.counter) is None:
            return None
        convert = self.short if self.fits(old.index) else self.whole
        start, stop, step = map(convert, (old.start, old.stop, old.step))
        index = self.values[old.index] = Value(start.type, old.index.name)
        return Counter(index, start, stop, step, old.direction)
