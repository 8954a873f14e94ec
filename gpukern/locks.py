"""The lock that the whole package shares."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

compiler_lock = threading.RLock()
"""Held while anything is compiled. A fork waits for it, so no child inherits half a compile."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )


@contextmanager
def compiling() -> Iterator[None]:
    """Holds the lock, and pauses the collector of cycles, which is the whole process's.

    A compile makes many objects and few cycles. Each full collection would walk all of them, and
    the rest of the user's heap, so time would grow faster than a kernel's length.
    """
    with compiler_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()
