"""A street of vortices behind a cylinder, by the lattice Boltzmann method (D2Q9, BGK collisions).

Each cell holds nine populations, one for each lattice velocity. `equilibrium` is ordinary NumPy, so
it serves the kernel and the host. `python lattice_boltzmann.py wake.png` saves the picture, with
Pillow.
"""

import numpy as np
import picture

import gpukern as gk

scale = 4 if picture.file else 1
width, height, diameter = 160 * scale, 48 * scale, 8 * scale
speed, reynolds = 0.1, 100
tau = 0.5 + 3 * speed * diameter / reynolds
wind = np.float32([speed, 0])

c = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
w = np.float32([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36
opposite = (0, 3, 4, 1, 2, 7, 8, 5, 6)


def equilibrium(rho, u):
    return w * rho * (1 + 3 * (c @ u) + 4.5 * (c @ u) ** 2 - 1.5 * (u @ u))


@gk.kernel(default_float=np.float32)
def stream_and_collide(solid, before, after):
    x, y = gk.grid(2)
    if x == 0 or solid[x, y]:
        after[x, y] = equilibrium(1, wind)
        return
    f = np.zeros(9)
    for i in gk.static(range(9)):
        source = min(x - c[i, 0], width - 1), (y - c[i, 1]) % height
        f[i] = before[x, y, opposite[i]] if solid[source] else before[source][i]
    rho = f.sum()
    u = f @ c / rho
    after[x, y] = f + (equilibrium(rho, u) - f) / tau


x, y = np.ogrid[:width, :height]
cylinder = np.hypot(x - 3 * diameter, y - height / 2) < diameter / 2
gust = equilibrium(1, wind + np.array([0, speed / 2]))  # across the wind, to start the shedding
current = gk.to_device(np.tile(np.float32(gust), (width, height, 1)))
following, solid = gk.empty_like(current), gk.to_device(cylinder)
for _ in range(2000 * scale):
    stream_and_collide.forall((width, height))(solid, current, following)
    current, following = following, current

f = current.numpy()
rho = f.sum(axis=2)
ux, uy = np.moveaxis(f @ c, 2, 0) / rho
assert abs(rho - 1).max() < 0.1  # The flow is nearly incompressible.

# Experiments find about five diameters between two vortices that turn the same way.
(crossings,) = np.diff(uy[5 * diameter : 16 * diameter, height // 2] > 0).nonzero()
assert 4 < 2 * np.diff(crossings).mean() / diameter < 6

vorticity = (np.gradient(uy, axis=0) - np.gradient(ux, axis=1)) * diameter / speed
blue_white_red = np.array([(0.1, 0.3, 0.7), (1, 1, 1), (0.7, 0.1, 0.1)])
image = np.dstack([np.interp(vorticity, (-2, 0, 2), channel) for channel in blue_white_red.T])
image[cylinder] = 0
picture.show(image.swapaxes(0, 1))
