"""PyTorch operators made of kernels."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("gk.torch needs PyTorch: pip install torch")
    raise

from gpukern.torch.operators import Operator, op

__all__ = ["Operator", "op"]
