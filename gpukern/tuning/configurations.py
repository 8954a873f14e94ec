"""Reads what the user writes: the dicts of `@autotune`, and the brackets of a tuned launch."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from gpukern.errors import Triple
from gpukern.jit.arguments import constant_key
from gpukern.jit.geometry import Geometry, read_block, read_configuration, read_shape
from gpukern.jit.kernel import Kernel

BLOCK = "block"


class Configuration:
    """One of the dicts. `names` are the kernel's parameters among its keys."""

    def __init__(self, values: Mapping[str, Any], names: Iterable[str]) -> None:
        self.values = MappingProxyType(dict(values))
        self.constants = {name: values[name] for name in names}
        self.block: Triple = read_block(values[BLOCK])

    def __str__(self) -> str:
        return describe(self.values)


def describe(values: Mapping[str, Any]) -> str:
    """The same in every process, so a function goes by its name."""
    shown = (
        f"{name}={getattr(value, '__name__', None) or value}" for name, value in values.items()
    )
    return ", ".join(shown)


def listed(configs: object) -> list[Mapping[str, Any]]:
    """Checks as much of the decorator's argument as needs no kernel."""
    example = '@gk.autotune([{"block": 64}, {"block": 256}])'
    if isinstance(configs, Mapping | str) or not isinstance(configs, Iterable):
        raise TypeError(
            f"autotune needs a list of dicts, not a {type(configs).__name__}; write {example}"
        )
    dicts = list(configs)
    if not dicts:
        raise ValueError(f"autotune needs at least one configuration; write {example}")
    for each in dicts:
        if not isinstance(each, Mapping):
            raise TypeError(f"a configuration is a dict, not {each!r}; write {example}")
        if BLOCK not in each:
            raise ValueError(f'the configuration {each!r} has no "block", its number of threads')
    return [dict(each) for each in dicts]


def read_configurations(dicts: list[Mapping[str, Any]], kernel: Kernel) -> list[Configuration]:
    """Each gets a value for every parameter that any of them sets. Repeats are dropped."""
    parameters = inspect.signature(kernel.__wrapped__, follow_wrapped=False).parameters
    constants = list(itertools.compress(parameters, kernel._parameters.is_const))
    names = [name for name in constants if any(name in each for each in dicts)]
    for name in names:
        if parameters[name].kind is inspect.Parameter.POSITIONAL_ONLY:
            raise TypeError(f"autotune passes '{name}' by keyword, so it cannot be positional-only")
    found: dict[object, Configuration] = {}
    for each in dicts:
        try:
            for name in each:
                if name != BLOCK and name not in constants:
                    raise TypeError(_not_a_constant(name, kernel, constants))
            for name in names:
                if name not in each and parameters[name].default is inspect.Parameter.empty:
                    raise TypeError(f"it leaves out '{name}', which has no default")
            values = {name: each.get(name, parameters[name].default) for name in names}
            made = Configuration({**values, BLOCK: each[BLOCK]}, names)
            found.setdefault((made.block, *map(constant_key, values.values())), made)
        except (TypeError, ValueError) as error:
            raise type(error)(f"the configuration {each!r} of {kernel.__name__}: {error}") from None
    return list(found.values())


def _not_a_constant(name: object, kernel: Kernel, constants: list[str]) -> str:
    if name in kernel._parameters.names:
        return f"'{name}' is not a compile-time value; annotate the parameter with gk.Const"
    keys = ", ".join(f'"{each}"' for each in dict.fromkeys([*constants, BLOCK]))
    return f"the kernel has no parameter {name!r}; the keys may be {keys}"


class Brackets(NamedTuple):
    """`kern[grid, stream, shared_bytes]`, or the shape of a `forall` in the place of the grid.

    The grid and the shared bytes may be functions of the configuration.
    """

    is_forall: bool
    parts: tuple[Any, ...]

    @classmethod
    def read(cls, given: object, is_forall: bool) -> Brackets:
        # Python cannot tell `kern[4, 8]` from `kern[(4, 8)]`, so numbers alone are a grid.
        if is_forall or not isinstance(given, tuple) or all(map(_is_number, given)):
            return cls(is_forall, (given,))
        if not 2 <= len(given) <= 3 or _is_number(given[1]) or isinstance(given[1], tuple | list):
            raise TypeError(
                "a tuned kernel takes its block from its configurations, so a launch is kern[grid] "
                "or kern[grid, stream, shared_bytes], with None for the default stream, "
                f"and not kern[{given!r}]"
            )
        return cls(is_forall, given)

    @property
    def stream(self) -> object:
        return self.parts[1] if len(self.parts) > 1 else None

    def geometry(self, configuration: Configuration) -> Geometry:
        """That of a `forall` has no grid yet, since that depends on the device."""
        grid = _value(self.parts[0], configuration)
        if not self.is_forall:
            shared_bytes = _value(self.parts[2], configuration) if len(self.parts) > 2 else 0
            return read_configuration((grid, configuration.block, None, shared_bytes))[0]
        shape = read_shape("the shape of a forall", grid)
        if not shape:
            raise ValueError("the shape of a forall must have at least one dimension")
        if any(size > 1 for size in configuration.block[min(len(shape), 2) :]):
            raise ValueError(
                f"a forall over {shape} cannot have the block {configuration.block}: x covers the "
                "last axis of the shape, y the one before it, and z nothing"
            )
        return Geometry(configuration.block, configuration.block, 0, shape)


def _value(part: object, configuration: Configuration) -> object:
    return part(configuration.values) if callable(part) else part


def _is_number(value: object) -> bool:
    return isinstance(value, float) or hasattr(type(value), "__index__")
