"""The IR builder as typing rules use it: with the kernel's options, checks and warnings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gpukern import ir
from gpukern.captures import Reader
from gpukern.errors import Advice, PrecisionWarning
from gpukern.frontend.terms import Instance, Number, Real, Term, leaves
from gpukern.frontend.terms.promotion import Promotion
from gpukern.frontend.terms.sizes import LaunchSizes, SizedValue, derive
from gpukern.ir.ops import APPROXIMABLE
from gpukern.signature import Options
from gpukern.structs import dataclass
from gpukern.types import FLOAT32, FLOAT64, INT64, Scalar, Type

Rule = Callable[..., Term]
"""The meaning of a function in a kernel. It takes the `Emitter`, then the arguments as terms."""

_FLOAT_MODES = {False: ir.Arithmetic.CONTRACT, True: ir.Arithmetic.FAST, "strict": None}
_RELAXED = frozenset({"add", "sub", "mul", "div", "sqrt"})


@dataclass(frozen=True)
class Dialect:
    """What may differ between kernel languages. The defaults are gpukern's own."""

    binary: Callable[[str, Emitter, Term, Term], Number]
    unary: Callable[[str, Emitter, Term], Number]
    compare: Callable[[str, Emitter, Term, Term], Number]
    rule_for: Callable[[Any], Rule | None]
    promotion: type[Promotion] = Promotion
    stand_in: Callable[[Any], Any] = lambda value: value
    """What a kernel sees of an object from outside it."""
    position_type: Scalar | None = None
    """The type of `threadIdx.x` and its like, if they are not Python ints."""
    merges_integers_as_floats: bool = False
    """Whether a variable that may be an int64 or a uint64 becomes a float, rather than an error."""
    calls_special_methods: bool = True
    """Whether operators and builtins defer to the methods of a subclass of `tuple`."""
    unwraps_single_records: bool = False
    """Whether an argument that is an array of records with no axes is seen as its one record."""
    overlap_buffer_bytes: int = 0
    """The most that `a[...] = b` copies aside when the two may overlap. More is an error."""
    takes_0d_index_as_integer: bool = False
    """Whether a row that a 0-d array picks is a view. In NumPy it is a copy."""
    index_error_suffix: str = ""
    array_operator: Callable[[str, Emitter, Sequence[Term], bool], Term] | None = None
    """An operator on arrays, if it is not that of numbers at each index. It takes the name of the
    operator's ufunc, the operands, and whether it is in place."""
    array_method: Callable[[str], Rule | None] = lambda name: None
    """The rule of a method of arrays, if it is not gpukern's own."""


class Instances(Protocol):
    """What a rule needs of `syntax/heap.py` to choose between instances that can be changed."""

    def opened(self, term: Term) -> Term: ...

    def closed(self, term: Term) -> Term: ...


class Unreachable(Exception):
    """Unwinds the translation of a path that no thread goes on along, as after `raise`."""


