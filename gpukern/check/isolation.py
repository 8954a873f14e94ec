"""Runs a generator in a process of its own, which a driver may crash or hang without harm."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from gpukern.errors import DeviceError

Item = TypeVar("Item")


def isolated(
    generate: Callable[[str], Iterator[Item]], argument: str, seconds: float
) -> Iterator[Item]:
    """The generator's items, and then a `DeviceError` if it failed or took too long over one."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_all, args=(generate, argument, sender))
    process.start()
    sender.close()
    try:
        while receiver.poll(seconds):
            item = receiver.recv()
            if isinstance(item, DeviceError):
                raise item
            yield item
    except (EOFError, BrokenPipeError):
        process.join(seconds)
    else:
        raise DeviceError(f"no answer came in {seconds:g} seconds")
    finally:
        status = process.exitcode
        process.kill()
        process.join()
        receiver.close()
    if status != 0:
        raise DeviceError(_describe_end(status))


def _send_all(generate: Callable[[str], Iterator[object]], argument: str, sender: Any) -> None:
    try:
        for item in generate(argument):
            sender.send(item)
    except DeviceError as error:
        sender.send(error)


def _describe_end(status: int | None) -> str:
    if status is None:
        return "the process did not exit"
    with contextlib.suppress(ValueError):
        return f"the process was ended by {signal.Signals(-status).name}"
    return f"the process ended with status {status}"
