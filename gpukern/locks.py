"""The lock that the whole package shares."""

import os
import threading

compiler_lock = threading.RLock()
"""Held while anything is compiled. A fork waits for it, so no child inherits half a compile."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )
