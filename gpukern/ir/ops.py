"""The op table: for each op its types, its effect and its meaning in NumPy.

A type rule lists operands and results as letters. A capital is one type throughout the rule:

    S  any scalar              N  an integer, float32 or float64     I  an integer
    B  an integer or bool      F  float32 or float64                 V  any value
    C  any scalar but a 16-bit float                                 A  an array
    L  int64, which a pass may narrow to int32                       T  a tile

`b`, `i`, `u` and `l` are bool, int32, uint32 and int64. `?` is a result type chosen by the
builder's caller. `@` is a place in memory that holds an `E`: an array and an int64 index in range
for each axis or, once arrays are flattened, a pointer and an offset, counted in units of
`attribute` bytes. The address is a multiple of that unit. `*` is the operands of a message.
`+` repeats the letter before it.

An op of `ELEMENTWISE` also takes tiles of one shape, with or without scalars, and gives a tile of
that shape. Its rule then speaks of the elements. All threads of the block reach an op on tiles
together, and its other operands are the same in all of them, but for that of `tile_from_threads`.
"""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any

import numpy as np

from gpukern.errors import InternalError
from gpukern.ir import reference
from gpukern.ir.matrices import MatrixUnit
from gpukern.ir.messages import Message, Site
from gpukern.ir.nodes import Allocation, Arithmetic, Function
from gpukern.structs import dataclass
from gpukern.types import FLOAT32, INT8, INT32, Field, Scalar

WARP_SIZE = 32


class Effect(enum.Enum):
    PURE = "may be moved, repeated or dropped, and is defined for all operands"
    PARTIAL = "is defined only for some operands, so it stays behind the code that ensures them"
    READ = "reads memory"
    WRITE = "changes memory, or orders changes"
    CHECK = "may end the thread"
    WARP = "meets the other lanes of the warp"
    BLOCK = "meets the other threads of the block"


@dataclass(frozen=True)
class Row:
    operands: str
    results: str
    effect: Effect = Effect.PURE
    reference: Callable[..., Any] | None = None
    """The op over NumPy scalars and arrays, for constant folding and the sanitizer."""
    attribute: type | UnionType = NoneType
    neutral: Callable[[Scalar], float] | None = None
    """For a type, the operand that leaves the other one unchanged."""
    combines: str | None = None
    """The binary op that a reduction, a scan, an atomic update or a shuffle applies."""
    is_uniform: bool = False
    """Whether all the threads that meet at the op get the same result."""


def _row(rule: str, how: Effect | Callable[..., Any] = Effect.PURE, **more: Any) -> Row:
    """`how` is the op's effect or, for a pure one, its reference."""
    operands, _, results = rule.replace(" ", "").partition("->")
    if operands.startswith("@"):
        more["attribute"] = int | None
    if isinstance(how, Effect):
        return Row(operands, results, how, **more)
    return Row(operands, results, reference=how, **more)


def _reduction(scope: Effect, combines: str) -> Row:
    return _row("N -> N", scope, combines=combines, is_uniform=True)


def _along_axis(combines: str, ufunc: np.ufunc) -> Row:
    def reduce(tile: Any, axis: int) -> Any:
        return ufunc.reduce(tile, axis, tile.dtype)

    return _row("T -> ?", reduce, attribute=int, combines=combines)


def _least(type: Scalar) -> float:
    return -math.inf if type.is_float else type.limits[0]


def _greatest(type: Scalar) -> float:
    return math.inf if type.is_float else type.limits[1]


_FLAGGED = Arithmetic | None

