"""JAX's primitive for a launch or a derivative of one, and its rule for each transformation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from gpukern.errors import InternalError
from gpukern.jax import registry
from gpukern.jax.launches import Derivative, Launch

Values = Mapping[int, Any]
"""JAX arrays, by the numbers of their blocks."""

_primitive = Primitive("gpukern")
_primitive.multiple_results = True


def bind(
    launch: Launch,
    results: Sequence[int],
    given: Values,
    directions: Sequence[Values] = (),
    cotangent: Values | None = None,
) -> dict[int, Any]:
    """The `results` of a `Derivative`."""
    groups = [given, *directions, cotangent or {}]
    operands = _alike([group[block] for group in groups for block in sorted(group)])
    _, *along, last = (tuple(sorted(group)) for group in groups)
    derivative = Derivative(launch, tuple(results), tuple(along), last if cotangent else None)
    return dict(zip(results, _primitive.bind(*operands, derivative=derivative), strict=True))


def _alike(operands: list[Any]) -> list[Any]:
    """A kernel sees whole arrays, which under `shard_map` must all vary over the same axes."""
    types = [jax.typeof(each) for each in operands]
    varying = frozenset().union(*(each.manual_axis_type.varying for each in types))
    for at, type in enumerate(types):
        if any(type.sharding.spec):
            operands[at] = jax.reshard(operands[at], _whole(type.sharding, type.ndim))
        if missing := varying - type.manual_axis_type.varying:
            operands[at] = jax.lax.pcast(
                operands[at], tuple(sorted(missing, key=str)), to="varying"
            )
    return operands


def _whole(sharding: Any, ndim: int) -> Any:
    return sharding.update(spec=PartitionSpec(*[None] * ndim))


def _types(*operands: Any, derivative: Derivative) -> list[Any]:
    launch = derivative.launch
    for at, each in zip(itertools.chain.from_iterable(derivative.groups), operands, strict=True):
        if (each.shape, each.dtype) != launch.blocks[at][:2]:  # The code trusts its frame.
            raise InternalError(
                f"{launch.name} was traced for {launch.blocks[at]}, and gets {each}"
            )
    blocks = [launch.blocks[at] for at in derivative.results]
    model = next((each for each in operands if not each.sharding.mesh.empty), None)
    if model is None:
        return [jax.core.ShapedArray(each.shape, each.dtype) for each in blocks]
    return [
        model.update(shape, dtype, False, sharding=_whole(model.sharding, len(shape)))
        for shape, dtype, *_ in blocks
    ]


def _run(*operands: Any, derivative: Derivative) -> Any:
    with jax.disable_jit(False):
        return _compiled(derivative)(*operands)


@functools.lru_cache(maxsize=1024)
def _compiled(derivative: Derivative) -> Any:
    def launch(*operands: Any) -> Any:
        return _primitive.bind(*operands, derivative=derivative)

    return jax.jit(launch)


def _lower(platform: str, context: Any, *operands: Any, derivative: Derivative) -> Any:
    """The results are followed by the other memory that the call writes, which XLA provides."""
    key, layout = registry.prepare(derivative, platform)
    more = [
        context.avals_in[each] if isinstance(each, int) else jax.core.ShapedArray(each, np.uint8)
        for each in layout.more
    ]
    rule = jax.ffi.ffi_lowering(registry.TARGET, operand_output_aliases=dict(layout.aliases))
    wider = context.replace(avals_out=[*context.avals_out, *more])
    return rule(wider, *operands, script=np.int64(key))[: len(derivative.results)]


def _jvp(primals: Any, tangents: Any, *, derivative: Derivative) -> tuple[list[Any], list[Any]]:
    """The sum of this derivative at each linear group's tangent, and of a further one by `x`."""
    launch, results, _, cotangent = derivative
    values = _primitive.bind(*primals, derivative=derivative)
    given, *linear = derivative.split(primals)
    along, *changes = map(_nonzero, derivative.split(tangents))
    count = len(derivative.directions)

    def term(results: Sequence[int], groups: list[Values], *more: Values) -> dict[int, Any]:
        last = None if cotangent is None else groups[count]
        return bind(launch, results, given, [*groups[:count], *more], last) if results else {}

    terms = [
        term(results, [*linear[:at], x, *linear[at + 1 :]]) for at, x in enumerate(changes) if x
    ]
    if along:
        receivers = launch.receivers(tuple(along))
        wanted = [at for at in results if cotangent is not None or at in receivers]
        terms.append(term(wanted, [*linear], along))
    sums = []
    for block, value in zip(results, values, strict=True):
        parts = (each[block] for each in terms if block in each)
        zero = ad.Zero(jax.typeof(value).to_tangent_aval())
        sums.append(functools.reduce(ad.add_tangents, parts, zero))
    return values, sums


