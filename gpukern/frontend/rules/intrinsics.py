"""The rules for `gk.*`: positions, memory, barriers, collectives, bits, random numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpukern import ir
from gpukern import language as gk
from gpukern.errors import CompileError
from gpukern.frontend import limits
from gpukern.frontend.rules import elementwise
from gpukern.frontend.rules.atomics import ATOMICS
from gpukern.frontend.terms import (
    NONE,
    Instance,
    List,
    Literal,
    Number,
    Real,
    Static,
    Table,
    Term,
    Tuple,
    describe,
    is_numeric,
    map_leaves,
    python,
    real,
)
from gpukern.frontend.terms.conversions import (
    allocate,
    as_element,
    as_int64,
    as_integer,
    as_known_int,
    as_number,
    as_real,
    cast,
    cast_real,
    convert,
    truth,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.mistakes import hint_for_operand
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.sizes import value_of
from gpukern.frontend.terms.small_arrays import computed, elements, is_array, number_or_array
from gpukern.ir.ops import REDUCTIONS, combiner
from gpukern.library import folds, random
from gpukern.types import FLOAT32, FLOAT64, INT32, INT64, UINT64, Space

_FLOAT32 = Static(np.float32)
_MOST_AXES = 32


def position(emitter: Emitter, name: str, attribute: ir.Attribute = None) -> Term:
    size = None
    if name == "block_dim" and emitter.sizes and isinstance(attribute, int):
        size = emitter.sizes.block_size(attribute)
    return python(emitter.define(name, (), value_of(size), attribute))


def _grid(name: str, emitter: Emitter, ndim: Term) -> Term:
    rank = as_known_int(ndim, "the number of dimensions")
    if not 1 <= rank <= _MOST_AXES:
        hint = "Give the number of dimensions, not a size: i = gk.grid(1), or i, j = gk.grid(2)."
        raise CompileError(f"a grid cannot have {rank} dimensions", hint=hint)
    items = tuple(position(emitter, name, (axis, rank)) for axis in range(rank))
    return items[0] if rank == 1 else Tuple(items)


def _array(space: Space, emitter: Emitter, shape: Term, dtype: Term) -> Term:
    name = "shared" if space is Space.SHARED else "local"
    hint = "Use a literal, a global, or a parameter annotated with gk.Const."
    if space is Space.SHARED:
        hint += (
            " For a size chosen at the launch, write gk.shared.array(0, dtype) and launch with "
            "kern[grid, block, 0, shared_bytes]."
        )
    items = shape.items if isinstance(shape, Tuple) else (shape,)
    extents = tuple(as_known_int(item, f"the shape of a {name} array", hint) for item in items)
    if any(extent < 0 for extent in extents):
        raise CompileError(f"the shape of a {name} array cannot be negative: {extents}")
    element = as_element(emitter, dtype, f"gk.{name}.array()")
    is_dynamic = space is Space.SHARED and extents == (0,)
    allocation = ir.Allocation(space, element, None if is_dynamic else extents, emitter.target)
    if not is_dynamic:
        note_allocation(emitter, allocation)
    return allocate(emitter, allocation)


def note_allocation(emitter: Emitter, allocation: ir.Allocation) -> ir.Allocation:
    """Counts a shared or local array towards the limits."""
    emitter.allocations.append(allocation)
    total = sum(each.nbytes for each in emitter.allocations if each.space is allocation.space)
    is_local = allocation.space is Space.PRIVATE
    limit = limits.LOCAL_BYTES if is_local else limits.ARRAY_BYTES
    if total > limit:
        name = "local" if is_local else "shared"
        raise CompileError(
            f"the {name} arrays take {total} bytes, more than the limit of {limit}",
            hint="Pass a scratch array as an argument, with a row for each thread or block.",
        )
    return allocation


def _effect(name: str, emitter: Emitter) -> Term:
    emitter.effect(name)
    return NONE


def _count(emitter: Emitter, predicate: Term) -> Term:
    return python(emitter.cast(emitter.op("barrier_count", truth(emitter, predicate)), INT64))


def _ballot(emitter: Emitter, predicate: Term) -> Term:
    return python(emitter.cast(emitter.op("ballot", truth(emitter, predicate)), INT64))


def _any(vote: str, emitter: Emitter, predicate: Term) -> Term:
    return python(emitter.against("ne", emitter.op(vote, truth(emitter, predicate)), 0))


def _all(vote: str, emitter: Emitter, predicate: Term) -> Term:
    dissent = emitter.op(vote, emitter.op("not", truth(emitter, predicate)))
    return python(emitter.against("eq", dissent, 0))


def _by_element(emitter: Emitter, array: Term, rule: Callable[[Term], Term], what: str) -> Term:
    """A collective op on each element. All threads must agree on how many there are."""
    small = number_or_array(computed(emitter, *elements(emitter, array, what)))
    return elementwise.apply(emitter, rule, [small], what)


def _shuffle(name: str, emitter: Emitter, value: Term, lane: Term) -> Term:
    if isinstance(value, Tuple) and not is_numeric(value):
        items = (_shuffle(name, emitter, item, lane) for item in value.items)
        return Tuple(tuple(items), value.label)
    if is_array(value):
        return _by_element(emitter, value, lambda x: _shuffle(name, emitter, x, lane), "a shuffle")
    if not is_numeric(value):
        problem = f"a shuffle moves numbers, small arrays and tuples of them, not {describe(value)}"
        raise CompileError(problem, hint=hint_for_operand(value))
    source = as_int64(emitter, lane, "a shuffle's lane")
    return map_leaves(value, lambda leaf: emitter.op(name, leaf, source))


def _reduce(name: str, emitter: Emitter, value: Term) -> Term:
    what, is_arithmetic = f"gk.{name.replace('_', '.')}()", combiner(name) in ("add", "mul")
    if is_array(value):
        return _by_element(emitter, value, partial(_reduce, name, emitter), what)
    number = (as_number if is_arithmetic else as_real)(emitter, value, what)
    kind = emitter.promotion.kind(number)
    part = kind.part
    if part.is_float:
        working = Kind(FLOAT32) if part.is_half else kind
    elif is_arithmetic:
        working = kind = Kind(UINT64 if part.kind == "u" else INT64, kind.weak)
    else:
        working = kind if part.bits >= 32 else Kind(INT32)
    operand = cast(emitter, number, working._replace(weak=False))
    if kind.is_complex and combiner(name) != "add":  # only a sum can take each part by itself
        fold = folds.fold_block if ir.OPS[name].effect is ir.Effect.BLOCK else folds.fold_warp
        total = emitter.library(fold, operand, Static(ir.OPS[combiner(name)].reference))
    else:
        total = map_leaves(operand, lambda leaf: emitter.op(name, leaf))
    assert isinstance(total, Number)
    return cast(emitter, total, kind)


def _on_floats(name: str, emitter: Emitter, *operands: Term) -> Term:
    numbers = [as_real(emitter, each, f"gk.{name}()") for each in operands]
    kind = emitter.promotion.quotient(emitter.promotion.common(*numbers))
    values = (cast_real(emitter, number, kind.part) for number in numbers)
    return real(emitter.compute(name, *values), kind.weak)


def _integers(name: str, emitter: Emitter, *operands: Term) -> tuple[list[ir.Value], bool]:
    """The operands in their common integer type, and whether they are all Python ints."""
    numbers = [as_integer(emitter, each, f"gk.{name}()") for each in operands]
    kind = emitter.promotion.common(*numbers)
    if not kind.part.is_integer:
        given = " and ".join(map(describe, numbers))
        hint = "Convert with np.uint32, np.uint64 or another integer type."
        raise CompileError(f"gk.{name}() is not defined for {given}", hint=hint)
    to = cast_real if len(numbers) == 1 and isinstance(numbers[0], Literal) else convert
    return [to(emitter, number, kind.part) for number in numbers], kind.weak


def _on_bits(name: str, emitter: Emitter, *operands: Term) -> Term:
    values, weak = _integers(name, emitter, *operands)
    return real(emitter.op(name, *values), weak)


def _count_bits(name: str, emitter: Emitter, x: Term) -> Term:
    (value,), _ = _integers(name, emitter, x)
    if name == "ffs":
        lowest = emitter.op("and", value, emitter.op("neg", value))
        count = emitter.op(
            "sub", ir.constant(value.scalar, value.scalar.bits), emitter.op("clz", lowest)
        )
    else:
        count = emitter.op(name, value)
    return python(emitter.cast(count, INT64))


def _random_key(emitter: Emitter, *terms: Term) -> list[Term]:
    numbers = [as_integer(emitter, term, "a random number's seed or counter") for term in terms]
    return [Real(cast_real(emitter, number, UINT64)) for number in numbers]


def _random_bits(emitter: Emitter, seed: Term, counter: Term) -> Term:
    return emitter.library(random.bits, *_random_key(emitter, seed, counter))


def _random_float(
    function: Callable[..., Any],
    emitter: Emitter,
    seed: Term,
    counter: Term,
    dtype: Term = _FLOAT32,
) -> Term:
    what = f"gk.random.{function.__name__}()"
    element = as_element(emitter, dtype, what)
    if element not in (FLOAT32, FLOAT64):
        hint = "Draw a float32 and convert it."
        raise CompileError(f"{what} gives float32 or float64, not {element}", hint=hint)
    return emitter.library(function, *_random_key(emitter, seed, counter), Static(element.dtype))


def _stop_gradient(emitter: Emitter, x: Term, /) -> Term:
    """An array's result is a new array, as that of any elementwise function is."""
    if isinstance(x, Tuple | List | Instance):
        return replace(x, items=tuple(_stop_gradient(emitter, item) for item in x.items))
    if isinstance(x, Static | Table):
        return x
    if elementwise.has_axes(x):
        return elementwise.apply(emitter, partial(_stop_gradient, emitter), [x], "stop_gradient()")
    return map_leaves(as_number(emitter, x, "stop_gradient()"), emitter.stop_gradient)