EXACT: dict[str, Row] = {
    "add": _row("N N -> N", np.add, attribute=_FLAGGED, neutral=lambda type: -0.0),
    "sub": _row("N N -> N", np.subtract, attribute=_FLAGGED),
    "mul": _row("N N -> N", np.multiply, attribute=_FLAGGED, neutral=lambda type: 1),
    "div": _row("F F -> F", np.divide, attribute=_FLAGGED),
    "neg": _row("N -> N", np.negative),
    "abs": _row("N -> N", np.abs),
    "floordiv": _row("I I -> I", np.floor_divide),  # by zero it gives zero, as does mod
    "mod": _row("I I -> I", np.remainder),
    "udiv": _row("I I -> I", np.floor_divide),  # of operands proved not to be negative
    "urem": _row("I I -> I", np.remainder),
    # Under `FAST` these two may give either of two zeros, and any NaN for a NaN.
    "minimum": _row("N N -> N", np.minimum, attribute=_FLAGGED, neutral=_greatest),
    "maximum": _row("N N -> N", np.maximum, attribute=_FLAGGED, neutral=_least),
    "fmin": _row("F F -> F", np.fmin),
    "fmax": _row("F F -> F", np.fmax),
    "and": _row("B B -> B", np.bitwise_and),
    "or": _row("B B -> B", np.bitwise_or),
    "xor": _row("B B -> B", np.bitwise_xor),
    "not": _row("B -> B", np.invert),
    "shl": _row("I I -> I", np.left_shift),  # any count, negative too, as in NumPy
    "shr": _row("I I -> I", np.right_shift),
    "popc": _row("I -> I", reference.popc),
    "clz": _row("I -> I", reference.clz),
    "brev": _row("I -> I", reference.brev),
    "mulhi": _row("I I -> I", reference.mulhi),
    "eq": _row("C C -> b", np.equal),
    "ne": _row("C C -> b", np.not_equal),
    "lt": _row("C C -> b", np.less),
    "le": _row("C C -> b", np.less_equal),
    "select": _row("b V V -> V", np.where),
    "cast": _row("S -> ?", reference.cast),  # these two references also take the result type
    "bitcast": _row("S -> ?", reference.bitcast),  # never to or from bool
    "widen": _row("i -> l", lambda x: np.asarray(x, np.int64)),  # of a value far from wrapping
    "sqrt": _row("F -> F", np.sqrt, attribute=_FLAGGED),
    "fma": _row("F F F -> F", reference.fma),
    "floor": _row("F -> F", np.floor),
    "ceil": _row("F -> F", np.ceil),
    "trunc": _row("F -> F", np.trunc),
    "rint": _row("F -> F", np.rint),
    "copysign": _row("F F -> F", np.copysign),
    "rsqrt": _row("F -> F", reference.rsqrt),  # the one that is not exact: within 2 ulp
}
"""Scalar ops that every target has."""

PRIMITIVES: dict[str, Row] = {
    # These two round towards zero. The divisor is neither zero nor, if it is signed, -1.
    "truncdiv": _row("I I -> I", Effect.PARTIAL),
    "truncmod": _row("I I -> I", Effect.PARTIAL),
    # The count is less than the width, and not negative.
    "shift_left": _row("I I -> I", Effect.PARTIAL),
    "shift_right": _row("I I -> I", Effect.PARTIAL),
    "convert": _row("S -> ?", Effect.PARTIAL),  # never to bool; a float fits an integer type
    "fabs": _row("F -> F", np.abs),
    # An idle lane may hold LLVM's poison. This makes it some number, which a guard can test.
    "freeze": _row("I -> I", np.asarray),
}
"""The machine's own ops, in terms of which `lowering/expansions.py` writes some exact ones."""

_CIRCULAR = ("sin", "cos", "tan")
_EXPONENTIAL = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")
_HYPERBOLIC = ("sinh", "cosh", "tanh")
_SPECIAL = ("erf", "erfc", "gamma", "lgamma")

MATHS: dict[str, Row] = {
    **{name: _row("F -> F", getattr(np, name)) for name in (*_EXPONENTIAL, *_HYPERBOLIC)},
    **{
        f"a{name}": _row("F -> F", getattr(np, f"arc{name}")) for name in (*_CIRCULAR, *_HYPERBOLIC)
    },
    **{name: _row("F -> F", getattr(reference, name)) for name in (*_CIRCULAR, *_SPECIAL)},
    "atan2": _row("F F -> F", np.arctan2),
    "hypot": _row("F F -> F", np.hypot),
    "pow": _row("F F -> F", reference.power),
    "fmod": _row("F F -> F", np.fmod),
}
"""Scalar ops that come from the library where a target has none of its own."""

APPROXIMABLE = frozenset({"exp", "exp2", "log", "log2", "log10", "pow", *_CIRCULAR})
"""The maths that may be marked `FAST`, and then be written in terms of `NATIVE` ops."""
MATHS |= {name: dataclasses.replace(MATHS[name], attribute=_FLAGGED) for name in APPROXIMABLE}

NATIVE: dict[str, Row] = {
    f"native_{name}": _row("F -> F", getattr(np, name)) for name in ("exp2", "log2", "sin", "cos")
}
"""A GPU's approximate instructions, for float32. They may take subnormals for zero."""

