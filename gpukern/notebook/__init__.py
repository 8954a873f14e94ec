"""The IPython magics that `%load_ext gpukern` adds."""

from __future__ import annotations

from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from gpukern.errors import DeviceError
from gpukern.jit import devices
from gpukern.notebook.report import Report
from gpukern.runtime.device import Device
from gpukern.runtime.profiling import Profile


def register(shell: Any) -> None:
    def gpukern_profile(line: str, cell: str) -> None:
        """Runs the cell, and shows the time of each kernel, copy and compilation in it."""
        if line.strip():
            raise UsageError(f"%%gpukern_profile takes no arguments, not {line.strip()!r}")
        with Profile() as profile:
            outcome = shell.run_cell(cell)
        if not outcome.success:
            raise _AlreadyShownError
        display(Report(profile.totals))  # type: ignore[no-untyped-call]

    shell.register_magic_function(gpukern_device, "line")
    shell.register_magic_function(gpukern_profile, "cell")


def gpukern_device(line: str) -> Device:
    """`%gpukern_device spir:0` is `gk.use("spir:0")`. With no name it shows the current device."""
    if name := line.strip():
        try:
            devices.use(name)
        except (DeviceError, ValueError) as error:
            raise UsageError(str(error)) from None
    return devices.device()


class _AlreadyShownError(Exception):
    """Fails the outer cell, so that "Run All" stops, without a second traceback."""

    def _render_traceback_(self) -> list[str]:
        return []
