"""Finds loaded code, so that a test can see it freed."""

import gc
import weakref

from gpukern.runtime.device import Program


def live_programs():
    gc.collect()
    return weakref.WeakSet(each for each in gc.get_objects() if issubclass(type(each), Program))