POSITION: dict[str, Row] = {
    # The attribute is the axis.
    "thread_index": _row("-> L", attribute=int),
    "block_index": _row("-> L", attribute=int),
    "block_dim": _row("-> L", attribute=int),
    "grid_dim": _row("-> L", attribute=int),
    # `block_index * operand + thread_index`, where the operand is the block's size. Passes make it.
    "global_id": _row("L -> L", attribute=int),
    # `gk.grid(rank)[axis]` and `gk.gridsize(rank)[axis]`. The attribute is (axis, rank).
    "global_index": _row("-> l", attribute=tuple),
    "global_size": _row("-> l", attribute=tuple),
    # The thread's linear index in its block, x fastest, modulo the warp size.
    "lane": _row("-> l"),
}

ARRAYS: dict[str, Row] = {
    "allocate": _row("-> ?", attribute=Allocation),
    # These four work on the axis that is their attribute.
    "extent": _row("A -> l", attribute=int),
    "stride": _row("A -> l", attribute=int),  # in bytes
    "subarray": _row("A l -> ?", attribute=int),  # at an index in range
    "slice": _row("A l l l -> A", attribute=int),  # start, length and step, in range
    "permute": _row("A -> ?", attribute=tuple),  # for each axis an old one, or None for a new one
    "field": _row("A -> ?", attribute=Field),  # its shape adds axes at the end
    # Another element type. If its size differs the last axis is contiguous, and is rescaled.
    "reinterpret": _row("A -> ?"),
    "strided": _row("A l l -> ?"),  # with one more axis, of this length and this stride in bytes
    "borrow": _row("A -> ?", attribute=tuple),  # the same array as a temporary, of this shape
    "may_share": _row("A V -> b"),  # false only for arrays that are known to be apart
    "distance": _row("A V -> l"),  # in bytes, from the start of one to that of the other
}

ATOMICS: dict[str, Row] = {
    # Relaxed, on 32 and 64 bits (add and exch also on 16-bit floats). All but store give the old
    # value. min and max are Python's min(old, new) and max(old, new); cas compares bits.
    **{
        f"atomic_{name}": _row("@ E -> E", Effect.WRITE, combines=name)
        for name in ("add", "and", "or", "xor")
    },
    "atomic_min": _row("@ E -> E", Effect.WRITE, combines="minimum"),
    "atomic_max": _row("@ E -> E", Effect.WRITE, combines="maximum"),
    "atomic_exch": _row("@ E -> E", Effect.WRITE),
    "atomic_cas": _row("@ E E -> E", Effect.WRITE),
    "atomic_load": _row("@ -> E", Effect.WRITE),
    "atomic_store": _row("@ E ->", Effect.WRITE),
}

SHUFFLES: dict[str, Row] = {
    # The operand is the lane to read, or is combined with one's own lane to give it. A shuffle from
    # a lane that does not take part gives one's own value.
    "shuffle": _row("S L -> S", Effect.WARP),
    "shuffle_up": _row("S L -> S", Effect.WARP, combines="sub"),
    "shuffle_down": _row("S L -> S", Effect.WARP, combines="add"),
    "shuffle_xor": _row("S L -> S", Effect.WARP, combines="xor"),
}

REDUCTIONS: dict[str, Row] = {
    "block_sum": _reduction(Effect.BLOCK, "add"),
    "block_prod": _reduction(Effect.BLOCK, "mul"),
    "block_min": _reduction(Effect.BLOCK, "minimum"),
    "block_max": _reduction(Effect.BLOCK, "maximum"),
    # A warp's lanes are combined as a tree: those 16 apart first, then 8, 4, 2 and 1.
    "warp_sum": _reduction(Effect.WARP, "add"),
    "warp_prod": _reduction(Effect.WARP, "mul"),
    "warp_min": _reduction(Effect.WARP, "minimum"),
    "warp_max": _reduction(Effect.WARP, "maximum"),
}

CONVERGED = ("converged",)
"""The attribute of a barrier in a kernel whose threads never end before others. Those that skip a
block's op wait for it where their paths join, as `passes/converge.py` makes them on any device."""

COLLECTIVES: dict[str, Row] = {
    # Over the threads of the block that have not ended, or the lanes that reach the op together.
    "barrier": _row("->", Effect.BLOCK, attribute=tuple | None),
    "barrier_count": _row("b -> i", Effect.BLOCK, is_uniform=True),
    "block_cumsum": _row("N -> N", Effect.BLOCK, combines="add"),
    "syncwarp": _row("->", Effect.WARP),
    "ballot": _row("b -> u", Effect.WARP, is_uniform=True),
    **SHUFFLES,
    **REDUCTIONS,
}

