"""Which temporaries can be copied where paths meet, without any code seeing the difference.

A *merge* is an array that an `if` or a loop chooses: `v = v + 1` in a loop makes one. Copying its
elements lets them live in registers, but in Python the merge *is* one of its inputs. So:

- If it may be a view of other memory, it keeps a reference to that too. Stores go to both, and
  loads go to the reference once anything may have written there, or if it was not safe to read.
- If a temporary could be changed under one name and then read under another, it is *pinned*: it
  stays in memory, and merges only refer to it. If a loop makes it, and may keep it for a later
  round, it gets several *slots*, so that each round finds one that is free.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field

from gpukern.ir import Constant, Effect, Function, If, Loop, Op, Region, Value, walk, walk_ops
from gpukern.ir.ops import EFFECTS
from gpukern.structs import dataclass
from gpukern.types import Array, Field, Space

Shape = tuple[int | None, ...]

_ORIGINS = ("allocate", "borrow")
_SEE_LAYOUT = ("stride", "strided", "reinterpret", "may_share", "distance")


def is_temporary(value: Value) -> bool:
    return isinstance(value.type, Array) and value.type.space is Space.TEMPORARY


def space_of(value: Value) -> Space:
    assert isinstance(value.type, Array)
    return value.type.space


@dataclass
class _State:
    """What may hold at a point, of the arrays that have elements of their own."""

    aliases: set[tuple[Value, Value]] = field(default_factory=set)
    """Pairs, both ways round, that are one array in Python and two copies here."""
    missed: set[tuple[Value, Value]] = field(default_factory=set)
    """Each array with an alias that has been written since they were copied."""
    outdated: set[Value] = field(default_factory=set)
    """Merges whose references may have been written."""

    def __or__(self, other: _State) -> _State:
        return _State(
            self.aliases | other.aliases, self.missed | other.missed, self.outdated | other.outdated
        )


class Aliases:
    """The analysis of a function without calls, in which no `select` chooses a temporary."""

    def __init__(self, function: Function, reads_ahead: bool) -> None:
        self.ops: dict[Value, Op] = {}
        """The op that defines each temporary, or view of one, that is not a merge."""
        self.inputs: dict[Value, tuple[Value, Value]] = {}
        """Those of each merge that really chooses. A loop's result counts as its carried value."""
        self.pinned: set[Value] = set()
        self.indirect: set[Op] = set()
        """The loads that must go to a merge's references."""
        self._function = function
        self._same: dict[Value, Value] = {}
        self._find_merges()
        self.origins = self._find_origins()
        """For each merge, the results of the `allocate` and `borrow` ops that may reach it."""
        self.shapes = self._find_shapes() if self.inputs else {}
        self._heads: dict[Loop, _State] = {}
        self._referring: dict[Space, set[Value]] = {}
        self._clash: tuple[Value, Value] | None = None
        self._doubtful = self._find_doubtful(reads_ahead) if self.inputs else set()
        if self.inputs:
            self._pin_until_sound()
        self.keepers = self._find_keepers()
        """For a pinned array, the carried values that may hold the one of an earlier round."""

    def resolve(self, value: Value) -> Value:
        """The first name of an array that paths only hand on."""
        while value in self._same:
            value = self._same[value]
        return value

    def base(self, value: Value) -> Value:
        """The origin or the merge of which an array is a view."""
        while (op := self.ops.get(value := self.resolve(value))) and op.name not in _ORIGINS:
            value = op.operands[0]
        return value

    def has_copy(self, base: Value) -> bool:
        """Whether an origin or a merge has elements of its own."""
        return any(self._is_copied(each) for each in self.origins.get(base, (base,)))

    def references(self, base: Value) -> dict[Space, Value]:
        """The spaces that an origin or a merge may refer to, each with an origin that is there."""
        origins = (each for each in self.origins.get(base, (base,)) if not self._is_copied(each))
        return {
            Space.PRIVATE if each in self.pinned else space_of(self.ops[each].operands[0]): each
            for each in origins
        }

    def can_copy(self, base: Value) -> bool:
        """Whether the elements of an origin or a merge can be read before the kernel asks."""
        return self.has_copy(base) or self._doubtful.isdisjoint(self.origins.get(base, (base,)))

    def _is_copied(self, origin: Value) -> bool:
        return self.ops[origin].name == "allocate" and origin not in self.pinned

    def _find_merges(self) -> None:
        rows: Iterable[tuple[Value, Value, Value]]
        for statement in walk(self._function.body):
            if isinstance(statement, Op):
                self.ops.update((x, statement) for x in statement.results if is_temporary(x))
                continue
            if isinstance(statement, If):
                arms = statement.then.yields, statement.otherwise.yields
                rows = zip(statement.results, *arms, strict=True)
            else:
                assert isinstance(statement, Loop)
                rows = zip(statement.carried, statement.initial, statement.body.yields, strict=True)
                ends = zip(statement.results, statement.carried, strict=True)
                self._same.update(pair for pair in ends if is_temporary(pair[0]))
            self.inputs.update((merge, (a, b)) for merge, a, b in rows if is_temporary(merge))
        count = -1
        while count != (count := len(self.inputs)):
            for merge, inputs in list(self.inputs.items()):
                if len(others := set(map(self.resolve, inputs)) - {merge}) == 1:
                    self._same[merge] = others.pop()
                    del self.inputs[merge]

    def _find_doubtful(self, reads_ahead: bool) -> set[Value]:
        """What is borrowed from a variable that may have no value, and so may point anywhere."""
        if not reads_ahead:
            return {value for value, op in self.ops.items() if op.name == "borrow"}
        sure, doubtful = set(self._function.parameters), set()
        for op in walk_ops(self._function.body):
            if all(each in sure for each in op.operands if isinstance(each.type, Array)):
                sure.update(op.results)
            elif op.name == "borrow":
                doubtful.add(op.value)
        return doubtful

    def _find_origins(self) -> dict[Value, list[Value]]:
        order = {value: position for position, value in enumerate(self.ops)}
        return {
            merge: sorted(self._sources(merge, self.base), key=order.__getitem__)
            for merge in self.inputs
        }

    def _sources(self, merge: Value, follow: Callable[[Value], Value]) -> set[Value]:
        """What reaches a merge through any others, when each input stands for `follow(input)`."""
        seen, pending = {merge}, [merge]
        while pending:
            found = set(map(follow, self.inputs.get(pending.pop(), ()))) - seen
            seen |= found
            pending += found
        return seen - self.inputs.keys()

    def _find_shapes(self) -> dict[Value, Shape]:
        shapes: dict[Value, Shape] = {}

        def shape_of(value: Value) -> Shape | None:
            if (op := self.ops.get(value := self.resolve(value))) is None:
                return shapes.get(value)
            if op.name in _ORIGINS:
                return op.attribute_as(tuple) if op.name == "borrow" else op.allocation.shape
            given = shape_of(op.operands[0])
            return None if given is None else _shape_of_view(op, list(given))

        while True:
            before = dict(shapes)
            for merge, inputs in self.inputs.items():
                if known := [shape for shape in map(shape_of, inputs) if shape is not None]:
                    pairs = zip(known[0], known[-1], strict=True)
                    shapes[merge] = tuple(a if a == b else None for a, b in pairs)
            if shapes == before:
                return shapes

    def _pin_until_sound(self) -> None:
        for merge, shape in self.shapes.items():
            if None in shape:
                self._pin(self.origins[merge])
        layouts = (op for op in walk_ops(self._function.body) if op.name in _SEE_LAYOUT)
        seen = {self.base(x) for op in layouts for x in op.operands if is_temporary(x)}
        while True:
            count = len(self.pinned)
            for merge in seen & self.inputs.keys():
                if not self._has_layout_of_copy(merge):
                    self._pin(self.origins[merge])
            if len(self.pinned) == count and not self._pin_for_clash():
                break

    def _has_layout_of_copy(self, merge: Value) -> bool:
        """Whether a merge is always the whole of a new array, and not a view with other strides."""
        return all(map(self._is_copied, self._sources(merge, self.resolve)))

    def _pin(self, origins: Iterable[Value]) -> None:
        self.pinned.update(filter(self._is_copied, origins))

    def _pin_for_clash(self) -> bool:
        """Follows the paths, and pins one array if some load would miss a store."""
        self._clash, self._heads, self.indirect = None, {}, set()
        self._referring = {space: set() for space in Space}
        for merge in self.inputs:
            for space in self.references(merge):
                self._referring[space].add(merge)
        self._run(self._function.body, _State())
        if (clash := self._found_clash()) is None:
            return False
        first, second = (self.origins.get(each, [each]) for each in clash)
        shared = [each for each in first if each in second and self._is_copied(each)]
        self._pin(shared[:1])
        return True

    def _found_clash(self) -> tuple[Value, Value] | None:
        return self._clash

    def _find_keepers(self) -> dict[Value, list[Value]]:
        keepers: dict[Value, list[Value]] = {}
        for loop in walk(self._function.body):
            if self.pinned and isinstance(loop, Loop):
                made = {
                    x for op in walk_ops(loop.test, loop.body) for x in op.results
                } & self.pinned
                for merge in loop.carried:
                    for origin in filter(made.__contains__, self.origins.get(merge, ())):
                        keepers.setdefault(origin, []).append(merge)
        return keepers

    # The flow of aliases along paths

    def _run(self, region: Region, state: _State) -> _State:
        """The state after a region. The one that is given may be changed."""
        for statement in region.statements:
            if isinstance(statement, Op):
                self._step(statement, state)
            elif isinstance(statement, If):
                first, second = (
                    self._copy(statement.results, arm.yields, self._run(arm, state | _State()))
                    for arm in (statement.then, statement.otherwise)
                )
                state = first | second
            else:
                assert isinstance(statement, Loop)
                state = self._run_loop(statement, state)
        return state

    def _run_loop(self, loop: Loop, state: _State) -> _State:
        head = self._copy(loop.carried, loop.initial, state) | self._heads.get(loop, _State())
        while True:
            tested = self._run(loop.test, head | _State())
            end = self._copy(
                loop.carried, loop.body.yields, self._run(loop.body, tested | _State())
            )
            if head == (head := head | end):
                self._heads[loop] = head
                return tested

    def _step(self, op: Op, state: _State) -> None:
        if op.name == "allocate":
            if state.aliases or state.missed:
                state.aliases = {pair for pair in state.aliases if op.value not in pair}
                state.missed = {pair for pair in state.missed if pair[0] is not op.value}
        elif op.name == "load":
            if (state.missed or state.outdated) and is_temporary(op.operands[0]):
                base = self.base(op.operands[0])
                if base in state.outdated:
                    self.indirect.add(op)
                for reader, writer in state.missed:
                    if reader is base:
                        self._clash = self._clash or (reader, writer)
        elif op.name == "store" and is_temporary(op.operands[0]):
            base = self.base(op.operands[0])
            state.missed.update(pair for pair in state.aliases if pair[1] is base)
            for space in self.references(base):
                state.outdated |= self._referring[space]
        elif op.name == "store":
            state.outdated |= self._referring[space_of(op.operands[0])]
        elif EFFECTS[op.name] in (Effect.WRITE, Effect.BLOCK, Effect.WARP):
            state.outdated |= self._referring[Space.GLOBAL] | self._referring[Space.SHARED]

    def _copy(self, merges: Sequence[Value], inputs: Sequence[Value], state: _State) -> _State:
        """The state once each merge has taken its input, all at the same time."""
        pairs = zip(merges, inputs, strict=True)
        sources = {merge: self.base(given) for merge, given in pairs if merge in self.inputs}
        if not sources:
            return state

        def heirs(old: Value) -> Iterator[Value]:
            """The arrays that now hold what `old` held."""
            if old not in sources:
                yield old
            yield from (merge for merge, source in sources.items() if source is old)

        copied = {(each, each) for each in sources.values() if self.has_copy(each)}
        unread = {merge for merge, source in sources.items() if not self.can_copy(source)}
        return _State(
            {
                (a, b)
                for left, right in state.aliases | copied
                for a in heirs(left)
                for b in heirs(right)
                if a is not b
            },
            {(heir, writer) for reader, writer in state.missed for heir in heirs(reader)},
            {heir for old in state.outdated if self.has_copy(old) for heir in heirs(old)} | unread,
        )


def _shape_of_view(op: Op, shape: list[int | None]) -> Shape:
    def constant(value: Value) -> int | None:
        return value.value if isinstance(value, Constant) else None

    match op.name:
        case "subarray":
            del shape[op.axis]
        case "slice":
            shape[op.axis] = constant(op.operands[2])
        case "permute":
            shape = [1 if axis is None else shape[axis] for axis in op.attribute_as(tuple)]
        case "field":
            shape += op.attribute_as(Field).shape
        case "strided":
            shape.append(constant(op.operands[1]))
        case "reinterpret":
            old, new = op.operands[0].type, op.value.type
            assert isinstance(old, Array)
            assert isinstance(new, Array)
            if shape and (length := shape[-1]) is not None:
                shape[-1] = length * old.element.itemsize // new.element.itemsize
    return tuple(shape)
