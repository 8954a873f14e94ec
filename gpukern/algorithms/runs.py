"""For kernels in which a processor's thread walks a long run, as a block of its own."""

from typing import Any

import numpy as np

from gpukern.language import blockIdx, func, popc, syncthreads

WORD_BITS = 64
ONE = np.uint64(1)


@func
def own_run() -> int:
    """The index of a block of one thread.

    The barrier costs nothing, and keeps the `cpu` target from making blocks the lanes of a vector.
    """
    syncthreads()
    return blockIdx.x


@func
def visit_bits(word: Any, action: Any, operands: Any, first: int, rank: int) -> None:
    """Calls `action(operands, first + bit, rank + k)` for the k-th set bit of a word.

    Only the end of the loop is a branch to predict, where a test of each bit would be 64.
    """
    count = popc(word)
    if count == WORD_BITS:
        for bit in range(WORD_BITS):
            action(operands, first + bit, rank + bit)
        return
    for k in range(count):
        action(operands, first + popc((word - ONE) & ~word), rank + k)
        word &= word - ONE