INTRINSICS: dict[object, Rule] = {
    gk.grid: partial(_grid, "global_index"),
    gk.gridsize: partial(_grid, "global_size"),
    gk.shared.array: partial(_array, Space.SHARED),
    gk.local.array: partial(_array, Space.PRIVATE),
    gk.syncthreads: partial(_effect, "barrier"),
    gk.syncwarp: partial(_effect, "syncwarp"),
    gk.threadfence: partial(_effect, "fence"),
    gk.syncthreads_count: _count,
    gk.syncthreads_or: partial(_any, "barrier_count"),
    gk.syncthreads_and: partial(_all, "barrier_count"),
    **ATOMICS,
    gk.warp.shuffle: partial(_shuffle, "shuffle"),
    gk.warp.shuffle_up: lambda e, value, delta: _shuffle("shuffle_up", e, value, delta),
    gk.warp.shuffle_down: lambda e, value, delta: _shuffle("shuffle_down", e, value, delta),
    gk.warp.shuffle_xor: lambda e, value, mask: _shuffle("shuffle_xor", e, value, mask),
    gk.warp.ballot: _ballot,
    gk.warp.any: partial(_any, "ballot"),
    gk.warp.all: partial(_all, "ballot"),
    **{
        operator.attrgetter(name.replace("_", "."))(gk): partial(_reduce, name)
        for name in (*REDUCTIONS, "block_cumsum")
    },
    gk.random.bits: _random_bits,
    gk.random.uniform: partial(_random_float, random.uniform),
    gk.random.normal: partial(_random_float, random.normal),
    gk.stop_gradient: _stop_gradient,
    gk.fma: lambda e, x, y, z: _on_floats("fma", e, x, y, z),
    gk.rsqrt: lambda e, x: _on_floats("rsqrt", e, x),
    gk.popc: partial(_count_bits, "popc"),
    gk.clz: partial(_count_bits, "clz"),
    gk.ffs: partial(_count_bits, "ffs"),
    gk.brev: lambda e, x: _on_bits("brev", e, x),
    gk.mulhi: lambda e, x, y: _on_bits("mulhi", e, x, y),
}
