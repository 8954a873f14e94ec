"""How the reverse kernel reads and changes shadow memory, without races.

An adjoint is added plainly if no other thread can add to the same element, and else atomically.
It is taken plainly if no other thread can have stored there: several may store the same bits, and
then only one of them must get the adjoint.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpukern.autodiff import rules, tile_updates
from gpukern.autodiff.activity import Activity, element_of, kind_of
from gpukern.autodiff.addresses import Address
from gpukern.autodiff.memories import Memories, space_of
from gpukern.errors import CompileError
from gpukern.ir import (
    ONE,
    TRUE,
    ZERO,
    Builder,
    Constant,
    Counter,
    Loop,
    Op,
    Value,
    constant,
    walk_ops,
)
from gpukern.ir.ops import ACCESSES, ATOMICS, TILE_ACCESSES
from gpukern.passes.positions import rank_in_block
from gpukern.types import FLOAT32, INT64, Array, Complex, Field, Scalar, Space, holds_floats

READS = ("load", "atomic_load")
_EXTREMES = ("atomic_min", "atomic_max")


class _Cell(NamedTuple):
    """A pending update: the element's new adjoint if it `is_whole`, and else what to add to it."""

    op: Op
    value: Value | None
    is_whole: bool


class Updates:
    """`shadows` has those of the active parameters.

    Updates wait until something could see them, so that those to one element become one, and those
    to adjacent elements stand together.
    """

    def __init__(
        self, memories: Memories, activity: Activity, shadows: Mapping[Value, Value]
    ) -> None:
        self.memories, self.activity = memories, activity
        self.shadows = dict(shadows)
        self.finals: dict[Value, Value] = {}
        """For a parameter that takes atomic minima or maxima, a copy from after the launch."""
        self.pending: dict[Hashable, dict[Address, _Cell]] = {}
        self.confined: set[Value] = set()
        """The shadows that are as in `Function.confined`."""
        self.are_own = functools.cache(self._are_own)
        self.are_the_blocks = functools.cache(self._are_the_blocks)
        self.taker = tile_updates.Taker(math.prod(memories.setting.threads.block or ()))
        self.are_confined = functools.cache(self._are_confined)
        self.owned = [
            op
            for op in memories.function.body.statements
            if isinstance(op, Op) and op.name == "allocate" and activity.is_useful(op.value)
        ]
        self.shadows.update(
            (op.value, Value(op.value.type, f"{op.value.name}'")) for op in self.owned
        )
        for memory in list(memories.accesses):
            self._refuse_unknown_order(memory)
        self.sums = {root: _widened(root) for root in shadows if self._needs_wide_sums(root)}
        """For some arrays of 16-bit floats, float32 zeros to add to in place of the shadow."""
        self.shadows |= self.sums

    def _needs_wide_sums(self, root: Value) -> bool:
        """After a few hundred terms, adding another may no longer change a 16-bit sum."""
        memories, element = self.memories, element_of(root)
        if not isinstance(element, Scalar) or not element.is_half:
            return False
        memory, ops = memories.of_array(root), walk_ops(memories.function.body)
        if memories.writes[memory] or not self.accesses(memory, READS):
            return False
        in_bytes = (op for op in ops if op.name in ("reinterpret", "strided", "field"))
        is_plain = all(memories.root(op.value) is not root for op in in_bytes)
        return is_plain and not self._has_few_terms(memory)

    def _has_few_terms(self, memory: Hashable) -> bool:
        memories, loads = self.memories, self.accesses(memory, READS)
        if not all(op.name in TILE_ACCESSES for op in loads):
            return self.are_own(memory, *READS)
        loops = (x for op in loads for x in memories.parents[op] if isinstance(x, Loop))
        rounds = [memories.addresses.rounds[each.carried[0]] for each in loops]
        return self.are_the_blocks(memory, *READS) and memories.determine(loads, rounds, ())

    def is_shadowed(self, op: Op) -> bool:
        return self.activity.is_shadowed(op) and self.memories.root(op.operands[0]) in self.shadows

    def accesses(self, memory: Hashable, names: Sequence[str]) -> list[Op]:
        ops = self.memories.accesses[memory]
        return [op for op in ops if kind_of(op) in names and self._matters(op)]

    def _matters(self, op: Op) -> bool:
        if not self.is_shadowed(op):
            return False
        return kind_of(op) not in READS or self.activity.is_useful(op.value)

    def _are_own(self, memory: Hashable, *names: str) -> bool:
        return self.memories.are_own(self.accesses(memory, names))

    def _are_the_blocks(self, memory: Hashable, *names: str) -> bool:
        return self.memories.are_the_blocks(self.accesses(memory, names))

    def _refuse_unknown_order(self, memory: Hashable) -> None:
        """The reverse cannot order blocks, or repeat the order in which atomics happened."""
        ops = self.accesses(memory, ("load", "store", *ATOMICS))
        writes = [op for op in ops if kind_of(op) not in READS]
        names = set(map(kind_of, ops))
        if not writes or self.are_own(memory, "load", "store", *ATOMICS):
            return
        hint = "Split the kernel into two launches, or use gk.stop_gradient(x)."
        fences = [op for op in walk_ops(self.memories.function.body) if op.name == "fence"]
        if fences and len(names) > 1:
            problem = "threads hand each other data that needs a derivative by gk.threadfence()"
            raise CompileError(
                f"{problem}, in an order that reverse mode cannot undo", fences[0].span, hint
            )
        atomics = [op for op in ops if kind_of(op) in ATOMICS]
        if space_of(writes[0]) is not Space.GLOBAL or not atomics or self.are_own(memory, *ATOMICS):
            return
        unordered = [
            op for op in atomics if kind_of(op) not in (kind_of(atomics[0]), "atomic_load")
        ]
        unordered += (
            op for op in atomics if op.name == "atomic_load" and set(atomics) & set(writes)
        )
        if "atomic_store" in names and not self.are_own(memory, "atomic_store"):
            unordered += (op for op in atomics if op.name == "atomic_store")
        # Only an extreme's final value tells which thread gave it, so no other may be used.
        extremes, precedes = (
            [op for op in atomics if op.name in _EXTREMES],
            self.memories.may_precede,
        )
        for op in ops:
            if op not in atomics and any(precedes(each, op) for each in extremes):
                is_final = op not in writes and not any(precedes(op, each) for each in extremes)
                unordered += () if is_final else [op]
        if unordered:
            raise CompileError(
                "this array needs a derivative, but that depends on the order in which threads "
                "reach its atomic operations, which reverse mode cannot undo",
                unordered[0].span,
                hint,
            )

    # Accesses

    def view(self, builder: Builder, array: Value, roots: Mapping[Value, Value]) -> Value:
        """The same view of another root."""
        if array in roots:
            return roots[array]
        op = self.memories.dependences.ops[array]
        inner = self.view(builder, op.operands[0], roots)
        is_widened = element_of(inner) != element_of(op.operands[0])
        type = _widened(array).type if is_widened else array.type
        return builder.op(op.name, inner, *op.operands[1:], type=type, attribute=op.attribute)

    def place(
        self, builder: Builder, op: Op, roots: Mapping[Value, Value] | None = None
    ) -> list[Value]:
        indices = (each for each in op.operands[1:] if each.is_integer)
        return [self.view(builder, op.operands[0], roots or self.shadows), *indices]

    def _cell(self, builder: Builder, op: Op) -> _Cell | None:
        """What is pending for an access's element. First does whatever else it may depend on."""
        cells = self.pending.get(memory := self.memories.of(op), {})
        found = cells.get(self.memories.addresses.of[op])
        if not found and any(self.memories.may_meet(op, each.op) for each in cells.values()):
            self.flush(builder, memory)
        return found

    def _hold(self, op: Op, value: Value | None, is_whole: bool) -> None:
        cells = self.pending.setdefault(self.memories.of(op), {})
        cells[self.memories.addresses.of[op]] = _Cell(op, value, is_whole)

    def flush(self, builder: Builder, memory: Hashable = None) -> None:
        """Makes the pending updates to one memory, or to all, in the order of the original code."""
        span = builder.span
        for each in list(self.pending) if memory is None else [memory]:
            for op, value, is_whole in reversed(self.pending.pop(each, {}).values()):
                builder.span = op.span
                place = self.place(builder, op)
                type = element_of(place[0])
                assert isinstance(type, Scalar)
                operands = *place, builder.cast(value or constant(type, 0), type)
                if is_whole:
                    builder.effect("store", *operands)
                else:
                    builder.op("atomic_add", *operands)
                    self._note_atomic(op)
        builder.span = span

    def _note_atomic(self, op: Op) -> None:
        if self.are_confined(self.memories.of(op)):
            self.confined.add(self.shadows[self.memories.root(op.operands[0])])

    def _are_confined(self, memory: Hashable) -> bool:
        """Whether one block makes all the accesses to each element."""
        ops, blocks = self.accesses(memory, tuple(ACCESSES)), self.memories.addresses.blocks
        return bool(self.memories.setting.threads.block) and self.memories.determine(
            ops, blocks, ()
        )

    def add(self, builder: Builder, load: Op, adjoint: Value) -> None:
        if load.name in TILE_ACCESSES:
            self.flush(builder, memory := self.memories.of(load))
            is_own = self.are_the_blocks(memory, *READS)
            tile_updates.add(builder, self.place(builder, load), adjoint, is_own)
            return
        if (cell := self._cell(builder, load)) is None:
            cell = _Cell(load, None, self.are_own(self.memories.of(load), *READS))
            if cell.is_whole:
                old = builder.op("load", *self.place(builder, load))
                cell = cell._replace(value=builder.cast(old, adjoint.scalar))
        self._hold(load, rules.plus(builder, cell.value, adjoint), cell.is_whole)

    def pull(self, builder: Builder, write: Op) -> Value | None:
        """The adjoint of the number that an op has put in memory."""
        if write.name in TILE_ACCESSES:
            return self._pull_tile(builder, write)
        memory, cell = self.memories.of(write), self._cell(builder, write)
        is_store = write.name == "store" or (write.name == "atomic_store" and not _is_shared(write))
        is_plain = is_store and self.are_own(memory, "store", "atomic_store")
        if cell and not (cell.is_whole and is_plain):
            self.flush(builder, memory)
            cell = None
        place, nothing = self.place(builder, write), rules.zero(write.operands[-1])
        if is_plain:
            self._hold(write, None, True)
            return cell.value if cell else builder.op("load", *place)
        if is_store:
            self._note_atomic(write)
            return builder.op("take", *place)
        if write.name == "atomic_add":
            return builder.op("load", *place)
        if _is_shared(write):
            return None  # as `normal_form.order_shared_atomics` has arranged

        def take() -> list[Value]:
            adjoint = builder.op("load", *place)
            builder.effect("store", *place, nothing)
            return [adjoint]

        return builder.branch(self._stays(builder, write), take, lambda: [nothing])[0]

    def _pull_tile(self, builder: Builder, write: Op) -> Value:
        self.flush(builder, memory := self.memories.of(write))
        place, shape = self.place(builder, write), write.operands[-1].tile.shape
        if write.name == "tile_atomic_add":
            return tile_updates.load(builder, place, shape)
        if self.are_the_blocks(memory, "store", "atomic_store"):
            return tile_updates.take_own(builder, place, shape)
        return self.taker.take(builder, place, shape)

    def _stays(self, builder: Builder, extreme: Op) -> Value:
        """Each change moves the element the same way, so just one has left its final value."""
        has_replaced = rules.replaces(builder, extreme.name, extreme.value, extreme.operands[-1])
        if self.are_own(self.memories.of(extreme), *ATOMICS):
            return has_replaced
        root = self.memories.root(extreme.operands[0])
        self.finals.setdefault(root, Value(root.type, f"{root.name}.final"))
        final = builder.op("load", *self.place(builder, extreme, self.finals))
        return builder.op("and", has_replaced, builder.op("eq", final, extreme.operands[-1]))

    def commute(self, loop: Loop, across_threads: bool) -> bool:
        """Whether the reverses of a loop's accesses may take its rounds in any order."""
        memories, addresses = self.memories, self.memories.addresses
        ops = list(filter(self._matters, walk_ops(loop.body)))
        outer = [each for each in memories.parents[loop] if isinstance(each, Loop)]
        given = {addresses.rounds[each.carried[0]] for each in outer} | addresses.blocks
        given |= set() if across_threads else addresses.in_block
        for memory in dict.fromkeys(map(memories.of, ops)):
            own = [op for op in ops if memories.of(op) == memory]
            names = set(map(kind_of, own))
            if names <= set(READS) or names == {"atomic_add"}:
                continue
            if not memories.determine(own, [addresses.rounds[loop.carried[0]]], given):
                return False
        return True

    # The kernel's own arrays

    def shared_bytes(self) -> int:
        allocations = (op.allocation for op in self.owned)
        return sum(each.nbytes for each in allocations if each.space is Space.SHARED)

    def start(self, builder: Builder, dynamic: Mapping[Value, Value]) -> None:
        """Allocates and zeroes the shadows. `dynamic` has any that lie in a doubled block."""
        for op in self.owned:
            shadow, builder.span = self.shadows[op.value], op.span
            if op.value in dynamic:
                builder.define("select", (TRUE, dynamic[op.value], dynamic[op.value]), shadow, None)
            else:
                name = op.allocation.name and f"{op.allocation.name}'"
                builder.define(
                    "allocate", (), shadow, dataclasses.replace(op.allocation, name=name)
                )
            for numbers in real_parts(builder, shadow):
                if holds_floats(element_of(numbers)):
                    self._zero(builder, numbers)

    def _zero(self, builder: Builder, array: Value) -> None:
        assert isinstance(array.type, Array)
        extents = [builder.op("extent", array, attribute=axis) for axis in range(array.type.ndim)]
        size: Value = ONE
        for extent in extents:
            size = builder.op("mul", size, extent)
        first: Value = ZERO
        step = ONE
        if array.type.space is Space.SHARED and (block := self.memories.setting.threads.block):
            first, step = rank_in_block(builder), Constant(INT64, math.prod(block))
        index = Value(INT64)

        def store(_: object) -> list[Value]:
            rest, indices = index, []
            for extent in extents[:0:-1]:
                indices.append(builder.op("mod", rest, extent))
                rest = builder.op("floordiv", rest, extent)
            element = element_of(array)
            assert isinstance(element, Scalar)
            builder.effect(
                "store", array, *[rest, *indices[::-1]][: len(extents)], constant(element, 0)
            )
            return []

        builder.loop([], lambda _: TRUE, store, Counter(index, first, size, step))


def _widened(array: Value) -> Value:
    assert isinstance(array.type, Array)
    return Value(dataclasses.replace(array.type, element=FLOAT32), f"{array.name}.sums")


def _is_shared(op: Op) -> bool:
    return space_of(op) is Space.SHARED


def real_parts(builder: Builder, array: Value) -> Iterator[Value]:
    """Views of all the real numbers in an array's elements."""
    type = array.type
    assert isinstance(type, Array)
    if isinstance(element := type.element, Scalar):
        yield array
        return
    if isinstance(element, Complex):
        part = element.part
        fields: Sequence[Field] = Field("real", part, 0), Field("imag", part, part.itemsize)
    else:
        fields = element.fields
    for each in fields:
        inner = Array(each.element, type.ndim + len(each.shape), type.space)
        yield from real_parts(builder, builder.op("field", array, type=inner, attribute=each))
