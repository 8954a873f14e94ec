"""Gives a warning at the user's own line, however deep in gpukern it arises."""

from __future__ import annotations

import sys
import warnings
from types import FrameType


def warn(message: str, category: type[Warning]) -> None:
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("gpukern."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
