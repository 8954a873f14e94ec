"""The op table: for each op its types, its effect and its meaning in NumPy.

A type rule lists operands and result as letters. A capital is one type throughout the rule:

    S  any scalar              N  an integer, float32 or float64     I  an integer
    B  an integer or bool      F  float32 or float64                 V  any value
    C  any scalar but a 16-bit float                                 A  an array

`b`, `i`, `u` and `l` are bool, int32, uint32 and int64. `?` is a result type chosen by the
builder's caller. `@` is a place in memory that holds an `E`: an array and an int64 index in range
for each axis or, once arrays are flattened, a pointer and an offset, counted in units of
`attribute` bytes. The address is a multiple of that unit. `*` is the operands of a message.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.ir import reference

WARP_SIZE = 32


class Effect(enum.Enum):
    PURE = "may be moved, repeated or dropped, and is defined for all operands"
    READ = "reads memory"
    WRITE = "changes memory, or orders changes"
    CHECK = "may end the thread"
    WARP = "meets the other lanes of the warp"
    BLOCK = "meets the other threads of the block"


class Arithmetic(enum.Enum):
    """The attribute of an arithmetic op; `None` is IEEE for floats and wrapping for integers."""

    CONTRACT = "contract"
    FAST = "fast"
    NO_WRAP = "no_wrap"


@dataclass(frozen=True)
class Row:
    operands: str
    result: str
    effect: Effect = Effect.PURE
    reference: Callable[..., Any] | None = None


def _row(rule: str, how: Effect | Callable[..., Any] = Effect.PURE) -> Row:
    operands, _, result = rule.replace(" ", "").partition("->")
    if isinstance(how, Effect):
        return Row(operands, result, how)
    return Row(operands, result, reference=how)


EXACT: dict[str, Row] = {
    "add": _row("N N -> N", np.add),
    "sub": _row("N N -> N", np.subtract),
    "mul": _row("N N -> N", np.multiply),
    "div": _row("F F -> F", np.divide),
    "neg": _row("N -> N", np.negative),
    "abs": _row("N -> N", np.abs),
    "floordiv": _row("I I -> I", np.floor_divide),  # by zero it gives zero, as does mod
    "mod": _row("I I -> I", np.remainder),
    "udiv": _row("I I -> I", np.floor_divide),  # of operands proved not to be negative
    "urem": _row("I I -> I", np.remainder),
    "minimum": _row("N N -> N", np.minimum),
    "maximum": _row("N N -> N", np.maximum),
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
    "sqrt": _row("F -> F", np.sqrt),
    "fma": _row("F F F -> F", reference.fma),
    "floor": _row("F -> F", np.floor),
    "ceil": _row("F -> F", np.ceil),
    "trunc": _row("F -> F", np.trunc),
    "rint": _row("F -> F", np.rint),
    "copysign": _row("F F -> F", np.copysign),
    "rsqrt": _row("F -> F", reference.rsqrt),  # the one that is not exact: within 2 ulp
}
"""Scalar ops that every target has."""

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
    "pow": _row("F F -> F", np.power),
    "fmod": _row("F F -> F", np.fmod),
}
"""Scalar ops that come from the library where a target has none of its own."""

POSITION: dict[str, Row] = {
    # The attribute is the axis. Passes may narrow a result to int32.
    "thread_index": _row("-> l"),
    "block_index": _row("-> l"),
    "block_dim": _row("-> l"),
    "grid_dim": _row("-> l"),
    # `gk.grid(rank)[axis]` and `gk.gridsize(rank)[axis]`. The attribute is (axis, rank).
    "global_index": _row("-> l"),
    "global_size": _row("-> l"),
    # The thread's linear index in its block, x fastest, modulo the warp size.
    "lane": _row("-> l"),
}

ARRAYS: dict[str, Row] = {
    "allocate": _row("-> ?"),  # attribute: the Allocation
    "extent": _row("A -> l"),  # attribute: the axis
    "stride": _row("A -> l"),  # in bytes; attribute: the axis
    "subarray": _row("A l -> ?"),  # fixes the attribute's axis at an index in range
    "slice": _row("A l l l -> A"),  # start, length and step, in range; attribute: the axis
    "permute": _row("A -> ?"),  # attribute: for each axis of the result an old one, or None for new
    "field": _row("A -> ?"),  # attribute: a Field, whose shape adds axes at the end
    # Another element type. If its size differs the last axis is contiguous, and is rescaled.
    "reinterpret": _row("A -> ?"),
}

ATOMICS: dict[str, Row] = {
    # Relaxed, on 32 and 64 bits (add also on 16-bit floats). All but store give the old value.
    # min and max are Python's min(old, new) and max(old, new); cas compares bits.
    **{
        f"atomic_{name}": _row("@ E -> E", Effect.WRITE)
        for name in ["add", "min", "max", "and", "or", "xor", "exch"]
    },
    "atomic_cas": _row("@ E E -> E", Effect.WRITE),
    "atomic_load": _row("@ -> E", Effect.WRITE),
    "atomic_store": _row("@ E ->", Effect.WRITE),
}

COLLECTIVES: dict[str, Row] = {
    "barrier": _row("->", Effect.BLOCK),
    "barrier_count": _row("b -> i", Effect.BLOCK),
    # Over the threads that have not ended. min and max propagate NaN, as NumPy's do.
    **{f"block_{name}": _row("N -> N", Effect.BLOCK) for name in ["sum", "min", "max", "cumsum"]},
    # Over the lanes that reach the op together; a shuffle from any other gives one's own value.
    "syncwarp": _row("->", Effect.WARP),
    "ballot": _row("b -> u", Effect.WARP),
    **{f"shuffle{how}": _row("S l -> S", Effect.WARP) for how in ("", "_up", "_down", "_xor")},
    # Floats are added as a tree: lanes 16 apart first, then 8, 4, 2 and 1.
    **{f"warp_{name}": _row("N -> N", Effect.WARP) for name in ["sum", "min", "max"]},
}

OPS: dict[str, Row] = {
    **EXACT,
    **MATHS,
    **POSITION,
    **ARRAYS,
    **ATOMICS,
    **COLLECTIVES,
    "load": _row("@ -> E", Effect.READ),
    "store": _row("@ E ->", Effect.WRITE),
    "fence": _row("->", Effect.WRITE),
    "print": _row("* ->", Effect.WRITE),  # attribute: the Message, with its line end
    # Raises unless the condition holds. Attribute: the Site, or None to end the thread in silence.
    "check": _row("b * ->", Effect.CHECK),
    # An index as written and an extent give the index in range: a negative one wraps. Attribute:
    # the Site, whose message takes the two operands, or None with checks off.
    "index": _row("I l -> l", Effect.CHECK),
    # Passes alone make the rest.
    "report": _row("* ->", Effect.WRITE),  # fills the mailbox as a failed check does, and goes on
    "failed": _row("-> b", Effect.WRITE),  # whether the mailbox has been filled
    "prefetch": _row("@ ->", Effect.WRITE),  # a hint, for which the place need not be in range
    "address": _row("@ -> l"),  # only its alignment has a meaning
}

EFFECTS = {name: row.effect for name, row in OPS.items()}
PURE = frozenset(name for name, effect in EFFECTS.items() if effect is Effect.PURE)
COSTLY = frozenset({"div", "floordiv", "mod", "sqrt", "rsqrt"})
"""The exact ops that take many times as long as an addition."""
ACCESSES = frozenset({"load", "store", *ATOMICS})
WRITES = ACCESSES - {"load", "atomic_load"}
