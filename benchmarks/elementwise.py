"""One elementwise operation, in each of the forms for which gpukern chooses the launch."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

FORMS = ("forall", "ufunc", "fused")
DTYPES = ("uint8", "int16", "float16", "float32")


def bind(form: str, a: Any, b: Any, out: Any) -> Callable[[], object]:
    """A function that puts the greater of each pair of elements in `out`."""
    import gpukern as gk

    def greater(x: Any, y: Any) -> Any:
        return max(y, x)

    @gk.kernel
    def each(a: Any, b: Any, out: Any) -> None:
        i = gk.grid(1)
        out[i] = greater(a[i], b[i])

    @gk.fuse
    def fused(a: Any, b: Any, out: Any) -> None:
        out[...] = np.where(a > b, a, b)

    ufunc = gk.vectorize(greater)
    calls = {
        "forall": lambda: each.forall(out.size)(a, b, out),
        "ufunc": lambda: ufunc(a, b, out=out),
        "fused": lambda: fused(a, b, out),
    }
    return calls[form]


def compile_ptx(form: str, dtype: str, arch: str) -> str:
    """Runs the form on the sanitizer, posing as a GPU, and compiles the launch that it makes."""
    import gpukern as gk
    from gpukern.jit.versions import Versions, build

    device = gk.device("sanitizer")
    with device:
        call = bind(form, *(gk.zeros(4096, dtype) for _ in range(3)))
        spy = mock.patch.object(Versions, "find", autospec=True, side_effect=Versions.find)
        with mock.patch.object(device, "is_gpu", True), spy as find:
            call()
    versions, _, signature, frame = find.call_args.args
    built = build(versions.body, signature, versions.options, "ptx", arch, frame)
    return built.artifact.code.binary.decode()
