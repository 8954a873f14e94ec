"""What CPU code depends on beyond its architecture's name."""

from gpukern.cache import keys


def describe(arch: str) -> object:
    return keys.processor() if arch == "host" else None
