"""`gk.autotune`: times the configurations of a kernel, and launches the fastest."""

from gpukern.tuning.kernel import TunedKernel, autotune

__all__ = ["TunedKernel", "autotune"]