class Emitter(ir.Builder):
    """Builds one IR function. A `CompileError` raised with no span gets the current one."""

    call_term: Callable[[Term, list[Term], dict[str, Term], str], Term]
    """Calls a function, by some name, from the body that is being translated."""
    heap: Instances
    captured_contents: Callable[[Any], Instance]
    """Reads the attributes of a dataclass from outside the kernel."""

    def __init__(
        self,
        options: Options,
        dialect: Dialect,
        call_library: Rule,
        reader: Reader,
        sizes: LaunchSizes | None = None,
    ) -> None:
        super().__init__()
        self.reader = reader
        self.sizes = sizes
        self.options = options
        self.dialect = dialect
        self.promotion = dialect.promotion(options.default_float or FLOAT64)
        self.advice: list[Advice] = []
        self.allocations: list[ir.Allocation] = []
        self.expressions = 0
        self.target = ""
        """The variable being assigned, after which a new array is named."""
        self.definitions: dict[ir.Value, ir.Op] = {}
        self.bounds: dict[ir.Value, tuple[int, int]] = {}
        """What is known of the integers that stand for the elements of tiles, for warnings."""
        self._call_library = call_library
        self._float_mode = _FLOAT_MODES[options.fastmath]

    def define(
        self, name: str, operands: tuple[ir.Value, ...], result: ir.Value, attribute: ir.Attribute
    ) -> ir.Value:
        op = self.definitions[result] = ir.Op(name, operands, (result,), attribute, self.span)
        self.statements.append(op)
        return result

    def result_of(self, name: str, operands: tuple[ir.Value, ...], type: Type) -> ir.Value:
        size = derive(name, operands, type)
        return SizedValue(type, size) if size else ir.Value(type)

    def compute(self, name: str, *operands: ir.Value) -> ir.Value:
        """An op on operands of one type. One on 16-bit floats runs in float32 and rounds back."""
        type = operands[0].scalar
        if not type.is_float:
            return self.op(name, *operands)
        is_approximate = name in APPROXIMABLE and self._float_mode is ir.Arithmetic.FAST
        mode = self._float_mode if name in _RELAXED or is_approximate else None
        if not type.is_half:
            return self.op(name, *operands, attribute=mode)
        result = self.op(name, *map(self.widen, operands), attribute=mode)
        return self.cast(result, type) if result.type is FLOAT32 else result

    def widen(self, value: ir.Value) -> ir.Value:
        return self.cast(value, FLOAT32) if value.scalar.is_half else value

    def stop_gradient(self, value: ir.Value) -> ir.Value:
        """The same number, through which no derivative passes."""
        may_vary = value.scalar.is_float and not isinstance(value, ir.Constant)
        if may_vary and self.options.is_differentiated:
            return self.op("stop_gradient", value)
        return value

    def against(self, name: str, value: ir.Value, number: Any) -> ir.Value:
        """An op whose second operand is a constant of the first one's type."""
        return self.compute(name, value, ir.constant(value.scalar, number))

    def library(self, function: Callable[..., Any], *arguments: Term) -> Term:
        """Calls one of gpukern's own functions that are written in the kernel language."""
        return self._call_library(self, function, *arguments)

    def site(self, exception: type[BaseException], *parts: str | ir.Value) -> ir.Site | None:
        """Where an implicit check reports, if those are on."""
        if not self.options.checks:
            return None
        message = tuple(p if isinstance(p, str) else ir.Hole(p.scalar, True) for p in parts)
        return ir.Site(exception, ir.Message(message), self.span)

    def require(
        self, condition: ir.Value, exception: type[BaseException], *parts: str | ir.Value
    ) -> None:
        """An implicit check. The parts are the text and the values of its message."""
        if site := self.site(exception, *parts):
            values = [part for part in parts if not isinstance(part, str)]
            self.effect("check", condition, *values, attribute=site)

    def require_non_negative(self, value: ir.Value, *parts: str | ir.Value) -> None:
        if self.options.checks and value.scalar.kind == "i":
            self.require(self.op("le", ir.constant(value.scalar, 0), value), ValueError, *parts)

    def advise(self, message: str) -> None:
        self.advice.append(Advice(PrecisionWarning, message, self.span))

    def count(self, stop: ir.Value, body: Callable[[ir.Value], object]) -> None:
        """`for index in range(stop): body(index)`."""
        counter = ir.Counter(ir.Value(INT64), ir.ZERO, stop, ir.ONE)

        def run(_: object) -> tuple[()]:
            body(counter.index)
            return ()

        self.loop((), lambda _: ir.TRUE, run, counter)

    def call(self, function: Callable[..., Any], *operands: ir.Value) -> list[ir.Value]:
        """A library function of real scalars, with 16-bit floats widened. Gives its results."""
        return leaves(self.library(function, *(Real(self.widen(each)) for each in operands)))
