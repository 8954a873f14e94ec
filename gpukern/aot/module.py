"""`Module`, which gathers exports and builds them."""

from __future__ import annotations

import keyword
import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpukern.aot import interface, toolchain
from gpukern.aot.architectures import choose_architectures
from gpukern.aot.exports import Overload, describe
from gpukern.aot.tables import CompiledOverload, write_tables
from gpukern.aot.versions import VersionCompiler
from gpukern.errors import CompileError
from gpukern.jit.kernel import BoundKernel, Kernel
from gpukern.locks import compiler_lock


class Module:
    """Kernels to be built into an extension module, which needs nothing but Python to run.

    >>> import array, sys, tempfile, numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def scale(values, factor):
    ...     values[gk.grid(1)] *= factor
    >>> module = gk.aot.Module("scaling")
    >>> module.export("scale", scale, np.empty(0), 1.0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sys.path.append(str(module.build(folder).parent))
    ...     import scaling
    ...     sys.path.remove(folder)
    >>> values = array.array("d", [1, 2, 3])
    >>> scaling.scale(values, factor=10, forall=3)
    >>> values.tolist()
    [10.0, 20.0, 30.0]
    """

    def __init__(self, name: str, doc: str = "") -> None:
        self.name = _identifier("a module", name)
        self.doc = doc
        self._exports: dict[str, list[Overload]] = {}

    def __repr__(self) -> str:
        return f"<module to build {self.name}: {', '.join(self._exports) or 'no exports'}>"

    def export(
        self,
        name: str,
        kernel: Kernel,
        *example_args: object,
        block: int | Sequence[int] | None = None,
    ) -> None:
        """Adds a function that launches `kernel` on arguments of the same types as these.

        An extent that the kernel needs as a constant is the example's. A name may be exported
        again with other types, or other such extents. `block` is the function's default, and the
        one for which it is fastest. What the kernel reads from outside is read now.
        """
        name = _identifier("an export", name)
        if isinstance(kernel, BoundKernel):
            method = kernel.__func__.__qualname__
            raise TypeError(
                "a module holds no instance, so export the method from its class, with an instance "
                f"as the first example: export({name!r}, {method}, instance, ...)"
            )
        if not isinstance(kernel, Kernel):
            raise TypeError(f"export needs a @gk.kernel, not {type(kernel).__name__}")
        try:
            with compiler_lock:
                overload = describe(name, kernel, example_args, block)
        except CompileError as error:
            raise error.with_traceback(None) from None
        for other in self._exports.get(name, ()):
            if other.hides(overload):
                raise ValueError(
                    f"{interface.summary(other)} is exported already, and a call could not tell "
                    "this one from it; give it another name"
                )
        self._exports.setdefault(name, []).append(overload)

    def build(
        self,
        directory: str | os.PathLike[str],
        targets: Sequence[str] = ("cpu",),
        *,
        architectures: Mapping[str, Sequence[str]] | None = None,
    ) -> Path:
        """Writes the library and its `.pyi` stub into `directory`, and gives the library's path.

        A call that names no target runs on the first of `targets` that has a device.
        `architectures`, such as `{"ptx": ["sm_75", "sm_90"]}`, replaces a target's usual ones.
        """
        c_compiler, compiler = toolchain.find_compiler(), VersionCompiler()
        chosen = choose_architectures(targets, architectures or {})
        if not self._exports:
            raise ValueError(f"the module {self.name} exports nothing")

        def compile_overload(overload: Overload) -> CompiledOverload:
            versions = [x for each in chosen.values() for x in compiler.versions(overload, each)]
            return CompiledOverload(overload, versions)

        try:
            with compiler_lock:
                exports = {name: [*map(compile_overload, x)] for name, x in self._exports.items()}
        except CompileError as error:
            raise error.with_traceback(None) from None
        artifacts = [x.artifact for row in exports.values() for each in row for x in each.versions]
        for advice in dict.fromkeys(item for each in artifacts for item in each.advice):
            advice.warn()

        sources = write_tables(self.name, self.doc, exports, chosen)
        files = {name: text.encode() for name, text in sources.items()}
        files |= {f"{each.name}.o": each.code.binary for each in artifacts if each.target == "cpu"}
        library = Path(directory, f"{self.name}.abi3.so")
        toolchain.link(c_compiler, files, chosen, library)
        stub = interface.stub(self.doc, self._exports, "cpu" in chosen)
        Path(directory, f"{self.name}.pyi").write_text(stub, encoding="utf-8")
        return library


def _identifier(what: str, name: str) -> str:
    """The name as Python's parser will spell it."""
    if not isinstance(name, str):
        raise TypeError(f"the name of {what} must be a str, not {type(name).__name__}")
    name = unicodedata.normalize("NFKC", name)
    is_special = name.startswith("__") and name.endswith("__")
    if not name.isidentifier() or keyword.iskeyword(name) or is_special:
        raise ValueError(f"the name of {what} must be an ordinary Python name, not {name!r}")
    return name
