"""Writes one gang's code between barriers: vectors for values, and masks for control flow."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.uniformity import UNIFORM, VARYING, classify
from gpukern.errors import InternalError
from gpukern.host_llvm import stack_probes
from gpukern.ir import (
    Allocation,
    Arithmetic,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
)
from gpukern.ir.nodes import regions_of, walk
from gpukern.ir.ops import ACCESSES, ATOMICS, COSTLY, PURE, REDUCTIONS
from gpukern.lowering.control import emit_if, emit_loop
from gpukern.lowering.model import register_type
from gpukern.lowering.text import Operand, literal, vector_type
from gpukern.targets.cpu import warp
from gpukern.targets.cpu.costs import (
    MANY_SCATTERED,
    apart_accesses,
    scattered_accesses,
)
from gpukern.targets.cpu.division import DIVISIONS, divide
from gpukern.targets.cpu.exits import Exits
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.layout import Layout
from gpukern.targets.cpu.memory import access, atomics
from gpukern.targets.cpu.memory.affine import Affine, AffineAnalysis
from gpukern.targets.cpu.memory.rows import Row, find_rows
from gpukern.targets.cpu.memory.spans import can_overread
from gpukern.targets.cpu.reductions.privatisation import add_adjacent, add_privatised
from gpukern.targets.cpu.reductions.sums import Sums
from gpukern.targets.cpu.reductions.totals import find_totals, totals
from gpukern.targets.cpu.scalars import round_trip_source, scalar_rules, truncate
from gpukern.types import Scalar

_MAX_COPIED = 2000  # statements, in all, that get an unmasked copy
_MASK_COST = 12  # statements for each access, up to which even cheap masks are worth avoiding
_MAX_PREDICATED = 10  # statements
_MEMORY = ACCESSES | {"prefetch"}

_Code = Callable[[], list[Operand]]


class Vectorizer:
    """Emits statements for the current gang. `privatised` is keyed by the array's pointer."""

    def __init__(
        self,
        gang: Gang,
        kernel: CpuKernel,
        mailbox: Operand,
        arrays: dict[Allocation, Operand],
        privatised: dict[Value, Sums],
    ) -> None:
        self.gang, self.body, self.kernel = gang, gang.body, kernel
        self.arrays, self.privatised = arrays, privatised
        self.positions: dict[tuple[str, int], Operand] = {}
        """Indices and sizes by op name and axis, which the loops over blocks and gangs set."""
        self.exits = Exits(gang, kernel, mailbox, self.positions)
        self._rules = scalar_rules(gang.cpu)
        self._dependences = Dependences(kernel.function)
        self._ops = self._dependences.ops
        gang.ops = self._ops
        self._scattered = scattered_accesses(kernel.function, gang.patterns, self._ops)
        self._rows = find_rows(kernel, apart_accesses(kernel.function, gang.patterns), self._ops)
        gang.has_many_rows = len({row.anchor for row in self._rows.values()}) >= 2 * MANY_SCATTERED
        private = {*privatised, *kernel.confined}
        has_totals = gang.layout.lanes > 1
        self._totals = (
            find_totals(kernel, gang.patterns, self._dependences, private) if has_totals else {}
        )
        self._tail_mask: Operand | None = None  # the lanes that exist, in a row's last gang
        self._is_whole = literal("i1", True)  # whether that is all of them
        self._copied = 0  # the statements that have an unmasked copy
        self._symbols: dict[tuple[Function, int], str] = {}

    def run(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            match statement:
                case Op():
                    result = self.op(statement)
                    if statement.results and result is not None:
                        self.gang.values[statement.value] = result
                case If():
                    self.bind(statement.results, self.branch(statement))
                case Loop():
                    self.bind(statement.results, self.loop(statement))
                case _:
                    raise InternalError("calls should have been inlined")

    def bind(self, values: Iterable[Value], operands: Iterable[Operand]) -> None:
        self.gang.values.update(zip(values, operands, strict=True))

    def region(self, region: Region, destinations: Sequence[Value]) -> list[Operand]:
        """Emits a region, and gives each yield as a scalar or a vector, as its destination is."""
        self.run(region.statements)
        return list(map(self.gang.like, destinations, region.yields))

    # Ops

    def op(self, op: Op) -> Operand | None:
        gang = self.gang
        if op.name in DIVISIONS and gang.patterns[op.value].step is None:
            return divide(self.body, op, *map(gang.vector, op.operands))
        if rule := self._rules.get(op.name):
            if (source := round_trip_source(op, self._ops)) and gang.has(source):
                return truncate(self.body, gang.like(op.value, source))
            is_shared = gang.patterns.is_uniform(op.value)
            if op.attribute is Arithmetic.NO_WRAP and gang.mask and not is_shared:
                # An inactive lane may wrap, and its poison would reach the mask.
                op = dataclasses.replace(op, attribute=None)
            return rule(self.body, op, *(gang.like(op.value, value) for value in op.operands))
        match op.name:
            case "thread_index" | "block_index" | "block_dim" | "grid_dim":
                position = self.positions[op.name, op.axis]
                return self.body.resize(position, register_type(op.value.scalar))
            case "invoke":
                return self.invoke(op)
            case "routine":
                self.call_routine(op)
            case "pointer":
                return self.body.convert("inttoptr", gang.held(op.operands[0]), "ptr")
            case "allocate":
                return self.arrays[op.allocation]
            case "load" | "store":
                self.access(op)
            case "prefetch":
                access.prefetch(gang, op)
            case "address" | "written_address":
                return access.address(gang, op)
            case "atomic_add" if row := self._totals.get(op):
                if op is row.anchor:
                    self.add_totals(row)
            case "atomic_add" if sums := self.privatised.get(op.operands[0]):
                add_privatised(sums, op, self._dependences)
            case name if name in ATOMICS:
                is_used = any(map(self._dependences.is_used, op.results))
                unchanging = self.kernel.exclusive & self.kernel.read_only
                return atomics.atomic(gang, op, is_used, unchanging, self.kernel.confined)
            case "fence":
                self.body.do("fence seq_cst")
            case "check":
                self.exits.check(op)
            case "failed":
                return self.exits.has_failed()
            case "ballot":
                return warp.ballot(gang, op)
            case "shuffle":
                return warp.shuffle(gang, op)
            case name if name in REDUCTIONS:
                return warp.reduce(gang, op)
            case name if name != "syncwarp":
                raise InternalError(f"the CPU target has no rule for {name}")
        return None

    def invoke(self, op: Op) -> Operand:
        """Calls a library function for all lanes, or for one if its operands are uniform."""
        gang, callee = self.gang, op.attribute_as(Function)
        operands = [gang.like(op.value, value) for value in op.operands]
        lanes = operands[0].lanes
        if lanes and gang.mask:  # an idle lane may hold poison, or a number that takes long
            operands = [self.body.select(gang.mask, x, x.like(1)) for x in operands]
        if (callee, lanes) not in self._symbols:
            self._symbols[callee, lanes] = self.define(callee, operands)
        element, name = register_type(op.value.scalar), self._symbols[callee, lanes]
        return self.body.call(element, name, *operands, lanes=lanes, declare=False)

    def define(self, callee: Function, like: Sequence[Operand]) -> str:
        """Writes a function whose parameters have the types of these operands. Gives its name."""
        lanes, [result] = like[0].lanes, callee.body.yields
        type = vector_type(register_type(result.scalar), lanes)
        name, gang = self.write_function(callee, type, like, self.gang.layout)
        gang.body.do(f"ret {gang.vector(result) if lanes else gang.held(result)}")
        return name

    def call_routine(self, op: Op) -> None:
        """One lane is active. The routine is a gang of its own, whose lanes it has chosen."""
        gang, callee, [width, *values] = self.gang, op.attribute_as(Function), op.operands
        assert isinstance(width, Constant)
        lanes, first = width.value, gang.first_lane(gang.mask)
        operands = [gang.lane(gang.held(value), first) for value in values]
        if (callee, lanes) not in self._symbols:
            layout = Layout((lanes, 1, 1), False, lanes, in_rows=True, interleaved=True)
            self._symbols[callee, lanes], inner = self.write_function(
                callee, "void", operands, layout
            )
            inner.body.do("ret void")
        self.body.call("void", self._symbols[callee, lanes], *operands, declare=False)

    def write_function(
        self, callee: Function, type: str, like: Sequence[Operand], layout: Layout
    ) -> tuple[str, Gang]:
        """All but its return. Gives its name, and the gang that has its values."""
        module, cpu = self.body.module, self.gang.cpu
        name = f"{callee.name}.{len(module.functions)}"
        arguments = [x._replace(text=f"%p{n}") for n, x in enumerate(like)]
        attributes = f"noinline nounwind {stack_probes(cpu.triple)}"
        body = module.function(f"internal {type} @{name}", [*map(str, arguments)], attributes)
        patterns = classify(callee, layout.group, VARYING if like[0].lanes else UNIFORM)
        gang = Gang(body, cpu, layout, patterns)
        kernel = dataclasses.replace(self.kernel, function=callee)
        inner = Vectorizer(gang, kernel, self.exits.mailbox, self.arrays, {})
        inner.exits.polls = False  # every loop of the library, or of a routine, is short
        inner.positions["thread_index", 0] = literal("i64", 0)
        inner.bind(callee.parameters, arguments)
        inner.run(callee.body.statements)
        return name, gang

    def access(self, op: Op) -> None:
        """Emits a load or a store, with the rest of its row if it is the row's anchor."""
        row = self._rows.get(op) or Row([op], op)
        if op is not row.anchor:
            return
        if op.results:
            values = access.load(self.gang, row, self.affine_offset(op))
            self.bind((each.value for each in row.accesses), values)
        else:
            access.store(self.gang, row, self.affine_offset(op))

    def add_totals(self, row: Row) -> None:
        gang, first = self.gang, row.accesses[0]
        addend = totals(gang, [gang.vector(op.operands[2]) for op in row.accesses])
        if sums := self.privatised.get(first.operands[0]):
            add_adjacent(sums, gang.held(first.operands[1]), addend)
        else:
            atomics.add_plainly(gang, first, addend)

    def affine_offset(self, access: Op) -> Affine | None:
        """The affine form of an access's offset, where its pattern says only that it varies."""
        offset = access.operands[1]
        is_varying = self.gang.patterns[offset].step is None
        return AffineAnalysis(self.gang, self._ops).form_of(offset) if is_varying else None

    # Control flow

    def branch(self, statement: If) -> list[Operand]:
        """A real branch if the condition is uniform; otherwise each arm runs under a mask."""
        gang, body, results = self.gang, self.body, statement.results

        def then() -> list[Operand]:
            return self.region(statement.then, results)

        def otherwise() -> list[Operand]:
            return self.region(statement.otherwise, results)

        if gang.patterns.is_uniform(statement.condition):
            return emit_if(
                body, gang.held(statement.condition), then, otherwise, statement.is_likely
            )

        if statement.condition is self.kernel.interior:
            return self.interior_or_edge(statement.condition, then, otherwise)

        def divergent() -> list[Operand]:
            condition = gang.vector(statement.condition)
            opposite = body.binary("xor", condition, condition.like(True))
            where = functools.partial(self.where, unconditional=is_predicated)
            if not statement.otherwise.statements:
                return where(condition, then, otherwise())
            if not statement.then.statements:
                return where(opposite, otherwise, then(), is_rare=statement.is_likely)
            return where(opposite, otherwise, where(condition, then, self.zeros(results)))

        if is_predicated := self.is_predicated(statement):
            return divergent()

        # After an early return, the work is in the second arm.
        is_longer = len(statement.then.statements) >= len(statement.otherwise.statements)
        truth = statement.is_likely or is_longer
        region, run = (statement.then, then) if truth else (statement.otherwise, otherwise)
        everywhere = functools.partial(
            AffineAnalysis(gang, self._ops).in_all_lanes, statement.condition, truth
        )
        return self.with_unmasked_copy(region, everywhere, run, divergent)

    def is_predicated(self, branch: If) -> bool:
        """Whether to run both arms under their masks without testing if any lane takes them.

        That pays where data decides the branch and the arms cost less than a misprediction. They
        must then have no effect when all lanes are masked off.
        """
        gang, inside = (
            self.gang,
            list(itertools.islice(walk(*regions_of(branch)), _MAX_PREDICATED + 1)),
        )

        def is_harmless(each: Statement) -> bool:
            if not isinstance(each, Op):
                return isinstance(each, If) and not gang.patterns.is_uniform(each.condition)
            if each.name not in ("load", "store"):
                return each.name in PURE and each.name not in COSTLY
            is_cheap = gang.cpu.has_masks or (each.name == "load" and can_overread(each))
            return is_cheap and access.is_adjacent(gang, each)

        is_predictable = AffineAnalysis(gang, self._ops).is_index_test(branch.condition)
        return (
            not is_predictable and len(inside) <= _MAX_PREDICATED and all(map(is_harmless, inside))
        )

    def with_unmasked_copy(
        self, region: Region, everywhere: Callable[[], Operand], unmasked: _Code, masked: _Code
    ) -> list[Operand]:
        """Emits `masked` and, if masks would slow the region, `unmasked` as a second copy.

        `everywhere` emits the test that picks the second: that all lanes take the region. Code that
        is already under a mask gets no copy, unless that is the mask of a row's last gang.
        """
        gang = self.gang
        if (gang.mask and gang.mask is not self._tail_mask) or gang.lanes == 1:
            return masked()
        inside = list(walk(region))
        accesses = sum(isinstance(each, Op) and each.name in _MEMORY for each in inside)
        # Gathers and scatters take a mask anyway, and are what LLVM spends the longest on.
        scattered = sum(op.name not in ATOMICS for op in self._scattered.intersection(inside))
        if scattered >= MANY_SCATTERED:
            return masked()
        worth = accesses * _MASK_COST * (1 if gang.cpu.has_masks else 4)
        if not 0 < len(inside) <= min(worth, _MAX_COPIED - self._copied):
            return masked()
        self._copied += len(inside)
        return self.if_whole(everywhere(), unmasked, masked)

    def interior_or_edge(self, is_inside: Value, interior: _Code, edge: _Code) -> list[Operand]:
        """The code for the edge is right for every lane, and too seldom run to get more copies."""

        def without_copies() -> list[Operand]:
            self._copied = _MAX_COPIED
            return edge()

        test = AffineAnalysis(self.gang, self._ops).in_all_lanes(is_inside, True)
        return self.if_whole(test, interior, without_copies)

    def if_whole(self, test: Operand, unmasked: _Code, masked: _Code) -> list[Operand]:
        """Runs `unmasked` with no mask where the test passes and all the gang's lanes exist."""
        if self.gang.mask:
            test = self.body.binary("and", self._is_whole, test)

        def without_mask() -> list[Operand]:
            with self.gang.masked(None):
                return unmasked()

        return emit_if(self.body, test, without_mask, masked)

    def for_partial_gang(self, count: Operand, region: Region, run: _Code) -> None:
        """Calls `run` to emit a region for a gang of which only the first `count` lanes exist."""
        gang, body = self.gang, self.body
        is_whole = body.compare("sge", count, count.like(gang.lanes))
        lanes = body.compare("slt", gang.ramp("i32"), gang.spread(count))

        def masked() -> list[Operand]:
            with gang.masked(lanes):
                return run()

        if any(isinstance(each, Op) and each.name in ACCESSES for each in region.statements):
            self.with_unmasked_copy(region, lambda: is_whole, run, masked)
        else:  # the accesses are under an `if`, whose unmasked copy will test `_is_whole` too
            self._tail_mask, self._is_whole = lanes, is_whole
            masked()

    def where(
        self,
        lanes: Operand,
        run: _Code,
        others: Sequence[Operand],
        unconditional: bool,
        is_rare: bool = False,
    ) -> list[Operand]:
        """Runs code for those of the lanes that are active, if any. The rest take `others`."""

        def blended() -> list[Operand]:
            return [self.body.select(lanes, *pair) for pair in zip(run(), others, strict=True)]

        mask = self.gang.restrict(lanes)
        with self.gang.masked(mask):
            if unconditional:
                with self.gang.maybe_idle():
                    return blended()
            has_any = self.gang.reduce("or", mask)
            if not is_rare:
                return emit_if(self.body, has_any, blended, lambda: others)
            has_none = self.body.binary("xor", has_any, has_any.like(True))
            return emit_if(self.body, has_none, lambda: others, blended, likely=True)

    def zeros(self, values: Iterable[Value]) -> list[Operand]:
        elements = (register_type(x.type) if isinstance(x.type, Scalar) else "ptr" for x in values)
        return [Operand(element, "zeroinitializer", self.gang.lanes) for element in elements]

    def loop(self, loop: Loop) -> list[Operand]:
        self.exits.poll_before(loop)
        initial = list(map(self.gang.like, loop.carried, loop.initial))
        if not self.gang.patterns.is_uniform(loop.test.yields[0]):
            return self.divergent_loop(loop, initial)

        def test(state: list[Operand]) -> Operand:
            self.bind(loop.carried, state)
            self.run(loop.test.statements)
            return self.gang.held(loop.test.yields[0])

        return emit_loop(self.body, initial, test, lambda state: self.iteration(loop))

    def iteration(self, loop: Loop) -> list[Operand]:
        """Emits a loop's body, and gives the next values of what it carries."""
        with self.exits.inside(loop):
            return self.region(loop.body, loop.carried)

    def divergent_loop(self, loop: Loop, initial: list[Operand]) -> list[Operand]:
        """Emits a loop that runs until its last lane leaves.

        It carries the mask, the loop's own values, and each lane's results. Lanes that have left
        compute on with the rest, so only the results need a `select`.
        """
        gang, body, count = self.gang, self.body, len(loop.carried)
        going, kept = gang.active, self.zeros(loop.results)

        def test(state: list[Operand]) -> Operand:
            nonlocal going, kept
            mask = self.unpack_mask(state[0])
            self.bind(loop.carried, state[1 : 1 + count])
            pairs = zip(loop.carried, state[1 + count :], strict=True)
            kept = [body.select(mask, gang.vector(value), earlier) for value, earlier in pairs]
            with gang.masked(mask):
                self.run(loop.test.statements)
                going = gang.restrict(gang.vector(loop.test.yields[0]))
            return gang.reduce("or", going)

        def step(state: list[Operand]) -> list[Operand]:
            def run(mask: Operand | None) -> list[Operand]:
                with gang.masked(mask):
                    return self.iteration(loop)

            following = self.with_unmasked_copy(
                loop.body, lambda: gang.reduce("and", going), lambda: run(None), lambda: run(going)
            )
            return [self.pack_mask(going), *following, *kept]

        emit_loop(body, [self.pack_mask(going), *initial, *kept], test, step)
        return kept

    def pack_mask(self, mask: Operand) -> Operand:
        """Without mask registers, LLVM would shrink and widen a carried `i1` vector every round."""
        return mask if self.gang.cpu.has_masks else self.body.convert("sext", mask, "i32")

    def unpack_mask(self, mask: Operand) -> Operand:
        return mask if mask.element == "i1" else self.body.compare("slt", mask, mask.like(0))
