"""The state of the gang whose code is being written: its values and its mask."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from gpukern.analysis.uniformity import Patterns
from gpukern.host_llvm import stack_probes
from gpukern.ir import Constant, Op, Value
from gpukern.lowering.control import emit_if, emit_loop
from gpukern.lowering.model import lower_constant
from gpukern.lowering.text import Body, Operand, literal, literal_vector
from gpukern.targets.cpu.layout import Layout
from gpukern.targets.cpu.processor import Processor


class Gang:
    """A varying value is held as a vector; any other as the scalar that lane 0 has, or would have.

    Some lane is active whenever code runs, unless `may_be_idle`. `mask` is `None` where all are.
    """

    def __init__(self, body: Body, cpu: Processor, layout: Layout, patterns: Patterns) -> None:
        self.body, self.cpu, self.layout, self.patterns = body, cpu, layout, patterns
        self.lanes = layout.lanes
        self.values: dict[Value, Operand] = {}
        self.mask: Operand | None = None
        self.may_be_idle = False
        self.has_many_rows = False
        """Whether the kernel gathers so many rows that they should share their code."""
        self.ops: Mapping[Value, Op] = {}
        """The op that defines each value."""
        self.padded: set[Operand] = set()
        """The shared arrays, which have room for a gang's elements beyond either end."""
        self.private_offset = literal("i64", 0)
        """The bytes from the private arrays of the first gang to those of this one."""
        self.private_stride = 0
        """The bytes of one thread's private arrays."""

    def held(self, value: Value) -> Operand:
        """A value as it is stored: a vector if it varies, and otherwise lane 0's scalar."""
        return lower_constant(value) if isinstance(value, Constant) else self.values[value]

    def has(self, value: Value) -> bool:
        """Whether a value is available. One from an earlier sweep is only if this one loaded it."""
        return isinstance(value, Constant) or value in self.values

    def vector(self, value: Value) -> Operand:
        if isinstance(value, Constant):
            return lower_constant(value, self.lanes)
        return self.spread(self.values[value], self.patterns[value].step or 0)

    def like(self, model: Value, value: Value) -> Operand:
        """A value in the form in which `model` is held."""
        return self.vector(value) if self.patterns[model].step is None else self.held(value)

    def spread(self, first: Operand, step: int = 0) -> Operand:
        """The vector `first + lane * step`. A vector is returned as it is."""
        if first.lanes:
            return first
        splat = self.splat(first, self.lanes)
        return self.body.binary("add", splat, self.ramp(first.element, step)) if step else splat

    def splat(self, scalar: Operand, lanes: int) -> Operand:
        poison = Operand(scalar.element, "poison", lanes)
        one = self.body.let(scalar.element, f"insertelement {poison}, {scalar}, i32 0", lanes)
        return self.permute(one, [0] * lanes)

    def ramp(self, element: str, step: int = 1) -> Operand:
        return literal_vector(element, (lane * step for lane in range(self.lanes)))

    def permute(self, vector: Operand, sources: list[int]) -> Operand:
        """The lanes of a vector in another order; a source past its end gives zero."""
        if sources == [*range(vector.lanes)]:
            return vector
        is_splat = not any(sources)
        order = (
            Operand("i32", "zeroinitializer", len(sources))
            if is_splat
            else literal_vector("i32", sources)
        )
        instruction = f"shufflevector {vector}, {vector.type} zeroinitializer, {order}"
        return self.body.let(vector.element, instruction, len(sources))

    def swap_lanes(self, vector: Operand, by: Operand | None) -> Operand:
        """Gives each lane `n` what lane `n ^ by` has, by swapping across one bit at a time."""

        def swap(vector: Operand, bit: int, by: Operand) -> Operand:
            is_set = self.body.compare("ne", self.body.binary("and", by, by.like(bit)), by.like(0))
            order = [lane ^ bit for lane in range(self.lanes)]
            arms = (lambda: [self.permute(vector, order)]), (lambda: [vector])
            return emit_if(self.body, is_set, *arms)[0]

        for position in range(self.lanes.bit_length() - 1):
            vector = swap(vector, 1 << position, by) if by else vector
        return vector

    def lane(self, vector: Operand, number: Operand) -> Operand:
        if not vector.lanes:
            return vector
        return self.body.let(vector.element, f"extractelement {vector}, {number}")

    def concatenate(self, vectors: Sequence[Operand]) -> Operand:
        """Joins vectors of one type, whose number is a power of two."""
        while len(vectors) > 1:
            order = range(2 * vectors[0].lanes)
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.shuffle(*pair, order) for pair in pairs]
        return vectors[0]

    def shuffle(self, left: Operand, right: Operand, sources: Sequence[int]) -> Operand:
        """Picks from the lanes of two vectors, numbered on from those of the first."""
        order = literal_vector("i32", sources)
        return self.body.let(left.element, f"shufflevector {left}, {right}, {order}", len(sources))

    def spill(self, value: Operand) -> Callable[[Operand], Operand]:
        """Puts a vector on the stack. Gives a function that emits the load of a lane."""
        if not value.lanes:
            return lambda lane: value
        body, element = self.body, value.element
        space = body.alloca(value.type, 64)
        body.do(f"store {value}, {space}, align 64")

        def fetch(lane: Operand) -> Operand:
            # Volatile, or LLVM would take the lane from the register, which costs more than a load.
            where = body.let("ptr", f"getelementptr {element}, {space}, {lane}")
            return body.let(element, f"load volatile {element}, {where}")

        return fetch

    def call(self, name: str, write: Callable[..., None], *operands: Operand) -> None:
        """Calls a function, which `write(gang, *parameters)` defines at the first call.

        The first operand points to memory that no other reaches.
        """
        module = self.body.module
        if name not in module.globals:
            module.globals[name] = f"; {name} is defined below"
            first, *rest = (x._replace(text=f"%p{n}") for n, x in enumerate(operands))
            parameters = [f"ptr noalias {first.text}", *map(str, rest)]
            attributes = f"noinline nounwind {stack_probes(self.cpu.triple)}"
            body = module.function(f"internal void @{name}", parameters, attributes)
            write(Gang(body, self.cpu, self.layout, self.patterns), first, *rest)
            body.do("ret void")
        self.body.call("void", name, *operands, declare=False)

    # Masks

    @contextmanager
    def masked(self, mask: Operand | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    @contextmanager
    def maybe_idle(self) -> Iterator[None]:
        outer, self.may_be_idle = self.may_be_idle, True
        yield
        self.may_be_idle = outer

    def mask_xor(self, by: Operand | None) -> AbstractContextManager[None]:
        """Within the `with`, the mask is reordered as by `swap_lanes`."""
        return self.masked(self.mask and self.swap_lanes(self.mask, by))

    @property
    def active(self) -> Operand:
        return self.mask or literal("i1", True, self.lanes)

    def restrict(self, condition: Operand) -> Operand:
        """The lanes that are active and meet the condition."""
        return self.body.binary("and", self.mask, condition) if self.mask else condition

    def bits(self, mask: Operand) -> Operand:
        """A mask as an i32, lane 0 lowest."""
        integer = f"i{mask.lanes}"
        return self.body.resize(self.body.let(integer, f"bitcast {mask} to {integer}"), "i32")

    def mask_of(self, bits: Operand) -> Operand:
        """The inverse of `bits`."""
        narrow = self.body.resize(bits, f"i{self.lanes}")
        return self.body.let("i1", f"bitcast {narrow} to <{self.lanes} x i1>", self.lanes)

    def reduce(self, how: str, vector: Operand) -> Operand:
        return self.body.call(vector.element, f"llvm.vector.reduce.{how}.{vector.suffix}", vector)

    def each_lane(
        self,
        bits: Operand,
        visit: Callable[[Operand], object],
        goes_on: Callable[[], Operand] = lambda: literal("i1", True),
    ) -> Operand:
        """Visits the lanes whose bits are set, while `goes_on`. Gives the bits that are left."""
        body = self.body

        def test(state: list[Operand]) -> Operand:
            return body.binary("and", body.compare("ne", state[0], bits.like(0)), goes_on())

        def step(state: list[Operand]) -> list[Operand]:
            [left] = state
            visit(body.intrinsic("cttz", left, literal("i1", True)))
            return [body.binary("and", left, body.binary("sub", left, left.like(1)))]

        return emit_loop(body, [bits], test, step)[0]

    def first_lane(self, mask: Operand | None) -> Operand:
        if mask is None:
            return literal("i32", 0)
        return self.body.intrinsic("cttz", self.bits(mask), literal("i1", True))
