"""The nesting of an operator's result. PyTorch's dispatcher knows only a flat row of tensors."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

_ALLOWED = "an operator returns a tensor, or tuples, named tuples and dataclasses of them"


@dataclass(frozen=True)
class Nesting:
    """A tensor, or a container with a nesting for each item. A plain tuple has no `names`."""

    kind: type
    items: tuple[Nesting, ...] = ()
    names: tuple[str, ...] = ()
    count: int = 1
    """The number of tensors."""

    def flatten(self, value: Any, path: str) -> Iterator[Tensor]:
        if not issubclass(type(value), self.kind):
            raise TypeError(
                f"{path} is annotated as {self.kind.__name__}, but is {type(value).__name__}"
            )
        if self.kind is Tensor:
            yield value
        elif self.names:
            for name, item in zip(self.names, self.items, strict=True):
                yield from item.flatten(getattr(value, name), f"{path}.{name}")
        elif self.items:
            if len(value) != len(self.items):
                raise TypeError(
                    f"{path} is annotated with {len(self.items)} items, but has {len(value)}"
                )
            for position, item in enumerate(self.items):
                yield from item.flatten(value[position], f"{path}[{position}]")

    def build(self, tensors: Sequence[Tensor], start: int = 0) -> Any:
        """The inverse of `flatten`. torch.compile traces this, so it is kept plain."""
        if self.kind is Tensor:
            return tensors[start]
        values = []
        for item in self.items:
            values.append(item.build(tensors, start))
            start += item.count
        if self.names:
            return self.kind(**dict(zip(self.names, values, strict=True)))
        return tuple(values) if values else None


NOTHING = Nesting(type(None), count=0)


def nesting_of(
    annotation: Any, path: str, scope: Mapping[str, Any], within: tuple[type, ...] = ()
) -> Nesting:
    """Reads an annotation. `within` holds the classes that it is a field of."""
    if annotation is Tensor:
        return Nesting(Tensor)
    names: tuple[str, ...]
    if (typing.get_origin(annotation) or annotation) is tuple:
        kind, names, parts = tuple, (), typing.get_args(annotation)
        if not parts or ... in parts:
            raise TypeError(f"{path} must name each of its items, as tuple[Tensor, Tensor] does")
        paths = [f"{path}[{position}]" for position in range(len(parts))]
    else:
        if annotation in within:
            raise TypeError(f"{path} is a {annotation.__name__} inside another, without end")
        kind, names = annotation, _field_names(annotation, path)
        hints = annotations_of(kind, scope)
        parts = tuple(hints.get(name, Any) for name in names)
        paths = [f"{path}.{name}" for name in names]
    items = tuple(
        nesting_of(part, place, scope, (*within, kind))
        for part, place in zip(parts, paths, strict=True)
    )
    return Nesting(kind, items, names, sum(item.count for item in items))


def annotations_of(owner: Any, scope: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, localns=dict(scope) or None)
    except NameError as error:
        raise TypeError(f"the annotations of {owner.__name__} cannot be read: {error}") from None


def _field_names(kind: Any, path: str) -> tuple[str, ...]:
    names: tuple[str, ...] = ()
    if isinstance(kind, type) and issubclass(kind, tuple):
        names = getattr(kind, "_fields", ())
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
        names = tuple(field.name for field in dataclasses.fields(kind))
        if hasattr(kind, "__post_init__") or set(inspect.signature(kind).parameters) != set(names):
            raise TypeError(
                f"{path} is rebuilt from its tensors, so {kind.__name__} must take exactly its "
                "fields, and have no __post_init__"
            )
    if not names:
        raise TypeError(f"{path} is annotated as {inspect.formatannotation(kind)}; {_ALLOWED}")
    return names
