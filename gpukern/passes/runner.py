"""Runs one pass: the only way in which any is run, a target's included."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from gpukern import config
from gpukern.errors import InternalError
from gpukern.ir import Function, Kernel, format_function, verify

_Before = TypeVar("_Before", bound=Function | Kernel)
_After = TypeVar("_After", bound=Function | Kernel)
_More = ParamSpec("_More")


def run_pass(
    step: Callable[Concatenate[_Before, _More], _After],
    before: _Before,
    /,
    *arguments: _More.args,
    **keywords: _More.kwargs,
) -> _After:
    """Gives `step(before, ...)`, verified and shown if the environment asks for that."""
    start = time.perf_counter()
    after = step(before, *arguments, **keywords)
    seconds = time.perf_counter() - start
    if config.print_passes():
        old, new = (format_function(_function_of(each)) for each in (before, after))
        heading = f"# {pass_name(step)}: {1000 * seconds:.2f} ms"
        print(f"{heading}, no change" if new == old else f"{heading}\n{new}", file=sys.stderr)
    if config.verify_ir():
        try:
            verify(_function_of(after))
        except InternalError as error:
            error.add_note(f"after the pass {pass_name(step)}")
            raise
    return after


def pass_name(step: Callable[..., object]) -> str:
    return (step.func if isinstance(step, functools.partial) else step).__name__


def _function_of(subject: Function | Kernel) -> Function:
    return subject.function if isinstance(subject, Kernel) else subject
