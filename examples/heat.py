"""Heat spreading through a plate: `forall`, and arrays that stay on the device between launches."""

import numpy as np

import gpukern as gk


@gk.kernel
def relax(plate, inner):
    i, j = gk.grid(2)
    inner[i, j] = (
        plate[i, j + 1] + plate[i + 2, j + 1] + plate[i + 1, j] + plate[i + 1, j + 2]
    ) / 4


plate = np.zeros((130, 130), np.float32)
plate[0] = 100

current, following = gk.to_device(plate), gk.to_device(plate)
for _ in range(100):
    relax.forall((128, 128))(current, following[1:-1, 1:-1])
    current, following = following, current

for _ in range(100):
    plate[1:-1, 1:-1] = (
        plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
    ) / 4
np.testing.assert_allclose(current.numpy(), plate, atol=1e-4)
print(f"ten rows in, the plate is at {current[10, 64]:.1f} degrees")
