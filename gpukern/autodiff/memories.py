"""What a launch does to each memory of a kernel whose arrays all have known roots."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpukern.analysis.dependence import Dependences
from gpukern.autodiff.activity import kind_of
from gpukern.autodiff.addresses import Addresses, Threads
from gpukern.ir import Effect, Function, If, Op, Region, Statement, Value, regions_of, walk_ops
from gpukern.ir.ops import ALL_ACCESSES, EFFECTS, WRITES
from gpukern.types import Array, Space

DYNAMIC = "the dynamic shared block"


class Setting(NamedTuple):
    """What is known of the launches that a derived kernel is for."""

    threads: Threads
    overlaps: Mapping[Value, Value]
    """For a parameter that may share memory with others, the one that stands for them all."""
    layouts: Mapping[Value, Value]
    """For one whose elements do not overlap each other, the first that is the very same array."""
    natural: frozenset[Value] = frozenset()
    """The integer parameters that are not negative."""
    spare_shared: int = 0
    """The bytes of static shared memory that a derived kernel may have."""
    may_double_dynamic: bool = False


class Memories:
    """A *memory* is a root together with those that may overlap it."""

    def __init__(self, function: Function, setting: Setting) -> None:
        self.function, self.setting = function, setting
        self.dependences = Dependences(function)
        self.parents: dict[Statement, tuple[Statement, ...]] = {}
        """For each statement, those that enclose it, from the outside in."""
        self.order: dict[Statement, int] = {}
        self.regions: dict[Statement, Region] = {}
        self._survey(function.body, ())
        self.accesses: dict[Hashable, list[Op]] = defaultdict(list)
        self.writes: dict[Hashable, list[Op]] = defaultdict(list)
        for op in walk_ops(function.body):
            if op.name in ALL_ACCESSES:
                self.accesses[self.of(op)].append(op)
            if op.name in WRITES:
                self.writes[self.of(op)].append(op)
        self.is_pristine = functools.cache(self._is_pristine)

    def _survey(self, region: Region, parents: tuple[Statement, ...]) -> None:
        for statement in region.statements:
            self.parents[statement], self.regions[statement] = parents, region
            self.order[statement] = len(self.order)
            for inner in regions_of(statement):
                self._survey(inner, (*parents, statement))

    @functools.cached_property
    def addresses(self) -> Addresses:
        def is_stable(load: Op) -> bool:
            return not self.writes[self.of(load)]

        return Addresses(self.function, self.setting.threads, is_stable, self.setting.natural)

    def root(self, array: Value) -> Value:
        while (op := self.dependences.ops.get(array)) and op.operands:
            array = op.operands[0]
        return array

    def of_array(self, array: Value) -> Hashable:
        root = self.root(array)
        made = self.dependences.ops.get(root)
        return DYNAMIC if made and made.allocation.shape is None else self._leader(root)

    def _leader(self, root: Value) -> Value:
        return self.setting.overlaps.get(root, root)

    def of(self, access: Op) -> Hashable:
        return self.of_array(access.operands[0])

    def may_meet(self, first: Op, second: Op) -> bool:
        """Whether two accesses to one memory may touch the same bytes."""
        return not (self._has_one_layout([first]) and self.addresses.are_apart(first, second))

    def may_precede(self, first: Op, second: Op) -> bool:
        """Whether some thread may run one op before another runs the other, without a race."""
        if self.order[first] < self.order[second]:
            return True
        common = set(self.parents[first]) & set(self.parents[second])
        return any(not isinstance(each, If) for each in common)

    def _is_pristine(self, load: Op) -> bool:
        """Whether a load gives what an argument or a table held before the launch."""
        if space_of(load) not in (Space.GLOBAL, Space.CONSTANT) or kind_of(load) != "load":
            return False
        return not any(
            (self._has_fence or self.may_precede(write, load)) and self.may_meet(write, load)
            for write in self.writes[self.of(load)]
        )

    @functools.cached_property
    def _has_fence(self) -> bool:
        return any(op.name == "fence" for op in walk_ops(self.function.body))

    def _has_one_layout(self, accesses: Iterable[Op]) -> bool:
        roots = {self.root(op.operands[0]) for op in accesses}
        layouts = {x if x in self.dependences.ops else self.setting.layouts.get(x) for x in roots}
        return len(layouts) == 1 and None not in layouts

    def determine(
        self, accesses: Sequence[Op], wanted: Iterable[int], given: Iterable[int]
    ) -> bool:
        """As `Addresses.determine`, for any accesses to one memory."""
        addresses, space = self.addresses, space_of(accesses[0])
        known = {*given, *(addresses.blocks if space is not Space.GLOBAL else ())}
        known |= addresses.in_block if space is Space.PRIVATE else set()
        if known.issuperset(wanted := set(wanted)):
            return True
        return self._has_one_layout(accesses) and addresses.determine(accesses, wanted, known)

    def are_own(self, accesses: Sequence[Op]) -> bool:
        """Whether no two threads reach the same element by these accesses."""
        return self.determine(accesses, self.addresses.in_block | self.addresses.blocks, ())

    def are_the_blocks(self, accesses: Sequence[Op]) -> bool:
        """Whether no two blocks reach the same element by these, and nor does one tile twice."""
        is_exact = all(self.addresses.of[op].is_exact for op in accesses)
        is_distinct = is_exact and self._has_one_layout(accesses)
        return is_distinct and self.determine(accesses, self.addresses.blocks, ())


def space_of(access: Op) -> Space:
    array = access.operands[0].type
    assert isinstance(array, Array)
    return array.space


def meeting_scope(*regions: Region) -> Effect | None:
    """The widest group of threads that meet in the regions: the block, the warp or none."""
    effects = {EFFECTS[op.name] for op in walk_ops(*regions)}
    return next((each for each in (Effect.BLOCK, Effect.WARP) if each in effects), None)
