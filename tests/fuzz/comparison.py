"""Runs a kernel on a device and on its oracle, and says where they differ."""

import ast
import contextlib
import inspect
import re
import runpy
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import gpukern as gk
from gpukern.errors import LimitError
from tests.fuzz.oracle import KERNEL_ERRORS, PythonKernel, TooLarge
from tests.fuzz.syntax import names_in
from tests.fuzz.tiles.oracle import PythonTiles

IMPORTS = """\
from collections import namedtuple

import numpy as np
from ml_dtypes import bfloat16

import gpukern as gk
"""
COOPERATION = re.compile(r"gk\.(sync|warp|block\.)")
REFUSALS = {
    "overwrites elements that it has yet to read": ValueError,
    "NumPy would copy": ValueError | gk.CompileError,
    "tile": LimitError,
}
"""What Python can run, and kernels are documented to refuse."""


class Disagreement(AssertionError):
    """The first line names the kind of difference, which shrinking preserves."""


def compare(function, launches, device, checks=True):
    """Counts launches that "agreed", "raised" as they should, or were "skipped" as undefined.

    Those that meet one of the `REFUSALS` are counted under its words.
    """
    source = definitions(inspect.getfile(function))
    names = list(inspect.signature(function).parameters)
    fastmath = function.__globals__.get("FASTMATH")  # Only tile programs have it.
    if fastmath is not None:
        python = PythonTiles(source)
    else:
        python, fastmath = None if COOPERATION.search(source) else PythonKernel(source), "strict"
    options = {"fastmath": fastmath, "default_float": np.float64, "cache": False}
    kernel = gk.kernel(checks=checks, **options)(function)
    checked = kernel if checks else gk.kernel(**options)(function)
    outcomes = Counter()
    for number, launch in enumerate(launches):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            arguments, expected = launch.build(names)
            if python:
                failures = _run(python, launch, arguments)
            else:
                failures = _launch(checked, launch, arguments, "sanitizer")
            if isinstance(failures, gk.SanitizerError | TooLarge) or (failures and not checks):
                outcomes["skipped"] += 1
                continue
            arguments, actual = launch.build(names)
            error = _launch(kernel, launch, arguments, device)
            if refusal := _refusal(error):
                outcomes[refusal] += 1
                continue
            _compare_failures(error, failures, launch, number)
            for name in expected:
                if launch.is_tiny:
                    _forget_signs_of_zeros(actual[name][0], expected[name][0])
                _compare_memory(name, *actual[name], *expected[name], bool(failures), number)
        outcomes["raised" if failures else "agreed"] += 1
    return outcomes


def definitions(path):
    """The source of a file's functions, classes and upper-case constants."""
    statements = ast.parse(Path(path).read_text()).body
    texts = map(ast.unparse, statements)
    return "\n".join(text for text in texts if re.match(r"def |class |[A-Z\d]+ = ", text))


def _run(python, launch, arguments):
    try:
        return python.run(launch, arguments)
    except TooLarge as error:
        return error


def _launch(kernel, launch, arguments, device):
    start = kernel[launch.grid, launch.block] if launch.block else kernel.forall(launch.grid)
    try:
        with gk.device(device):
            start(*arguments)
    except gk.KernelError as error:
        return error
    except gk.CompileError as error:
        if not _refusal(error):
            raise
        return error
    return None


def _refusal(error):
    found = (words for words, kind in REFUSALS.items() if isinstance(error, kind))
    return next((words for words in found if words in str(error)), None)


def _forget_signs_of_zeros(*arrays):
    """They depend on the order of a sum, and on which of two equals is taken as the larger."""
    for array in arrays:
        if array.flags.writeable and array.dtype != bool:
            array += array.dtype.type(0)


def _compare_failures(error, failures, launch, number):
    """Any failing thread may be the one reported. The sanitizer knows of only the first."""
    if not error or not failures:
        agree = not error and not failures
    elif isinstance(failures, gk.KernelError):
        agree = isinstance(error, KERNEL_ERRORS)
    elif launch.block is None:
        agree = isinstance(error, tuple(failures.values()))
    else:
        agree = isinstance(error, failures.get((error.block, error.thread), ()))
    if not agree:
        kind = "wrong error" if error and failures else "false error" if error else "missed error"
        where = f" at line {error.lineno}, {error.block}, {error.thread}" if error else ""
        wanted = repr(failures or None)[:300]
        raise Disagreement(f"{kind}\nlaunch {number} raised {error!r}{where}, not {wanted}")


def _compare_memory(name, actual, actual_bytes, expected, expected_bytes, failed, number):
    if actual_bytes.tobytes() == expected_bytes.tobytes():
        return
    if actual.flags.writeable:
        differs = np.argwhere(_canonical(actual) != _canonical(expected))
        if len(differs) and not failed:
            at = tuple(differs[0].tolist()[: actual.ndim])
            raise Disagreement(
                f"wrong value\nlaunch {number} left {name}{list(at)} = {actual[at]!r}, "
                f"not {expected[at]!r}; {len(differs)} differ"
            )
        actual[...] = expected[...] = 0
    if actual_bytes.tobytes() != expected_bytes.tobytes():
        raise Disagreement(f"stray write\nlaunch {number} wrote beside {name}")


def _canonical(array):
    """The bits of each element, with one pattern for every NaN."""
    if array.dtype.kind == "c":
        return np.stack([_canonical(array.real), _canonical(array.imag)], axis=-1)
    return np.where(array != array, 2**64 - 1, array.view(f"u{array.itemsize}").astype(np.uint64))


@contextlib.contextmanager
def defined(source):
    with tempfile.TemporaryDirectory(prefix="gpukern-fuzz-") as directory:
        path = Path(directory, "fuzzed.py")
        path.write_text(IMPORTS + source)
        yield runpy.run_path(str(path))["fuzzed"]


def check(program, device):
    with defined(program.source) as function:
        return compare(function, program.launches, device, program.checks)


def reproduction(program, device, standin=None):
    """A script that repeats the comparison, when run from the root of the repository."""
    used = names_in(program.source.replace("twin", "twin w x0"))  # twin may be a view of these
    launches = "".join(
        f"    Launch({launch.grid}, {launch.block}, dict(\n"
        + "".join(f"        {k}={v!r},\n" for k, v in launch.arguments.items() if k in used)
        + "    )),\n"
        for launch in program.launches
    )
    driver = f"import tests.standin\n\ntests.standin.install({standin!r})\n" if standin else ""
    return (
        f"{driver}{IMPORTS}from tests.fuzz.arguments import Alias, Launch, Memory, Number\n"
        f"from tests.fuzz.comparison import compare\n\n\n{program.source}\n\n"
        f"launches = [\n{launches}]\n"
        f"print(compare(fuzzed, launches, {device!r}, checks={program.checks}))\n"
    )
