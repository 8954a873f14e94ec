"""The `@kernel` decorator, and the object that it makes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, Literal, NoReturn, cast, overload

from numpy.typing import DTypeLike

from gpukern.errors import CompileError
from gpukern.jit import devices
from gpukern.jit.arguments import BoundCall, Parameters
from gpukern.jit.bodies import Body, PythonBody
from gpukern.jit.compiled import Compiled, choose_target, compile_example
from gpukern.jit.entry import LaunchEntry
from gpukern.jit.versions import Versions
from gpukern.language.functions import Decorated, remember_source
from gpukern.runtime.tensors import traced_as
from gpukern.signature import Options
from gpukern.types import FLOAT32, FLOAT64, Scalar

Launch = Callable[..., None]


class Kernel(Decorated):
    """A function that runs once for each thread of a grid. `@kernel` makes one."""

    __name__: str
    __qualname__: str
    __wrapped__: FunctionType

    def __init__(
        self,
        function: FunctionType,
        target: str,
        options: Options,
        cache: bool,
        body: Body | None = None,
    ) -> None:
        """Given a `body`, that is compiled, and the function only declares the parameters."""
        functools.update_wrapper(self, function, updated=())
        remember_source(function)
        self._target = target
        self._parameters = Parameters(function, cache)
        self._versions = Versions(function, body or PythonBody(function), options, cache)
        self._grid = LaunchEntry(self._versions, self._parameters, target, is_forall=False)
        self._forall = LaunchEntry(self._versions, self._parameters, target, is_forall=True)

    def __repr__(self) -> str:
        return f"<gpukern kernel {self.__qualname__}{inspect.signature(self.__wrapped__)}>"

    def __get__(self, instance: object, owner: type | None = None) -> Kernel:
        """In a class, a kernel whose first parameter is named `self` is a method."""
        if instance is None or not self._parameters.is_method:
            return self
        # It launches as a kernel does, and an attribute that is declared a `Kernel` must stay one.
        return cast("Kernel", BoundKernel(self, instance))

    def _repr_html_(self) -> str:
        from gpukern.display.listing import listing_html, source_html

        function = self._versions.function
        try:
            artifact = self._versions.listing()
        except CompileError as error:
            return source_html(function, error.message)
        if artifact is None:
            return source_html(function, "a kernel that has not been launched yet")
        return listing_html(function, artifact)

    @traced_as(lambda self, configuration: self._grid.configure_for_python(configuration))
    def __getitem__(self, configuration: object) -> Launch:
        """`kern[grid, block]` or `kern[grid, block, stream, shared_bytes]`, ready to be called."""
        return self._grid.configure(configuration)

    # Without this, Python would iterate for ever through `__getitem__`.
    __iter__ = None

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        name = self.__name__
        raise TypeError(
            f"a kernel needs a grid: write {name}[grid, block](...) or {name}.forall(shape)(...)"
        )

    @traced_as(lambda self, shape: self._forall.configure_for_python(shape))
    def forall(self, shape: int | Sequence[int]) -> Launch:
        """A launch with one thread for each index of `shape`, so the kernel needs no guard.

        >>> import numpy as np, gpukern as gk
        >>> @gk.kernel
        ... def table(out):
        ...     row, column = gk.grid(2)
        ...     out[row, column] = 10 * row + column
        >>> out = np.zeros((2, 3), np.int32)
        >>> table.forall(out.shape)(out)
        >>> out.tolist()
        [[0, 1, 2], [10, 11, 12]]
        """
        return self._forall.configure(shape)

    def compile(
        self,
        *example_args: object,
        target: str | None = None,
        arch: str | None = None,
        block: int | Sequence[int] | None = None,
        grid: int | Sequence[int] | None = None,
        forall: int | Sequence[int] | None = None,
    ) -> Compiled:
        """Compiles for arguments like these, with no device or driver, to show the code.

        Given `grid` and `block`, or the shape of a `forall`, it is the code of that launch.

        >>> import numpy as np, gpukern as gk
        >>> @gk.kernel
        ... def double(a):
        ...     a[gk.grid(1)] *= 2
        >>> ".target sm_80" in double.compile(np.ones(8), target="ptx", arch="sm_80").asm
        True
        """
        return self._compile(example_args, {}, target, arch, block, grid, forall)

    def _compile(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        target: str | None = None,
        arch: str | None = None,
        block: object = None,
        grid: object = None,
        forall: object = None,
    ) -> Compiled:
        def compile_call(call: BoundCall) -> Compiled:
            chosen = choose_target(call, self._target, target, arch)
            return compile_example(
                self._versions, call, *chosen, grid=grid, block=block, forall=forall
            )

        try:
            return self._parameters.using(args, kwargs, compile_call)
        except CompileError as error:
            raise error.with_traceback(None) from None

    def derived(self) -> list[Compiled]:
        """The code of the kernels that have run so far to give this one's derivatives.

        >>> import numpy as np, gpukern as gk
        >>> @gk.kernel
        ... def square(a):
        ...     a[0] *= a[0]
        >>> def f(a):
        ...     square[1, 1](a)
        ...     return a[0]
        >>> gk.grad(f)(np.array([3.0])).tolist(), "square_vjp" in square.derived()[0].ir
        ([6.0], True)
        """
        family = [self._versions]
        for versions in family:
            family += versions.derived.values()
        listings = (each.listing() for each in family[1:])
        return [Compiled(each, self._versions.function) for each in listings if each]

    def __reduce__(self) -> str | tuple[Any, ...]:
        from gpukern.jit.pickling import reduce_kernel

        versions = self._versions
        return reduce_kernel(self, self._target, versions.options, versions.cache)

    def _reduce_with_source(self) -> tuple[Any, ...]:
        """For a pickler that keeps the source of functions."""
        from gpukern.jit.pickling import reduce_inner

        return reduce_inner(self)


class BoundKernel:
    """A kernel that is a method, with the instance that its launches pass first."""

    __slots__ = ("__func__", "__self__")

    def __init__(self, kernel: Kernel, instance: object) -> None:
        self.__func__ = kernel
        self.__self__ = instance

    def __repr__(self) -> str:
        kind = type(self.__self__).__name__
        return f"<gpukern kernel {self.__func__.__qualname__} of a {kind} object>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundKernel) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Kernel, int]:
        return self.__func__, id(self.__self__)

    @property
    def __name__(self) -> str:
        return self.__func__.__name__

    def __getitem__(self, configuration: object) -> Launch:
        return functools.partial(self.__func__[configuration], self.__self__)

    __iter__ = None

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        self.__func__()

    def forall(self, shape: int | Sequence[int]) -> Launch:
        """As `Kernel.forall`."""
        return functools.partial(self.__func__.forall(shape), self.__self__)

    def compile(self, *example_args: object, **options: Any) -> Compiled:
        """As `Kernel.compile`, with examples of the arguments after `self`."""
        return self.__func__.compile(self.__self__, *example_args, **options)

    def derived(self) -> list[Compiled]:
        return self.__func__.derived()

    def _repr_html_(self) -> str:
        return self.__func__._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        """By name where it can be, as Python's methods are."""
        if getattr(self.__self__, self.__name__, None) == self:
            return getattr, (self.__self__, self.__name__)
        return BoundKernel, (self.__func__, self.__self__)


