"""The devices, where programs look for them."""

from gpukern.compat.cuda.queries import close as reset
from gpukern.compat.cuda.queries import current_context as get_context
from gpukern.compat.cuda.queries import gpus, require_context

__all__ = ["get_context", "gpus", "require_context", "reset"]
