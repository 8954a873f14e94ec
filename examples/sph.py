"""A dam break, by weakly compressible smoothed particle hydrodynamics (Monaghan, 1994).

Each step sorts the particles by grid cell, so that a particle's neighbours lie in three runs of the
arrays. The step is captured once, and replayed. `python sph.py wave.png` saves the picture, with
Pillow.
"""

import numpy as np
import picture

import gpukern as gk
import gpukern.numpy as xp

scale = 3 if picture.file else 1
spacing, dt = 0.02 / scale, 5e-4 / scale
h = 2.5 * spacing  # A particle reaches this far, and a cell is this wide.
mass = spacing**2  # The density at rest is 1.
sound, viscosity = 25.0, 0.04
tank, gravity = np.float32([1.2, 0.9]), np.float32([0, -9.8])
margin = 2  # cells around the tank, so that every particle's cell has eight neighbours
columns, rows = ((tank / h).astype(int) + 2 * margin + 1).tolist()


def cell_of(x):
    """Of one point in a kernel, or of an array of them."""
    place = (x / h + margin).astype(np.int32)
    return place[..., 0] * rows + place[..., 1]


def neighbour_grid(x, v):
    """The particles in the order of their cells, and the index at which each cell's start."""
    cells, x, v = gk.sort_by_key(cell_of(x), x, v)
    return x, v, xp.searchsorted(cells, xp.arange(columns * rows + 1, dtype=xp.int32))


def weight(distance):
    """Wendland's kernel."""
    q = np.minimum(distance / h, 1)
    return 7 / (np.pi * h**2) * (1 - q) ** 4 * (1 + 4 * q)


def sum_over_neighbours(term, total, cell, starts):
    for middle in range(cell - rows, cell + rows + 1, rows):
        for j in range(starts[middle - 1], starts[middle + 2]):
            total = total + term(j)
    return total


@gk.kernel(default_float=np.float32)
def find_density(x, starts, rho):
    i = gk.grid(1)

    def share(j):
        return mass * weight(np.linalg.norm(x[i] - x[j]))

    rho[i] = sum_over_neighbours(share, 0.0, cell_of(x[i]), starts)


@gk.kernel(default_float=np.float32)
def move(x, v, starts, rho, new_x, new_v):
    i = gk.grid(1)

    def push(j):
        r = x[i] - x[j]
        pressure = sum(sound**2 * max(rho[k] - 1, 0) / rho[k] ** 2 for k in (i, j))
        friction = -viscosity * sound * h * min((v[i] - v[j]) @ r, 0) / (r @ r + 0.01 * h**2)
        slope = 140 / (np.pi * h**4) * max(1 - np.linalg.norm(r) / h, 0) ** 3
        return mass * (pressure + friction) * slope * r

    walls = (sound / h) ** 2 * (np.clip(x[i], 0, tank) - x[i])
    new_v[i] = v[i] + dt * sum_over_neighbours(push, gravity + walls, cell_of(x[i]), starts)
    new_x[i] = x[i] + dt * new_v[i]


def snapshot(pixels=240):
    canvas = np.full((*(tank[::-1] * pixels + 24).astype(int), 3), 0.8)
    canvas[8:-8, 8:-8] = 1
    speed = xp.linalg.norm(v, axis=1).numpy()[:, None]
    across, up = (pixels * x + 10).astype(int).numpy().T
    for i, j in np.ndindex(5 // scale + 1, 5 // scale + 1):
        canvas[-up - i, across + j] = (0.1, 0.3, 0.7) + speed * (0.14, 0.12, 0.06)
    return canvas


def energy():
    return float(xp.sum(v * v) / 2 - xp.sum(x * gravity))


x = xp.asarray((np.mgrid[: 20 * scale, : 30 * scale].reshape(2, -1).T + 0.5) * spacing, xp.float32)
n = len(x)
v, rho = xp.zeros_like(x), xp.empty(n, xp.float32)
with gk.capture() as step:
    sorted_x, sorted_v, starts = neighbour_grid(x, v)
    find_density.forall(n)(sorted_x, starts, rho)
    move.forall(n)(sorted_x, sorted_v, starts, rho, x, v)

frames, at_first = [snapshot()], energy()
for _ in range(2):
    step.launch(repeat=600 * scale)
    frames.append(snapshot())

# The grid has found every neighbour that a search of all pairs does.
distances = xp.linalg.norm(sorted_x[:, None] - sorted_x, axis=2)
assert xp.allclose(rho, mass * weight(distances).sum(axis=1), rtol=1e-4)
assert rho.max() < 1.1  # The water is nearly incompressible.
assert x[:, 0].max() > 0.95 * tank[0]  # It has reached the far wall,
assert 0.5 < energy() / at_first < 1  # and lost a little energy on the way.
picture.show(np.hstack(frames))
