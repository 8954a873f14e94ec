"""Serves this package under Numba's names, for code that cannot be edited."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
from types import FunctionType, ModuleType
from typing import Any

from gpukern.compat import cuda, dispatcher, roc, types
from gpukern.compat.cuda import ufuncs
from gpukern.language import func


def install(*, checks: bool = True) -> None:
    """Makes `numba.cuda` and `numba.roc` mean this package, here and in `multiprocessing` workers.

    Call it before importing the code that uses them. The rest of Numba, if it is installed, stays.
    `checks=False` drops the implicit checks, as Numba does, from what is decorated afterwards.

    >>> import subprocess, sys
    >>> program = "import gpukern.compat as c; c.install(); import numba.cuda; print(numba.cuda)"
    >>> "gpukern.compat.cuda" in subprocess.check_output([sys.executable, "-c", program], text=True)
    True
    """
    import multiprocessing

    if not isinstance(checks, bool):
        raise TypeError(f"checks must be True or False, not {checks!r}")
    dispatcher.DEFAULTS["checks"] = checks
    # Each new process is given a copy of this dictionary, which a spawned one unpickles.
    multiprocessing.current_process()._config[__name__] = _Installer()  # type: ignore[attr-defined]
    if sys.modules.get("numba.cuda") is cuda:
        return
    if importlib.util.find_spec("numba"):
        importlib.import_module("numba")
        _take_over_ufuncs()
    else:
        _serve("numba", _bare_numba())
        _serve("numba.types", types)
    _serve("numba.roc", roc)
    _serve("numba.cuda", cuda)
    for name in ("random", "libdevice", "fp16"):
        sys.modules[f"numba.cuda.{name}"] = getattr(cuda, name)
    sys.modules["numba.cuda.cudadrv"] = cuda.cudadrv
    for name in cuda.cudadrv.__all__:
        sys.modules[f"numba.cuda.cudadrv.{name}"] = getattr(cuda.cudadrv, name)


class _Installer:
    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(install, **dispatcher.DEFAULTS), ()


def _serve(name: str, module: ModuleType) -> None:
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _take_over_ufuncs() -> None:
    """Routes `numba.vectorize(target="cuda")` and its like here."""
    decorators = importlib.import_module("numba.np.ufunc.decorators")
    for decorator in (decorators.Vectorize, decorators.GUVectorize):
        registry = decorator.target_registry
        for target in ("cuda", "roc"):
            registry.ondemand.pop(target, None)
            registry.pop(target, None)
            registry[target] = _UfuncBuilder


class _UfuncBuilder:
    """What Numba's two decorators ask of a target."""

    def __init__(self, function: Any, layout: str | None = None, **options: Any) -> None:
        self._function, self._layout = function, layout
        self._options = options.get("targetoptions", {})
        self._signatures: list[Any] = []

    def add(self, signature: Any) -> None:
        self._signatures.append(signature)

    def disable_compile(self) -> None:
        """Only the signatures that were added are ever compiled."""

    def build_ufunc(self) -> Any:
        if self._layout is None:
            return ufuncs.vectorize(self._signatures, **self._options)(self._function)
        return ufuncs.guvectorize(self._signatures, self._layout, **self._options)(self._function)


def _njit(function: Any = None, *_: Any, **__: Any) -> Any:
    """Without Numba such a function runs as plain Python, and kernels compile it as any helper."""
    return func(function) if isinstance(function, FunctionType) else func


def _bare_numba() -> ModuleType:
    """The names from `numba` itself that GPU code imports."""
    numba = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("numba", None))
    numba.__path__ = []
    vars(numba).update(
        types.BY_NAME,
        from_dtype=types.from_dtype,
        jit=_njit,
        njit=_njit,
        prange=range,
        vectorize=ufuncs.vectorize,
        guvectorize=ufuncs.guvectorize,
    )
    return numba
