"""gpukern's kernels, built ahead of time into an extension module."""

import importlib.util
import tempfile
from collections.abc import Callable
from typing import Any

import gpukern as gk
from benchmarks.kernels import with_gpukern
from benchmarks.workloads import Launch


def build(kernel: gk.Kernel, *examples: object, block: Any) -> Any:
    """The kernel as the function of a built module."""
    module = gk.aot.Module("built")
    module.export("run", kernel, *examples, block=block)
    with tempfile.TemporaryDirectory() as folder:
        spec = importlib.util.spec_from_file_location(module.name, module.build(folder))
        built = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(built)
    return built.run


def bind(launch: Launch) -> Callable[[], object]:
    grid, block, arguments = launch.grid, launch.block, launch.arguments
    run = build(with_gpukern.kernel(launch.name), *arguments, block=block)
    return lambda: run(*arguments, grid=grid, block=block)
