"""A missing barrier, which hardware may hide for years and the sanitizer finds at once."""

import numpy as np

import gpukern as gk


@gk.kernel(target="sanitizer")
def reverse(a):
    buffer = gk.shared.array(64, np.int32)
    t = gk.threadIdx.x
    buffer[t] = a[t]
    a[t] = buffer[63 - t]  # needs a gk.syncthreads() before it


try:
    reverse[1, 64](np.arange(64, dtype=np.int32))
except gk.SanitizerError as error:
    print(error)
else:
    raise SystemExit("the race went unnoticed")