@overload
def kernel(
    function: Callable[..., Any],
    /,
    *,
    target: str = "auto",
    checks: bool = True,
    fastmath: bool | Literal["strict"] = False,
    default_float: DTypeLike | None = None,
    cache: bool = True,
    wraparound: bool = True,
) -> Kernel: ...


@overload
def kernel(
    *,
    target: str = "auto",
    checks: bool = True,
    fastmath: bool | Literal["strict"] = False,
    default_float: DTypeLike | None = None,
    cache: bool = True,
    wraparound: bool = True,
) -> Callable[[Callable[..., Any]], Kernel]: ...


def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    target: str = "auto",
    checks: bool = True,
    fastmath: bool | Literal["strict"] = False,
    default_float: DTypeLike | None = None,
    cache: bool = True,
    wraparound: bool = True,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Makes a function a kernel, which is compiled at its first launch with each kind of argument.

    `target` is where it runs when no argument is on a device. `checks=False` drops the implicit
    checks, such as those of indices. `fastmath=True` lets arithmetic be reassociated, and "strict"
    forbids even fused multiply-adds. `default_float` is the type that Python floats have.
    `wraparound=False` makes a negative index that is computed at run time an `IndexError`.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def accumulate(a, b):
    ...     i = gk.grid(1)
    ...     if i < a.size:
    ...         b[i] += a[i]
    >>> a, b = np.arange(4.0), np.ones(4)
    >>> accumulate[1, 32](a, b)
    >>> b.tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    options = read_options(target, checks, fastmath, default_float, cache, wraparound)

    def decorate(function: Callable[..., Any]) -> Kernel:
        if not isinstance(function, FunctionType):
            remedy = f"; write @kernel(target={function!r})" if isinstance(function, str) else ""
            raise TypeError(
                f"@kernel needs a Python function, not {type(function).__name__}{remedy}"
            )
        return Kernel(function, target, options, cache)

    return decorate if function is None else decorate(function)


def read_options(
    target: str,
    checks: bool,
    fastmath: bool | Literal["strict"],
    default_float: DTypeLike | None,
    cache: bool,
    wraparound: bool = True,
) -> Options:
    """Checks all the arguments of a decorator, and gives those that change the code."""
    if not isinstance(target, str):
        raise TypeError(f"target must be a name such as 'cpu' or 'spir:0', not {target!r}")
    devices.check_name(target)
    for name, value in ("checks", checks), ("cache", cache), ("wraparound", wraparound):
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    if not isinstance(fastmath, bool) and fastmath != "strict":
        raise ValueError(f"fastmath must be True, False or 'strict', not {fastmath!r}")
    return Options(checks, fastmath, _float_type(default_float), wraparound=wraparound)


def _float_type(dtype: DTypeLike | None) -> Scalar | None:
    if dtype is None:
        return None
    for scalar in (FLOAT32, FLOAT64):
        if scalar.dtype == dtype:
            return scalar
    raise ValueError(f"default_float must be np.float32 or np.float64, not {dtype!r}")
