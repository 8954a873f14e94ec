"""A process to measure in, so that a peer's threads, crashes and hangs stay its own."""

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

PATIENCE_SECONDS = 90


class MissingError(Exception):
    """Something that a measurement needs is not installed."""


class FailedError(Exception):
    """A measurement raised, crashed, hung or gave a wrong result."""


class Worker:
    """Runs calls in a child process, which starts on demand and is replaced after a failure."""

    def __init__(
        self, environment: Mapping[str, str] | None = None, patience: float = PATIENCE_SECONDS
    ) -> None:
        self._environment = dict(environment or {})
        self._patience = patience
        self._process: multiprocessing.process.BaseProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of `function(*arguments)`."""
        return self._request("call", function, arguments)

    def hold(self, factory: Callable[..., Any], *arguments: Any) -> None:
        """Keep `factory(*arguments)` in the child, in place of what it held before."""
        self._request("hold", factory, arguments)

    def ask(self, method: str) -> Any:
        """The result of a method of the held object."""
        return self._request("ask", method, ())

    def stop(self) -> None:
        if self._process is not None:
            self._connection.close()
            self._process.join(timeout=5)
            self._process.kill()
            self._process = None
            self._folder.cleanup()

    def _request(self, *request: Any) -> Any:
        if self._process is None:
            self._start()
        try:
            self._connection.send(request)
            if self._connection.poll(self._patience):
                reply = self._connection.recv()
            else:
                reply = FailedError(f"no answer in {self._patience} s")
        except (EOFError, ConnectionError):
            output = self._log.read_text(errors="replace")[-1000:]
            reply = FailedError(f"the process died\n{output}")
        if isinstance(reply, MissingError | FailedError):
            # A fault can leave a GPU's context unusable.
            self.stop()
            raise reply
        return reply

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "output")
        self._log.touch()
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._log, self._environment))
        self._process.start()
        theirs.close()


def _serve(connection: Connection, log: Path, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    # Peers print banners, which would land among the tables.
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    held = None
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        reply = None
        try:
            match request:
                case "call", function, arguments:
                    reply = function(*arguments)
                case "hold", factory, arguments:
                    held = None
                    held = factory(*arguments)
                case "ask", method, _:
                    reply = getattr(held, method)()
        except Exception as error:
            reply = _classify(error)
        connection.send(reply)


def _classify(error: Exception) -> MissingError | FailedError:
    if isinstance(error, MissingError):
        return error
    if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith("gpukern"):
        return MissingError(str(error))
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-3))
    return FailedError(f"{type(error).__name__}: {str(error)[:1000]}\n{frames}")
