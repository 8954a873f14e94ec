"""Expands `scale`, the product in which zero times anything is zero.

Testing both factors costs several times the product. But a plain product differs only by being NaN,
which spreads. So a long computation is done plainly, and again with the tests if that gave NaN.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from gpukern.analysis.effects import has_tiles
from gpukern.analysis.induction import variables_of
from gpukern.autodiff.rules import is_float, zero
from gpukern.ir import (
    Builder,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    regions_of,
    uses_of,
    walk,
)
from gpukern.ir.ops import COLLECTIVES
from gpukern.passes.editing import edit, with_regions
from gpukern.passes.rewriter import rewrite_ops

_SPREAD_NAN = frozenset({"scale", "mul", "add", "sub", "neg", "cast"})
_CHEAP = frozenset({"mul", "add", "sub", "neg", "fma", "div", "sqrt"})
_FEWEST_PRODUCTS = 4

_Product = Callable[[Builder, Op, Value, Value], Value]


def expand_products(function: Function) -> Function:
    if has_tiles(function):  # A second attempt would part threads that must stay together.
        return rewrite_ops(function, ("scale",), _tested)
    function = edit(function, _version_loop)
    uses = Counter(value for each in walk(function.body) for value in uses_of(each))
    body = _speculate(function.body, uses + Counter(function.body.yields))
    return rewrite_ops(dataclasses.replace(function, body=body), ("scale",), _tested)


def _plain(builder: Builder, op: Op, left: Value, right: Value) -> Value:
    return builder.op("mul", left, right, attribute=op.attribute)


def _tested(builder: Builder, op: Op, left: Value, right: Value) -> Value:
    """It clears the factors and not the product, which can then be fused with an addition."""
    return _plain(builder, op, _cleared(builder, left, right), _cleared(builder, right, left))


def _cleared(builder: Builder, factor: Value, other: Value) -> Value:
    return builder.op("select", builder.op("eq", other, zero(other)), zero(factor), factor)


def _copy(statements: Iterable[Statement], results: Sequence[Value], product: _Product) -> Region:
    region = Region(tuple(statements), tuple(results))
    return rewrite_ops(
        Function("", (), region, region.statements[0].span), ("scale",), product
    ).body


def _any_nan(builder: Builder, values: Sequence[Value]) -> Value:
    """It may also hold for infinities of both signs."""
    tests = []
    for type in dict.fromkeys(each.type for each in values):
        alike = [each for each in values if each.type is type]
        total = functools.reduce(functools.partial(builder.op, "add"), alike)
        tests.append(builder.op("ne", total, total))
    return functools.reduce(functools.partial(builder.op, "or"), tests)


def _version_loop(loop: Statement) -> list[Statement] | None:
    """Where each product has a factor from outside the loop, tests once that those are finite."""
    if not isinstance(loop, Loop):
        return None
    inside = list(walk(loop.body))
    ops = [each for each in inside if isinstance(each, Op)]
    if any(isinstance(x, Loop) for x in inside) or any(op.name in COLLECTIVES for op in ops):
        return None
    changing = {*variables_of(loop), *(value for each in inside for value in each.results)}
    products = [op for op in ops if op.name == "scale"]
    if not products or any(changing.issuperset(op.operands) for op in products):
        return None

    def half_tested(builder: Builder, op: Op, *factors: Value) -> Value:
        fixed, other = factors[::-1] if op.operands[0] in changing else factors
        return _plain(builder, op, fixed, _cleared(builder, other, fixed))

    builder = Builder(loop.span)
    fixed = dict.fromkeys(next(x for x in op.operands if x not in changing) for op in products)
    is_finite = builder.op("not", _any_nan(builder, [builder.op("sub", x, x) for x in fixed]))
    arms = [_copy([loop], loop.results, each) for each in (half_tested, _tested)]
    return [
        *builder.statements,
        If(is_finite, arms[0], arms[1], loop.results, loop.span, is_likely=True),
    ]


def _speculate(region: Region, uses: Counter[Value]) -> Region:
    """Products, and the arithmetic on them, wait until something else needs their values."""
    statements: list[Statement] = []
    waiting: dict[Value, Op] = {}
    others: list[Statement] = []

    def may_wait(op: Op) -> bool:
        if (
            op.name not in (*_SPREAD_NAN, "select")
            or not is_float(op.value)
            or op.value.scalar.is_half
        ):
            return False
        return op.name == "scale" or not waiting.keys().isdisjoint(op.operands)

    def release(more: Iterable[Value] = ()) -> None:
        """Computes what the other statements need, ahead of the first that does, and adds those."""
        needs = [
            [x for y in walk(Region((each,))) for x in uses_of(y) if x in waiting]
            for each in others
        ]
        first = next((at for at, each in enumerate(needs) if each), len(others))
        wanted = {*itertools.chain(*needs, more)}
        chain = []
        for value in reversed(list(waiting)) if wanted else ():
            if value in wanted:
                chain.append(waiting.pop(value))
                wanted.update(chain[-1].operands)
        statements.extend(
            (
                *others[:first],
                *_with_retry(chain[::-1], uses, [*statements, *others[:first]]),
                *others[first:],
            )
        )
        others.clear()

    for each in region.statements:
        if isinstance(each, Op) and may_wait(each):
            release()
            waiting[each.value] = each
        elif isinstance(each, Op):
            others.append(each)
        else:
            others.append(with_regions(each, *(_speculate(x, uses) for x in regions_of(each))))
    release(region.yields)
    return Region(tuple(statements), region.yields)


def _afresh(chain: Sequence[Op], earlier: Sequence[Statement], has_nan: Value) -> list[Statement]:
    """The cheap arithmetic before a chain, if a retry that repeats it keeps fewer values alive."""
    local = {value for each in earlier for value in each.results}
    kept = local.intersection(value for op in chain for value in op.operands)
    inputs, repeated = set(kept), []
    for op in reversed(earlier):
        if isinstance(op, Op) and op.name in _CHEAP and op.value in inputs and is_float(op.value):
            repeated.append(op)
            inputs.remove(op.value)
            inputs.update(op.operands)
    if len(inputs & local) >= len(kept):
        return []
    # The choice always gives the value. It keeps a back end from merging the two computations.
    builder, hidden = Builder(chain[0].span), {}
    for op in reversed(repeated):
        for each in op.operands:
            if each in inputs and each not in hidden and not isinstance(each, Constant):
                hidden[each] = builder.op("select", has_nan, each, zero(each))
        operands = tuple(hidden.get(each, each) for each in op.operands)
        builder.statements.append(dataclasses.replace(op, operands=operands))
    return builder.statements


def _with_retry(
    chain: Sequence[Op], uses: Counter[Value], earlier: Sequence[Statement]
) -> Sequence[Statement]:
    inner = Counter(value for op in chain for value in op.operands)
    results = [op.value for op in chain if uses[op.value] > inner[op.value]]
    watched, covered = [], set()
    for op in reversed(chain):
        if op.value not in covered and op.value in results:
            watched.append(op.value)
            covered.add(op.value)
        if op.value in covered and op.name in _SPREAD_NAN:
            covered.update(op.operands)
    if sum(op.name == "scale" for op in chain) < max(len(watched), _FEWEST_PRODUCTS):
        return chain
    builder, plain = Builder(chain[-1].span), _copy(chain, results, _plain)
    found = dict(zip(results, plain.yields, strict=True))
    has_nan = _any_nan(builder, [found[each] for each in watched])
    again = _copy([*_afresh(chain, earlier, has_nan), *chain], results, _tested)
    arms, is_number = (Region((), plain.yields), again), builder.op("not", has_nan)
    retry = If(is_number, *arms, tuple(results), builder.span, is_likely=True)
    return [*plain.statements, *builder.statements, retry]
