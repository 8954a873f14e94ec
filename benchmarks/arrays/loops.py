"""NumPy programs with loops, as people write them, for `@gk.fuse` with no target named.

Each takes square float64 arrays and, if it is a time loop, a number of steps.
"""

import functools

import numpy as np

import gpukern as gk

SIZES = 50, 120, 500, 2000


def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (
            a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]
        )
        a, b = b, a
    return a


def heat(u, steps):
    for _ in range(steps):
        centre = u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.1 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre
        )
    return u


def fdtd(ex, ey, hz, steps):
    for t in range(steps):
        ey[0, :] = 0.01 * t
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz


def wave(old, u, speed, steps):
    for _ in range(steps):
        curve = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        old[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + 0.2 * speed[1:-1, 1:-1] * curve
        old, u = u, old
    return u


def _laplacian(f):
    return f[2:, 1:-1] + f[:-2, 1:-1] + f[1:-1, 2:] + f[1:-1, :-2] - 4 * f[1:-1, 1:-1]


def gray_scott(u, v, steps):
    inner_u, inner_v = u[1:-1, 1:-1], v[1:-1, 1:-1]
    for _ in range(steps):
        spread_u, spread_v = _laplacian(u), _laplacian(v)
        reaction = inner_u * inner_v * inner_v
        inner_u += 0.16 * spread_u - reaction + 0.035 * (1 - inner_u)
        inner_v += 0.08 * spread_v + reaction - 0.1 * inner_v
    return u, v


def _slopes(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h), (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def cavity(u, v, p, steps):
    h, dt, viscosity = 1.0, 0.01, 0.1
    for _ in range(steps // 10):
        (ux, uy), (vx, vy) = _slopes(u, h), _slopes(v, h)
        source = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
        for _ in range(10):
            old = p.copy()
            around = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
            p[1:-1, 1:-1] = around / 4 - h * h / 4 * source
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[:, 0] = p[:, 1]
            p[-1, :] = 0
        px, py = _slopes(p, h)
        un, vn = u[1:-1, 1:-1].copy(), v[1:-1, 1:-1].copy()
        u[1:-1, 1:-1] = un + dt * (viscosity * _laplacian(u) - un * ux - vn * uy - px)
        v[1:-1, 1:-1] = vn + dt * (viscosity * _laplacian(v) - un * vx - vn * vy - py)
        u[0, :] = u[:, 0] = u[:, -1] = 0
        v[0, :] = v[-1, :] = v[:, 0] = v[:, -1] = 0
        u[-1, :] = 1
    return u, v, p


def relaxation(u, f, steps):
    residual = 1.0
    while residual > 1e-30 and steps:
        new = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + f[1:-1, 1:-1]) / 4
        residual = ((new - u[1:-1, 1:-1]) ** 2).sum()
        u[1:-1, 1:-1] = new
        steps -= 1
    return u


def oscillators(x, v, steps):
    for _ in range(steps):
        v = v + 0.01 * ((1 - x * x) * v - x)
        x = x + 0.01 * v
    return x, v


def floyd_warshall(path, steps):
    for k in range(min(steps, len(path))):
        path[:] = np.minimum(path, np.add.outer(path[:, k], path[k, :]))
    return path


def row_recurrence(a, b):
    for i in range(1, len(a)):
        a[i] = 0.5 * a[i - 1] + b[i]
    return a


def column_sweeps(lower, right):
    for j in range(1, right.shape[1]):
        right[:, j] -= 0.5 * lower[:, j] * right[:, j - 1]
    for j in range(right.shape[1] - 2, -1, -1):
        right[:, j] = (right[:, j] - lower[:, j] * right[:, j + 1]) / 2
    return right


def elimination(a, steps):
    for k in range(min(steps, len(a) - 1)):
        a[k + 1 :, k] /= a[k, k] + len(a)
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def substitution(lower, b):
    x = b[0].copy()
    for i in range(len(x)):
        x[i] = (x[i] - lower[i, :i] @ x[:i]) / len(x)
    return x


TIME_LOOPS = jacobi, heat, fdtd, wave, gray_scott, cavity, relaxation, oscillators
OTHERS = floyd_warshall, row_recurrence, column_sweeps, elimination, substitution


def _case(function, size, quick):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    steps = 10 if quick or size > 500 else 200 if size < 500 else 40
    shape = len(names) - ("steps" in names), size, size
    start = 0.5 * np.random.default_rng(size).random(shape)

    def runner(call):
        arrays = [each.copy() for each in start]

        # Small arrays start afresh, since so many calls would take them to overflow or underflow.
        def run():
            for array, first in zip(arrays, start, strict=True) if size <= 120 else ():
                array[...] = first
            return call(*arrays, *[steps] * ("steps" in names))

        return run

    return runner(gk.fuse(function)), runner(function)


CASES = {
    f"{function.__name__} {size}": functools.partial(_case, function, size)
    for function in (*TIME_LOOPS, *OTHERS)
    for size in SIZES
}