TILE_REDUCTIONS: dict[str, Row] = {
    # Of elements of class N, in any order. The axis goes, so a tile of rank 1 gives a scalar.
    "tile_sum": _along_axis("add", np.add),
    "tile_prod": _along_axis("mul", np.multiply),
    "tile_min": _along_axis("minimum", np.minimum),
    "tile_max": _along_axis("maximum", np.maximum),
}

TILE_ACCESSES: dict[str, Row] = {
    # The array has the tile's rank and element, and an offset for each axis follows it. Any offset
    # is valid: beyond an edge a load gives its last operand, and the others do nothing. Each comes
    # after all earlier accesses of its block, and before all later ones. It is no barrier between
    # the accesses that threads make for themselves.
    "tile_load": _row("A l+ S -> ?", Effect.READ),
    "tile_store": _row("A l+ T ->", Effect.WRITE),
    "tile_atomic_add": _row("A l+ T ->", Effect.WRITE, combines="add"),  # as `atomic_add`
}

TILES: dict[str, Row] = {
    # These four references also take the result's shape.
    "tile_splat": _row("S -> ?", np.broadcast_to),
    "tile_arange": _row("-> ?", lambda shape: np.arange(shape[0], dtype=np.int32)),
    "tile_broadcast": _row("T -> ?", np.broadcast_to),  # stretches axes of 1, and keeps the rank
    "tile_reshape": _row("T -> ?", np.reshape),  # adds or drops one axis of 1
    "tile_transpose": _row("T -> ?", np.transpose),  # of rank 2
    # `c + a @ b` of rank 2, in any order, in the type of `c`: `accumulator` of that of `a` and `b`.
    # Only under `FAST` may float32 factors be rounded to fewer bits.
    "tile_matmul": _row("T T T -> ?", reference.matmul, attribute=_FLAGGED),
    # Element `n` belongs to thread `n` of the block, counted with x fastest.
    "tile_from_threads": _row("S -> ?", Effect.BLOCK, is_uniform=True),
    "tile_to_threads": _row("T -> ?", Effect.BLOCK),
    **TILE_REDUCTIONS,
    **TILE_ACCESSES,
}
"""What is done with tiles besides `ELEMENTWISE`. They are all lowered before `flatten`."""

DERIVATION: dict[str, Row] = {
    "stop_gradient": _row("S -> S"),  # the same number, with no derivative of any order
    # These three concern only the derivative being taken, and not those taken of its kernel.
    "hold": _row("S -> S"),  # the same number, with no derivative
    "variation": _row("S -> S"),  # zero, with the operand's derivative
    "attach": _row("S S -> S"),  # the first operand, with the derivative of the second
    "scale": _row("F F -> F", attribute=_FLAGGED),  # a product, in which zero times anything is 0
    # The product of an adjoint and a tile that may be narrower, in either order. The attribute has
    # the adjoint's position, and the mode of `tile_matmul`.
    "tile_scale": _row("T T -> ?", attribute=tuple),
    "take": _row("@ -> E", Effect.WRITE),  # exchanges for zero an adjoint that others may take too
    "apply": _row("* -> ?+", attribute=Function),  # a call that computes numbers from numbers
}
"""The ops that exist only while a kernel is differentiated."""

MATRICES: dict[str, Row] = {
    # The words of `a`, those of `b` and the elements of `c` give those of `c + a @ b`. Every lane
    # that the unit needs exists.
    "mma": _row("* -> ?+", Effect.WARP, attribute=MatrixUnit),
    # One, two or four matrices of 8 rows of 16 bytes in shared memory, a word of each for a lane.
    # Lane `8 * j + r` names row `r` of matrix `j`, and lane `n` gets word `n % 4` of row `n // 4`.
    "load_matrix": _row("@ -> u+", Effect.WARP),
    "load_matrix_transposed": _row("@ -> u+", Effect.WARP),  # as if of 16-bit elements
}
"""The ops of `Traits.matrix_units` and `Traits.loads_matrices`. They change nothing in memory."""

COPIES: dict[str, Row] = {
    # From global to shared memory, 4, 8 or 16 bytes, and both addresses are multiples of that
    # constant. The last operand says how many are read; the rest are zeros. If none is read, the
    # source need not be in range.
    "copy_async": _row("@ @ i i ->", Effect.WRITE),
    "commit_copies": _row("->", Effect.WRITE),  # groups the thread's copies since the last
    "await_copies": _row("->", Effect.WRITE, attribute=int),  # until only so many groups are left
}
"""The ops of `Traits.copies_async`. A copy lands at some time before its group is awaited."""

