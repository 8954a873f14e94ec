"""A histogram: each block counts in shared memory, then adds its counts to the total."""

import numpy as np

import gpukern as gk

BINS = 256


@gk.kernel
def histogram(values, counts):
    own = gk.shared.array(BINS, np.int32)
    t = gk.threadIdx.x
    own[t] = 0
    gk.syncthreads()
    for i in range(gk.grid(1), values.size, gk.gridsize(1)):
        gk.atomic.add(own, values[i], 1)
    gk.syncthreads()
    gk.atomic.add(counts, t, own[t])


values = np.random.default_rng(0).binomial(BINS - 1, 0.3, 1_000_000).astype(np.uint8)
counts = np.zeros(BINS, np.int32)
histogram[64, BINS](values, counts)

np.testing.assert_array_equal(counts, np.bincount(values, minlength=BINS))
print(f"the commonest value is {counts.argmax()}")