def _transpose(cotangents: Any, *operands: Any, derivative: Derivative) -> list[Any]:
    launch, groups = derivative.launch, derivative.split(operands)
    unknown = [[at for at in group if ad.is_undefined_primal(group[at])] for group in groups]
    linear = [number for number, blocks in enumerate(unknown) if blocks]
    if len(linear) != 1 or not linear[0]:
        raise NotImplementedError(
            f"JAX cannot know that {launch.name} is linear, and so cannot transpose it; use jax.vjp"
        )
    [opened], count = linear, len(derivative.directions)
    seeds = _conjugated(_nonzero(dict(zip(derivative.results, cotangents, strict=True))))
    directions = [groups[at] for at in range(1, count + 1) if at != opened]
    cotangent: Values | None
    if derivative.cotangent is None:
        cotangent, is_first = seeds, opened == 1
    else:
        directions.insert(0, seeds)
        cotangent, is_first = (None, True) if opened > count else (groups[-1], False)
    if not is_first:
        launch.require_symmetry()
    found = bind(launch, unknown[opened], groups[0], directions, cotangent) if seeds else {}
    found = _conjugated(found)
    return [
        found.get(block) if number == opened else None
        for number, group in enumerate(groups)
        for block in group
    ]


def _nonzero(values: Values) -> dict[int, Any]:
    return {
        block: value
        for block, value in values.items()
        if type(value) is not ad.Zero and jax.typeof(value).dtype != jax.dtypes.float0
    }


def _conjugated(values: Values) -> dict[int, Any]:
    """JAX pairs complex numbers as `Re(c * u)`, and a shadow pairs their parts."""
    return {at: jax.lax.conj(x) if jnp.iscomplexobj(x) else x for at, x in values.items()}


def _batch(operands: Any, axes: Any, *, derivative: Derivative) -> tuple[list[Any], list[int]]:
    """The same derivative of one larger launch."""
    blocks = list(itertools.chain.from_iterable(derivative.groups))
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    chosen = {block for block, axis in zip(blocks, axes, strict=True) if axis is not None}
    chosen.update(derivative.launch.written, derivative.results)
    moved = []
    for block, operand, axis in zip(blocks, operands, axes, strict=True):
        if axis is not None:
            moved.append(jnp.moveaxis(operand, axis, 0))
        else:
            moved.append(jax.lax.broadcast(operand, (size,)) if block in chosen else operand)
    larger = derivative._replace(launch=derivative.launch.batched(size, chosen))
    return _primitive.bind(*_alike(moved), derivative=larger), [0] * len(derivative.results)


def _refuse_platform(context: Any, *operands: Any, derivative: Derivative) -> Any:
    platforms = " or ".join(context.platforms or context.module_context.platforms)
    raise NotImplementedError(
        f"@gk.jax.op runs on JAX's cpu and cuda platforms, and {derivative.launch.name} is being "
        f"compiled for {platforms}"
    )


_primitive.def_abstract_eval(_types)
_primitive.def_impl(_run)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, _refuse_platform)
for _platform in registry.PLATFORMS:
    mlir.register_lowering(_primitive, functools.partial(_lower, _platform), _platform)
