"""Has SPIR-V emitted by `emit_server`, which runs beside this process, not as a fork of it."""

from __future__ import annotations

import atexit
import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, cast

from gpukern.errors import DeviceError, InternalError
from gpukern.targets.spir import emit_server


class _Server:
    def __init__(self) -> None:
        llvmlite = importlib.util.find_spec("llvmlite")
        if llvmlite is None or llvmlite.origin is None:
            raise DeviceError("SPIR-V needs llvmlite; pip install llvmlite")
        folder = Path(llvmlite.origin).parent.parent
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-S", emit_server.__file__, str(folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.errors,
                bufsize=0,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        except OSError as error:
            self.errors.close()
            raise DeviceError(f"cannot start {sys.executable!r} to emit SPIR-V: {error}") from None
        self.requests = cast("IO[bytes]", self.process.stdin)
        self.replies = cast("IO[bytes]", self.process.stdout)

    def ask(self, request: tuple[str, str, str, bool]) -> tuple[bytes, str]:
        try:
            emit_server.send(self.requests, request)
            code, complaint = emit_server.receive(self.replies)
        except (EOFError, OSError):
            status = self.process.wait()
            self.errors.seek(0)
            complaint = self.errors.read().decode(errors="replace")
            return b"", f"its process ended with status {status}\n{complaint}"
        return code, complaint

    def disconnect(self) -> None:
        for stream in (self.requests, self.replies, self.errors):
            stream.close()

    def stop(self) -> None:
        self.disconnect()
        self.process.kill()
        self.process.wait()


class _Emitter:
    """Keeps one server for all threads, and replaces it whenever its state is in doubt."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: _Server | None = None

    def start(self) -> None:
        """Lets the server load LLVM while the kernel is still being lowered."""
        with self._lock:
            self._running()

    def emit(self, text: str, triple: str, extensions: str = "", as_text: bool = False) -> bytes:
        """The SPIR-V for an LLVM module, as a binary or as text."""
        with self._lock:
            is_reusable = False
            try:
                code, complaint = self._running().ask((text, triple, extensions, as_text))
                is_reusable = not complaint and hasattr(os, "fork")
            finally:
                if not is_reusable:
                    self.stop()
        if complaint:
            raise InternalError(f"LLVM could not emit SPIR-V: {complaint}")
        return code

    def _running(self) -> _Server:
        if self._server and self._server.process.poll() is not None:
            self.stop()
        self._server = self._server or _Server()
        return self._server

    def stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop()

    def leave_to_parent(self) -> None:
        self._lock = threading.Lock()
        server, self._server = self._server, None
        if server:
            server.disconnect()
            server.process.returncode = 0  # not this process's child, so not its to wait for


emitter = _Emitter()
atexit.register(emitter.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=emitter.leave_to_parent)
