"""A bounded folder of files named by their keys. Whatever goes wrong with it is a miss.

No lock is taken, so a process may die at any point: an entry appears whole, by a rename, and ends
in a checksum of its key and contents, which also catches what a power cut leaves.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
from collections.abc import Callable

from gpukern import config

_CHECKSUM_BYTES = 16
_BLOCK = 4096
"""Sizes are rounded up to this, as a file system does."""
_SLACK = 8
"""The folder is trimmed whenever one part in so many of its limit has been written."""
_WRITE_LOG = "tally"
"""A file with a byte for each block that has been written since the last trim."""
_ENTRY_NAME = r"[0-9a-f]{64}(\.[0-9a-f]{16})?"
_USER = os.getuid() if hasattr(os, "getuid") else None
_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))


def folder() -> str | None:
    """Where this user's entries are, or `None` if there is to be no cache."""
    root = (config.cache_directory() or _default_root()) if config.cache_bytes() else None
    return root and os.path.join(root, "user" if _USER is None else f"user-{_USER}")


def read(key: str) -> bytes | None:
    if (directory := folder()) is None:
        return None
    path = os.path.join(directory, key)
    try:
        with open(path, "rb", opener=_open) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and is_private(status)):
                return None
            entry = file.read(min(status.st_size, config.cache_bytes()))
    except OSError:
        return None
    contents = entry[:-_CHECKSUM_BYTES]
    if entry[-_CHECKSUM_BYTES:] != _checksum(key, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The entries that were used longest ago are the first to go.
    return contents


def write(key: str, contents: bytes) -> None:
    directory, allowance = folder(), config.cache_bytes() // _SLACK
    size = _rounded(len(contents) + _CHECKSUM_BYTES)
    if directory is None or size > allowance:
        return
    path = os.path.join(directory, key)
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        if not is_private(os.stat(directory)):
            return
        if _count(directory, size) > allowance:
            _trim(directory, config.cache_bytes() - allowance)
            _count(directory, size)
        with open(draft, "xb", opener=_open) as file:
            file.write(contents + _checksum(key, contents))
        os.replace(draft, path)
    except OSError:
        _remove(draft)


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    """The entry for a key, which is made and kept if there is none."""
    if (contents := read(key)) is None:
        write(key, contents := make())
    return contents


def usage() -> tuple[int, int]:
    """The number of entries, and the bytes of disk that they take."""
    entries = _entries(folder())
    return len(entries), sum(size for _, size, _ in entries)


def clear() -> None:
    """Removes every entry and nothing else. Raises `OSError` if one cannot be removed."""
    for _, _, path in _entries(folder()):
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


def is_private(status: os.stat_result) -> bool:
    """Entries are machine code that this process will run, so nobody else may write them."""
    return _USER is None or (status.st_uid == _USER and not status.st_mode & 0o022)


@functools.cache
def _default_root() -> str | None:
    if sys.platform == "linux":
        # What platformdirs would say, but importing it would add a tenth to a warm start.
        root = os.path.join(config.user_cache_home(), "gpukern")
        return root if os.path.isabs(root) else None
    try:
        import platformdirs
    except ImportError:
        return None
    return platformdirs.user_cache_dir("gpukern", appauthor=False)


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | _FLAGS, 0o600)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.blake2b(contents, digest_size=_CHECKSUM_BYTES, key=key.encode()).digest()


def _rounded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _count(directory: str, size: int) -> int:
    """Adds to the bytes written since the last trim, and gives their sum. Appending is atomic."""
    with open(os.path.join(directory, _WRITE_LOG), "ab", buffering=0, opener=_open) as log:
        log.write(bytes(size // _BLOCK))
        return log.tell() * _BLOCK


def _trim(directory: str, room: int) -> None:
    _remove(os.path.join(directory, _WRITE_LOG))
    for _, size, path in sorted(_entries(directory), reverse=True):
        room -= size
        if room < 0:
            _remove(path)


def _entries(directory: str | None) -> list[tuple[int, int, str]]:
    """The last use, size and path of each entry, and of each draft that a dead process left."""
    entries = []
    with contextlib.suppress(OSError):
        for name in os.listdir(directory) if directory else ():
            path = os.path.join(directory or "", name)
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if re.fullmatch(_ENTRY_NAME, name) and not stat.S_ISDIR(status.st_mode):
                    entries.append((status.st_mtime_ns, _rounded(status.st_size), path))
    return entries


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)
