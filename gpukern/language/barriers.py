"""Barriers and fences. A thread that has returned no longer takes part in a barrier."""

from gpukern.language.host import outside_kernel


def syncthreads() -> None:
    """Waits for the other threads of the block, and makes their stores visible.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def reverse(a):
    ...     mine = a[gk.threadIdx.x]
    ...     gk.syncthreads()
    ...     a[-1 - gk.threadIdx.x] = mine
    >>> a = np.arange(4)
    >>> reverse[1, 4](a); a
    array([3, 2, 1, 0])
    """
    raise outside_kernel("syncthreads")


def syncthreads_count(predicate: object) -> int:
    """A barrier that gives the number of threads whose `predicate` is true.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def vote(a, out):
    ...     positive = a[gk.threadIdx.x] > 0
    ...     out[0] = gk.syncthreads_count(positive)
    ...     out[1] = gk.syncthreads_and(positive)
    ...     out[2] = gk.syncthreads_or(positive)
    >>> out = np.zeros(3, int)
    >>> vote[1, 3](np.array([5, -1, 2]), out); out
    array([2, 0, 1])
    """
    raise outside_kernel("syncthreads_count")


def syncthreads_and(predicate: object) -> bool:
    """A barrier that tells whether `predicate` is true in every thread of the block."""
    raise outside_kernel("syncthreads_and")


def syncthreads_or(predicate: object) -> bool:
    """A barrier that tells whether `predicate` is true in any thread of the block."""
    raise outside_kernel("syncthreads_or")


def syncwarp() -> None:
    """Waits for the lanes of the warp that reach this call, and makes their stores visible."""
    raise outside_kernel("syncwarp")


def threadfence() -> None:
    """Makes this thread's earlier stores visible to the whole device before its later ones."""
    raise outside_kernel("threadfence")
