"""Source positions, and the exceptions and warnings that users see."""

from __future__ import annotations

import functools
import itertools
import linecache
import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any, cast

from gpukern.structs import dataclass

Triple = tuple[int, int, int]

_LIBRARIES = sys.stdlib_module_names | {"gpukern", "numpy", "cupy", "jax", "torch"}


@dataclass(frozen=True)
class Span:
    """A stretch of one source line. Columns count characters from zero."""

    filename: str
    line: int
    column: int = 0
    end_column: int = 0
    function: str = ""

    def __setstate__(self, state: dict[str, Any] | list[Any]) -> None:
        """An exception that the first release pickled has the fields as a list."""
        vars(self).update(vars(Span(*state)) if isinstance(state, list) else state)

    def excerpt(self) -> str:
        """The position as a traceback shows it, with the line and carets if it can be read."""
        place = f"  {_name_file(self.filename)}, line {self.line}"
        if self.function:
            place += f", in {self.function}"
        source = linecache.getline(self.filename, self.line).rstrip()
        text = source.lstrip()
        if not text:
            return place
        indent = len(source) - len(text)
        start = max(self.column, indent)
        width = max(min(self.end_column, len(source)) - start, 1)
        return f"{place}\n    {text}\n    {' ' * (start - indent)}{'^' * width}"


def _name_file(filename: str) -> str:
    """A notebook's cell goes by its number, as it does in IPython's own tracebacks."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    name_cell = getattr(getattr(shell, "compile", None), "format_code_name", lambda _: None)
    return " ".join(name_cell(filename) or ("File", f'"{filename}"'))


NOWHERE = Span("<gpukern>", 0)


class CompileError(Exception):
    """A kernel cannot be compiled. The text gives the line, the calls that led to it and a fix."""

    def __init__(
        self, message: str, span: Span | None = None, hint: str = "", calls: Sequence[Span] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint
        self.calls = list(calls)  # outermost first

    @property
    def filename(self) -> str | None:
        return self.span.filename if self.span else None

    @property
    def lineno(self) -> int | None:
        return self.span.line if self.span else None

    def __str__(self) -> str:
        places = [span.excerpt() for span in (*self.calls, self.span) if span]
        return "\n".join(filter(None, [self.message, *places, self.hint]))


class ShapeError(CompileError, ValueError):
    """The shapes of a kernel's arrays do not suit an operation."""


class UnknownSizeError(CompileError):
    """A kernel needs a size as a constant, and it is not one."""


class LimitError(CompileError, ValueError):
    """A kernel needs more of something than its target has."""


class GradientError(CompileError, TypeError):
    """A function that is being differentiated does something that would lose a derivative."""


class KernelError(Exception):
    """A thread of a kernel failed. The exception is also an `IndexError`, or whatever it raised."""

    filename: str
    lineno: int
    block: Triple
    thread: Triple


class SanitizerError(KernelError):
    """The sanitizer found a race, a misused barrier, an uninitialised read or a deadlock."""

    def __init__(self, message: str, kind: str = "", linenos: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.linenos = tuple(linenos)


class DeviceError(RuntimeError):
    """A device or its driver is missing, or refused a request."""


class InternalError(RuntimeError):
    """A fault in gpukern itself, never in the user's kernel."""


class FallbackWarning(UserWarning):
    """The target asked for has no device, so the kernel runs on the CPU."""


class PrecisionWarning(UserWarning):
    """An operation follows NumPy's rules but probably loses what its author meant to keep."""


class PerformanceWarning(UserWarning):
    """A kernel or a launch is much slower than it needs to be."""


@dataclass(frozen=True)
class Advice:
    """A warning found while compiling, kept as data so that it is given once."""

    category: type[Warning]
    message: str
    span: Span

    def warn(self) -> None:
        warnings.warn_explicit(self.message, self.category, self.span.filename, self.span.line)


def warn(message: str, category: type[Warning]) -> None:
    """Gives a warning at the user's own line, however deep in gpukern it arises."""
    level = 1
    caller: FrameType | None = sys._getframe()
    while caller and caller.f_globals.get("__name__", "").startswith("gpukern."):
        level, caller = level + 1, caller.f_back
    warnings.warn(message, category, stacklevel=level)


def users_line() -> Span | None:
    """The innermost call outside gpukern, the standard library and those whose arrays it takes."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    if not frame:
        return None
    code = frame.f_code
    _, _, start, end = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
    return Span(code.co_filename, frame.f_lineno, start or 0, end or 0, code.co_name)


def kernel_error(
    cause: type[BaseException], text: str, span: Span, block: Triple, thread: Triple
) -> KernelError:
    """An exception that is both a `cause` and a `KernelError`."""
    combined = _combine(cast("Any", cause))
    # A user's class may have any constructor, so it is not called.
    error = combined.__new__(combined)
    error.args = (text,)
    error.filename, error.lineno = span.filename, span.line
    error.block, error.thread = block, thread
    error.add_note(f"{span.excerpt()}\n  in block {block}, thread {thread}")
    return error


@functools.cache
def _combine(cause: type[BaseException]) -> type[KernelError]:
    def reduce(error: KernelError) -> tuple[Any, ...]:
        span = Span(error.filename, error.lineno)
        arguments = _sendable(cause), error.args[0], span, error.block, error.thread
        return kernel_error, arguments, vars(error)

    bases = (cause,) if issubclass(cause, KernelError) else (KernelError, cause)
    members = {"__reduce__": reduce, "__module__": cause.__module__}
    return type(cause.__name__, bases, members)


def _sendable(cls: type) -> object:
    """A class that arrived inside a pickled kernel has no name here, so it goes back by value."""
    found: object = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return cls if found is cls else _ByValue(cls)


class _ByValue:
    def __init__(self, cls: type) -> None:
        self._cls = cls

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # type: ignore[import-untyped]

        # The process that the class came from recognises it, and takes its own.
        return cloudpickle.loads, (cloudpickle.dumps(self._cls),)