VECTORS: dict[str, Row] = {
    # Adjacent numbers of any type, from an address that is a multiple of their total size.
    "load_vector": _row("@ -> S+", Effect.READ),
    "store_vector": _row("@ S+ ->", Effect.WRITE),
}

INTERNAL: dict[str, Row] = {
    **NATIVE,
    **MATRICES,
    **COPIES,
    **VECTORS,
    "pack": _row("S+ -> u"),  # numbers that fill a word, the first in the lowest bits
    "unpack": _row("u -> ?", attribute=int),  # one of them, by its position
    **DERIVATION,
    # Fills the mailbox as a failed check does, and goes on.
    "report": _row("* ->", Effect.WRITE, attribute=Site),
    "failed": _row("-> b", Effect.WRITE),  # whether the mailbox has been filled
    "signal_host": _row("@ ->", Effect.WRITE),  # raises the flag that the word there points to
    # A call of a pure library function that is not inlined. `*` is the function's parameters.
    "invoke": _row("* -> ?", attribute=Function),
    # On `cpu`, a function of vector loops that has so many lanes, and runs once for the block. Only
    # the first thread reaches it, unless all do the same: the block then runs as one thread.
    "routine": _row("i * ->", Effect.WRITE, attribute=Function),
    "pointer": _row("l -> ?"),  # in a routine, to an `address` that it was given
    "written_address": _row("@ -> l"),  # an `address` through which a routine writes
    "prefetch": _row("@ ->", Effect.WRITE),  # a hint, for which the place need not be in range
    "address": _row("@ -> l"),  # only its alignment, and its distance from another, have a meaning
    "volatile_load": _row("@ -> E", Effect.READ),  # is done just once, and where it stands
    "opaque": _row("i -> i"),  # the same number, of which LLVM then knows nothing
    "advance": _row("V -> V", attribute=int),  # a pointer, moved on by so many bytes
    "global_offset": _row("-> I", attribute=int),  # OpenCL's, along an axis; always zero
}
"""The ops that only passes and lowering make."""

OPS: dict[str, Row] = {
    **EXACT,
    **PRIMITIVES,
    **MATHS,
    **POSITION,
    **ARRAYS,
    **ATOMICS,
    **COLLECTIVES,
    **TILES,
    **INTERNAL,
    "load": _row("@ -> E", Effect.READ),
    "store": _row("@ E ->", Effect.WRITE),
    "fence": _row("->", Effect.WRITE),
    "print": _row("* ->", Effect.WRITE, attribute=Message),  # with its line end
    # Raises unless the condition holds. Without a site, it ends the thread in silence.
    "check": _row("b * ->", Effect.CHECK, attribute=Site | None),
    # An index as written and an extent give the index in range: a negative one wraps. The site's
    # message takes the two operands; without a site, nothing is checked.
    "index": _row("I L -> L", Effect.CHECK, attribute=Site | None),
}

EFFECTS = {name: row.effect for name, row in OPS.items()}
PURE = frozenset(name for name, effect in EFFECTS.items() if effect is Effect.PURE)
COSTLY = frozenset({"div", "floordiv", "mod", "sqrt", "rsqrt", "invoke"})
"""The ops, maths apart, that take many times as long as an addition."""
COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
ACCESSES = frozenset({"load", "store", "take", *ATOMICS})
ALL_ACCESSES = frozenset({*ACCESSES, *TILE_ACCESSES})
WRITES = ALL_ACCESSES - {"load", "atomic_load", "tile_load"}
WRITES |= {"store_vector", "copy_async", "written_address"}
ADDRESSES = frozenset({"address", "written_address"})
ELEMENTWISE = frozenset({*EXACT, *MATHS, *DERIVATION}) - {"take", "tile_scale"}
"""The scalar ops that apply to tiles too."""


def combiner(name: str) -> str:
    """The binary op that an op's row says it applies."""
    if (combines := OPS[name].combines) is None:
        raise InternalError(f"{name} combines nothing")
    return combines


def accumulator(factor: Scalar) -> Scalar | None:
    """The type in which `tile_matmul` sums products of a type, or `None` if it takes no such."""
    if factor.is_half:
        return FLOAT32
    return INT32 if factor is INT8 else factor if factor.bits >= 32 else None


def neutral(name: str, type: Scalar) -> float:
    """The operand with which a thread takes no part in a reduction or a scan."""
    if (value_for := OPS[combiner(name)].neutral) is None:
        raise InternalError(f"{name} has no neutral value")
    return value_for(type)
