"""The `gpukern` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

import gpukern as gk
from gpukern import config, demo, targets
from gpukern.cache import store
from gpukern.drivers.opencl.library import BROKEN


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    console = Console(markup=False, highlight=False)
    try:
        return int(options.run(options, console))
    except (gk.CompileError, gk.DeviceError, OSError, ValueError) as error:
        print(f"gpukern: {error}", file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpukern", description="GPU kernels written in Python.")
    commands = parser.add_subparsers(required=True, metavar="command")

    command = commands.add_parser("demo", help="run, check and time some kernels on every device")
    command.add_argument("--device", action="append", help="use only this one, such as spir:0")
    command.add_argument(
        "--picture", type=Path, default="gpukern-demo.png", help="where to write (%(default)s)"
    )
    command.set_defaults(run=_demo)

    command = commands.add_parser("devices", help="list the devices, and say why any are absent")
    command.set_defaults(run=_devices)

    command = commands.add_parser("check", help="try edge cases on every device, for a bug report")
    command.add_argument("device", nargs="*", help="try only this one, such as spir:0")
    command.add_argument(
        "--timeout", type=_seconds, default=120, help="seconds for each step (%(default)s)"
    )
    command.set_defaults(run=_check)

    command = commands.add_parser("build", help="build the extension modules that a file describes")
    command.add_argument("file", type=Path, help="Python that keeps a gk.aot.Module in a global")
    command.add_argument("-o", "--output", type=Path, default=".", help="folder (%(default)s)")
    command.add_argument("--targets", default="cpu", help="any of cpu,spir,ptx (%(default)s)")
    command.set_defaults(run=_build)

    command = commands.add_parser("cache", help="show or empty the disk cache of compiled code")
    command.add_argument("action", choices=("info", "clear"))
    command.set_defaults(run=_cache)
    return parser


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) <= 86400:
        raise argparse.ArgumentTypeError(f"{text} is not between zero and a day")
    return seconds


def _demo(options: argparse.Namespace, console: Console) -> int:
    if options.device:
        devices = [gk.device(name) for name in options.device]
    else:
        devices = [device for device in gk.devices() if device.target != targets.INTERPRETED]
    return 0 if demo.run(devices, options.picture, console) else 1


def _devices(options: argparse.Namespace, console: Console) -> int:
    limits = (Column(title, justify="right") for title in ("threads/block", "shared KiB"))
    table = Table("device", "name", "GPU", *limits, box=None)
    absent = []
    for target in targets.NAMES:
        try:
            found = targets.find_devices(target)
        except gk.DeviceError as error:
            absent.append(f"No {target} device: {error}")
            continue
        for device in found:
            table.add_row(
                f"{target}:{device.index}",
                device.name,
                "yes" if device.is_gpu else "no",
                str(device.max_threads_per_block),
                str(device.max_shared_bytes // 1024),
            )
    console.print(table)
    for reason in [*absent, *(f"Left out: {each}" for each in BROKEN)]:
        console.print(f"\n{reason}", soft_wrap=True)
    return 0


def _check(options: argparse.Namespace, console: Console) -> int:
    from gpukern import check

    return 0 if check.run(options.device, options.timeout) else 1


def _build(options: argparse.Namespace, console: Console) -> int:
    from gpukern.aot.command import find_modules

    for module in find_modules(options.file):
        print(module.build(options.output, options.targets.split(",")))
    return 0


def _cache(options: argparse.Namespace, console: Console) -> int:
    folder = store.folder()
    if folder is None:
        print("The cache is off: GPUKERN_CACHE_MB is 0, or it needs a GPUKERN_CACHE_DIR.")
        return 0
    entries, size = store.usage()
    amount = f"{entries} entries, {size / 2**20:.1f} MiB"
    if options.action == "clear":
        store.clear()
        print(f"Removed {amount} from {folder}")
        return 0
    print(f"{folder}\n{amount} of at most {config.cache_bytes() >> 20} MiB")
    if Path(folder).exists() and not store.is_private(Path(folder).stat()):
        print("Nothing is being stored: another user owns that folder, or may write to it.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
