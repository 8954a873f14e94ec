"""Finds devices, and chooses the one that a launch or an allocation goes to."""

from __future__ import annotations

import functools
import os
import sys
from types import CellType

from gpukern import config, targets
from gpukern.errors import DeviceError, FallbackWarning, PrecisionWarning, warn
from gpukern.locks import compiler_lock
from gpukern.runtime.device import Device, entered

AUTO = "auto"

process_default = CellType(None)
"""The device that `use` chose, in a cell so that native code can watch it."""

_found: dict[str, list[Device] | str] = {}
"""The devices of each target that has been looked at, or the reason why it has none."""
_used: dict[Device, None] = {}
_warned: set[str] = set()
_warned_of_shortfalls: set[tuple[str, int]] = set()

if hasattr(os, "register_at_fork"):
    # A child has none of its parent's work to wait for, and a driver may hang if it is asked.
    os.register_at_fork(after_in_child=_used.clear)

# The device nodes of NVIDIA, of AMD, of any other GPU, and of GPUs under WSL.
_NODES = {
    "ptx": ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg"),
    "amdgpu": ("/dev/kfd", "/dev/dxg"),
    "spir": ("/dev/dri", "/dev/nvidiactl", "/dev/kfd", "/dev/mali0", "/dev/kgsl-3d0", "/dev/dxg"),
}


class _DeviceList(list[Device]):
    def _repr_html_(self) -> str:
        from gpukern.display.tables import devices_html

        return devices_html(self)


def devices() -> list[Device]:
    """Every device on this machine, of every target.

    >>> import gpukern as gk
    >>> [device.is_gpu for device in gk.devices() if device.target == "cpu"]
    [False]
    """
    return _DeviceList(device for target in targets.NAMES for device in devices_of(target))


def device(name: str | Device | None = None) -> Device:
    """A device by `target` or `target:index`, or the current one. `with` makes it current.

    >>> import gpukern as gk
    >>> with gk.device("sanitizer"):
    ...     gk.device().target
    'sanitizer'
    """
    if not (name is None or isinstance(name, str | Device)):
        raise TypeError(f"a device is a name such as 'spir:0' or a gk.device, not {name!r}")
    if isinstance(name, str):
        check_name(name)
    if forced := override():
        return forced
    if isinstance(name, Device):
        return name
    if name is None or name == AUTO:
        return _current() or _best()
    return _named(name)


def is_chosen() -> bool:
    """Whether the program or its environment has said which device is the current one."""
    environment, (key, *_) = config.launch_settings(False)
    return bool(_current() or (key in environment and config.target()))


def device_for_host_tensors() -> Device:
    """The current device or else the CPU: PyTorch's users move their own tensors to a GPU."""
    return _current() or _named("cpu")


def use(name: str | Device | None) -> None:
    """Makes a device the current one in all threads, outside any `with gk.device(...)`.

    `None` or "auto" goes back to the best device present.

    >>> import gpukern as gk
    >>> gk.use("sanitizer")
    >>> gk.device().target
    'sanitizer'
    >>> gk.use(None)
    """
    process_default.cell_contents = None if name is None or name == AUTO else device(name)


def override() -> Device | None:
    """The device that the environment puts in the place of every other."""
    name = config.target()
    if name is None:
        return None
    try:
        check_name(name)
    except ValueError as error:
        raise ValueError(f"GPUKERN_TARGET: {error}") from None
    return _named(name)


def check_name(name: str) -> None:
    if name != AUTO:
        parse_name(name)


@functools.lru_cache(maxsize=64)
def parse_name(name: str) -> tuple[str, int | None]:
    """The target and the index, if there is one, in `target:index`."""
    target, colon, index = name.partition(":")
    if colon and not index.isdecimal():
        raise ValueError(
            f"{name!r} is not a device; write a target, or target:index as in 'spir:0'"
        )
    return targets.canonical_name(target), int(index) if colon else None


def devices_of(target: str) -> list[Device]:
    found = _look_for(target)
    return [] if isinstance(found, str) else found


def required_devices(target: str) -> list[Device]:
    """The devices of a target. Raises if it has none, with no fallback to the CPU."""
    found = _look_for(target)
    if isinstance(found, str):
        raise DeviceError(f"target {target!r} has no device: {found}")
    return found


def note_use(device: Device) -> None:
    _used[device] = None


def used_devices() -> list[Device]:
    """Those that may have been given work. Waiting for any other would start its driver."""
    return list(_used)


def label(device: Device) -> str:
    return f"{device.target}:{device.index} ({device.name})"


def warn_of_shortfalls(device: Device) -> None:
    """Warns, once for each device, if its arithmetic is not all that the manual promises."""
    if device.shortfalls and (device.target, device.index) not in _warned_of_shortfalls:
        warn(
            f"{label(device)} {', and '.join(device.shortfalls)}, so some results will differ "
            "from NumPy's; target='cpu' has no such limit",
            PrecisionWarning,
        )
        _warned_of_shortfalls.add((device.target, device.index))


def has_fallen_back() -> bool:
    """Whether the CPU has stood in for a target that has no device."""
    return bool(_warned)


def _current() -> Device | None:
    """The device of the innermost `with`, or else that of `use`, if there is either."""
    chosen: Device | None = entered.get() or process_default.cell_contents
    return chosen


def _look_for(target: str) -> list[Device] | str:
    """The devices of a target, or the reason why it has none. Each target is asked once."""
    if target not in _found:
        with compiler_lock:
            if target not in _found:
                try:
                    _found[target] = targets.find_devices(target)
                except DeviceError as error:
                    _found[target] = str(error)
    return _found[target]


def _named(name: str) -> Device:
    """The device for `target` or `target:index`. A target that has none falls back to the CPU."""
    target, index = parse_name(name)
    if not devices_of(target) and target != "cpu" and not config.fallback_is_error():
        if target not in _warned:
            _warned.add(target)
            reason = _look_for(target)
            warn(f"running on 'cpu', as target {target!r} has no device: {reason}", FallbackWarning)
        return _named("cpu")
    found = required_devices(target)
    if index is None:
        # The current device settles which of a target's is meant; otherwise a GPU comes first.
        current = _current()
        if current is not None and current.target == target:
            return current
        ranked = sorted(found, key=lambda device: not device.is_gpu)
        # A lone device is left to raise its own error when it is used.
        return next(filter(_starts, ranked if len(ranked) > 1 else ()), ranked[0])
    if index >= len(found):
        raise DeviceError(f"there is no device {name!r}; there are {', '.join(map(label, found))}")
    return found[index]


@functools.cache
def _starts(device: Device) -> bool:
    """Whether a listed device works. It may not, as when its driver has been half upgraded."""
    try:
        device.default_queue()
    except (DeviceError, MemoryError) as error:
        warn(f"passing over {label(device)}, which does not start: {error}", FallbackWarning)
        return False
    return True


@functools.cache
def _best() -> Device:
    """The first GPU that starts, or else the CPU."""
    for target, nodes in _NODES.items():
        # Loading a driver takes up to a second, which a machine with no GPU should not pay.
        if target in _found or sys.platform != "linux" or any(map(os.path.exists, nodes)):
            for candidate in devices_of(target):
                if candidate.is_gpu and _starts(candidate):
                    return candidate
    return _named("cpu")
