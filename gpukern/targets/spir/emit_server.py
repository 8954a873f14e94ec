"""A program that turns LLVM text into SPIR-V, each time in a process that has never done so.

LLVM's SPIR-V back end keeps state that can corrupt a second module in silence, and ends the process
on input that it dislikes. So this server loads LLVM, emits nothing itself, and forks a worker for
each request. Where there is no `fork` it serves one request and exits.

It imports nothing of gpukern's, so that it starts quickly. Its argument is the folder that holds
llvmlite. Requests and replies are tuples in `marshal`'s format, each after its length.
"""

from __future__ import annotations

import marshal
import os
import sys
from typing import IO, Any

_FINISHED = 86
"""A worker's exit status once the client has gone."""


def send(stream: IO[bytes], message: tuple[Any, ...]) -> None:
    data = marshal.dumps(message)
    rest = memoryview(len(data).to_bytes(8, "little") + data)
    while rest:
        rest = rest[stream.write(rest) :]


def receive(stream: IO[bytes]) -> Any:
    return marshal.loads(_read(stream, int.from_bytes(_read(stream, 8), "little")))


def _read(stream: IO[bytes], count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        chunk = stream.read(count - len(data))
        if not chunk:
            raise EOFError
        data += chunk
    return bytes(data)


def _emit(llvm: Any, text: str, triple: str, extensions: str, as_text: bool) -> bytes:
    if extensions:
        llvm.set_option("gpukern", f"--spirv-ext={extensions}")
    # No pass runs: LLVM's optimisations make what this back end miscompiles, and drivers optimise.
    # On Windows, llvmlite's own choice of code model would also turn the triple into one for ELF.
    machine = llvm.Target.from_triple(triple).create_target_machine(opt=0, codemodel="default")
    module = llvm.parse_assembly(text)
    module.verify()
    return bytes(machine.emit_assembly(module).encode() if as_text else machine.emit_object(module))


def _work(llvm: Any, requests: IO[bytes], replies: IO[bytes]) -> int:
    """Answers one request with the code and an empty complaint, and gives an exit status."""
    try:
        send(replies, (_emit(llvm, *receive(requests)), ""))
    except (EOFError, BrokenPipeError):
        return _FINISHED
    except Exception as error:
        os.write(2, str(error).encode())
        return 1
    return 0


def _serve(llvm: Any, requests: IO[bytes], replies: IO[bytes]) -> None:
    while True:
        readable, writable = os.pipe()
        worker = os.fork()
        if not worker:
            os.dup2(writable, 2)
            os._exit(_work(llvm, requests, replies))
        os.close(writable)
        with os.fdopen(readable, errors="replace") as errors:
            complaint = errors.read()
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        if status:
            # The worker may have died halfway through a message, so the client starts afresh.
            if status != _FINISHED:
                send(replies, (b"", complaint or f"the worker ended with status {status}"))
            return


def main() -> None:
    sys.path.append(sys.argv[1])
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    requests, replies = os.fdopen(0, "rb", buffering=0), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    if hasattr(os, "fork"):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _serve(llvm, requests, replies)
    else:
        _work(llvm, requests, replies)


if __name__ == "__main__":
    main()
