"""Gives a warning at the user's own line, however deep in gpukern it arises."""

from __future__ import annotations

import sys
import warnings
from types import FrameType


def warn(message: str, category: type[Warning]) -> None:
    level = 1
    caller: FrameType | None = sys._getframe()
    while caller and caller.f_globals.get("__name__", "").startswith("gpukern."):
        level, caller = level + 1, caller.f_back
    warnings.warn(message, category, stacklevel=level)
