"""The core dimensions of a generalised ufunc, as in "(m,n),(n)->(m)", and how shapes fit them."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpukern.jit.ordering import Shape
from gpukern.structs import dataclass

Core = tuple[str, ...]
"""The core dimensions of one operand. A fixed size is its digits."""

_DIMENSION = r"(?:[A-Za-z_]\w*|[1-9]\d*)"
_CORE = rf"\((?:{_DIMENSION}(?:,{_DIMENSION})*)?\)"
_SIDE = rf"{_CORE}(?:,{_CORE})*"


@dataclass(frozen=True)
class Layout:
    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]

    def __str__(self) -> str:
        sides = self.inputs, self.outputs
        return "->".join(",".join(f"({','.join(core)})" for core in side) for side in sides)

    @property
    def cores(self) -> tuple[Core, ...]:
        return self.inputs + self.outputs

    @property
    def dimensions(self) -> tuple[str, ...]:
        """Each once, in the order in which NumPy passes their sizes to a loop."""
        return tuple(dict.fromkeys(name for core in self.cores for name in core))


def elementwise(inputs: int, outputs: int) -> Layout:
    return Layout(((),) * inputs, ((),) * outputs)


def parse_layout(text: str) -> Layout:
    compact = re.sub(r"\s*([(),]|->)\s*", r"\1", text)
    if not re.fullmatch(f"{_SIDE}->{_SIDE}", compact, re.ASCII):
        reason = "optional dimensions are not supported" if "?" in text else "it is malformed"
        raise ValueError(
            f"cannot use the layout {text!r}: {reason}. Write the core dimensions of each input "
            "and output, as in '(m,n),(n)->(m)' or '(3),()->()'"
        )
    inputs, outputs = (
        tuple(tuple(re.findall(r"\w+", core)) for core in re.findall(_CORE, side))
        for side in compact.split("->")
    )
    return Layout(inputs, outputs)


@functools.lru_cache(maxsize=256)
def fit(
    layout: Layout,
    ufunc: str,
    names: tuple[str, ...],
    shapes: tuple[Shape | None, ...],
    mask: Shape = (),
) -> tuple[Shape, tuple[Shape, ...]]:
    """The shape to loop over, and each operand's core shape. An absent output's shape is `None`."""
    sizes = {name: (int(name), "the layout") for name in layout.dimensions if name.isdecimal()}
    outer = {"where=": mask} if mask else {}
    for operand, core, shape in zip(names, layout.cores, shapes, strict=True):
        if shape is None:
            continue
        rank = len(shape) - len(core)
        if rank < 0:
            raise ValueError(
                f"{ufunc}: '{operand}' has shape {shape}, with too few axes for its core "
                f"dimensions ({','.join(core)}) in {layout}"
            )
        outer[operand] = shape[:rank]
        for name, size in zip(core, shape[rank:], strict=True):
            known, source = sizes.setdefault(name, (size, f"'{operand}'"))
            if size != known:
                raise ValueError(
                    f"{ufunc}: mismatch in core dimension '{name}' of {layout}: it is {size} in "
                    f"'{operand}' and {known} in {source}"
                )
    for operand, core in zip(names, layout.cores, strict=True):
        if unknown := [name for name in core if name not in sizes]:
            raise ValueError(
                f"{ufunc}: no input gives the size of core dimension '{unknown[0]}' of "
                f"'{operand}' in {layout}; pass an array as out="
            )
    whole = _broadcast(ufunc, outer)
    for operand in names[len(layout.inputs) :]:
        if outer.get(operand, whole) != whole:
            raise ValueError(
                f"{ufunc}: the output '{operand}' is not broadcast, and its shape {outer[operand]} "
                f"does not match {whole}"
            )
    return whole, tuple(tuple(sizes[name][0] for name in core) for core in layout.cores)


def core_sizes(
    layout: Layout,
    ufunc: str,
    names: tuple[str, ...],
    shapes: Sequence[Shape | None],
    keywords: Mapping[str, Any],
) -> dict[str, int]:
    """The size of each core dimension in a call, whose `axes` or `axis` may say where they are."""
    axes = keywords.get("axes")
    if axes is not None and (not isinstance(axes, list) or len(axes) < len(layout.inputs)):
        kind = ValueError if isinstance(axes, list) else TypeError
        raise kind(f"{ufunc}: axes should be a list with an entry for each operand, not {axes!r}")
    found: list[Shape | None] = []
    for position, (core, shape) in enumerate(zip(layout.cores, shapes, strict=True)):
        if shape is None or len(shape) < len(core):
            found.append(shape)
            continue
        places = range(-len(core), 0)
        if core and axes is not None and position < len(axes):
            places = axes[position]
        elif len(core) == 1 and keywords.get("axis") is not None:
            places = keywords["axis"]
        chosen = normalize_axis_tuple(places, len(shape))
        if len(chosen) != len(core):
            raise np.exceptions.AxisError(
                f"{ufunc}: '{names[position]}' has the core dimensions ({','.join(core)}), "
                f"which the axes {places} do not match"
            )
        found.append(tuple(shape[axis] for axis in chosen))
    _, cores = fit(layout, ufunc, names, tuple(found))
    pairs = zip(layout.cores, cores, strict=True)
    return {name: size for pair in pairs for name, size in zip(*pair, strict=True)}


def _broadcast(ufunc: str, shapes: dict[str, Shape]) -> Shape:
    distinct = set(shapes.values())
    try:
        return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
    except ValueError:
        listed = ", ".join(f"'{name}' {shape}" for name, shape in shapes.items())
        raise ValueError(f"{ufunc}: operands could not be broadcast together: {listed}") from None
