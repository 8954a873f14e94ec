"""The `@autotune` decorator, and the kernel that it makes."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from gpukern.jit.compiled import Compiled
from gpukern.jit.kernel import Kernel
from gpukern.tuning.configurations import Configuration, listed, read_configurations
from gpukern.tuning.entry import Choices, TunedEntry
from gpukern.tuning.report import Tuning


class TunedKernel(Kernel):
    """A kernel that chooses its own block and constants. `@autotune` makes one.

    `kernel` is the one that was decorated, whose launches name them.
    """

    def __init__(self, kernel: Kernel, configurations: Sequence[Configuration]) -> None:
        own = kernel._versions
        super().__init__(own.function, kernel._target, own.options, own.cache, own.body)
        self.kernel = kernel
        self._configurations = configurations
        self._choices: Choices = {}
        self._versions.configurations = len(configurations)
        self._parameters.is_stale = kernel._parameters.is_stale
        shared = self._versions, self._parameters, self._target
        self._grid = TunedEntry(*shared, False, configurations, self._choices)
        self._forall = TunedEntry(*shared, True, configurations, self._choices)

    @property
    def tunings(self) -> list[Tuning]:
        """One for each device, signature and class of sizes that has been launched, in order."""
        return [tuning for _, tuning in list(self._choices.values())]

    def __repr__(self) -> str:
        return super().__repr__().replace("kernel", "tuned kernel", 1)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        name = self.__name__
        raise TypeError(
            f"a kernel needs a grid: write {name}[grid](...) or {name}.forall(shape)(...)"
        )

    def compile(self, *example_args: object, **options: Any) -> Compiled:
        """As `Kernel.compile`, with the configuration that was chosen last, or else the first."""
        *_, chosen = self._configurations[0], *(each for each, _ in list(self._choices.values()))
        if options.get("forall") is None:
            options.setdefault("block", chosen.block)
        return self._compile(example_args, chosen.constants, **options)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Times do not travel, as code does not."""
        from gpukern.jit.pickling import is_importable, with_source

        return self.__qualname__ if is_importable(self) else (restore_tuned, with_source(self))

    def _reduce_with_source(self) -> tuple[Any, ...]:
        dicts = [dict(each.values) for each in self._configurations]
        return _restore_inner, (self.kernel, dicts, list(self._configurations[0].constants))


def autotune(configs: Iterable[Mapping[str, Any]]) -> Callable[[Kernel], TunedKernel]:
    """Above `@kernel`, has `kern[grid](...)` launch the fastest of some configurations.

    Each is a dict with a `"block"`, and values for `gk.Const` parameters. `grid` may be a function
    of that dict. They are timed once for each device, signature and class of sizes, on copies of
    the arrays that they write, and `kern.tunings` shows the times.

    >>> import numpy as np, gpukern as gk
    >>> @gk.autotune([{"block": 64, "each": 1}, {"block": 32, "each": 4}])
    ... @gk.kernel
    ... def increment(a, each: gk.Const):
    ...     for i in range(each * gk.grid(1), min(each * (gk.grid(1) + 1), a.size)):
    ...         a[i] += 1
    >>> a = np.zeros(1000, np.int32)
    >>> increment[lambda c: -(-a.size // (c["block"] * c["each"]))](a)
    >>> int(a.sum()), len(increment.tunings[0].trials)
    (1000, 2)
    """
    dicts = listed(configs)

    def decorate(kernel: Kernel) -> TunedKernel:
        if isinstance(kernel, TunedKernel):
            raise TypeError(f"{kernel.__name__} is already tuned; use {kernel.__name__}.kernel")
        if not isinstance(kernel, Kernel):
            raise TypeError(
                f"@gk.autotune(...) goes above @gk.kernel, and was given a {type(kernel).__name__}"
            )
        return TunedKernel(kernel, read_configurations(dicts, kernel))

    return decorate


def restore_tuned(*pickled: Any) -> TunedKernel:
    """Pickles name this function, so it must keep its name and its module."""
    from gpukern.jit.pickling import checked_payload

    return _load(checked_payload(*pickled))


def _restore_inner(kernel: Kernel, dicts: list[dict[str, Any]], names: list[str]) -> TunedKernel:
    """Pickles name this function. In a cycle, the kernel has no annotations yet to check."""
    return TunedKernel(kernel, [Configuration(each, names) for each in dicts])


# A cluster sends the same kernel with every task, and it should be tuned only for the first.
@functools.lru_cache(maxsize=64)
def _load(payload: bytes) -> TunedKernel:
    restored: TunedKernel = pickle.loads(payload)
    return restored
