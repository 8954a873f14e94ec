"""What OpenCL code depends on beyond its architecture, which names every feature: nothing."""


def describe(arch: str) -> object:
    return None
