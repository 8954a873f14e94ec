"""JAX functions made of kernels."""

try:
    import jax  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("gk.jax needs JAX: pip install jax")
    raise

from gpukern.jax.operators import op

__all__ = ["op"]
