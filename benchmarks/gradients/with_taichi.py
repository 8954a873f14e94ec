"""The programs in Taichi, under its tape.

As its manual asks, no element is overwritten, so each step has fields of its own. Its CPU back end
has no shared memory, warps or barriers, so a thread takes a whole element, row or pair. Where the
tape gets a program wrong, a `_split` version has one loop in each kernel, and it gets that right.
"""

import numpy as np
import taichi as ti

from benchmarks.gradients.problems import (
    DAMPING,
    EPSILON,
    FAR,
    GAMMA,
    MPM_STEPS,
    SOFTENING,
    SPRING_DT,
    SPRING_STEPS,
)
from benchmarks.simulations.mpm import CELLS, DT, DX, LAMBDA, MASS, MU, VOLUME, WALL
from benchmarks.simulations.mpm.with_taichi import gravity, stencil

# Each program returns its output field, a function that prepares its fields, and one that runs it.


def springs(start_v, stiffness, start_x, ends, rest):
    x, v, force = (_field((SPRING_STEPS + 1, start_x.shape[0]), 3) for _ in range(3))
    out = _field(start_x.shape, 3)

    @ti.kernel
    def begin():
        for p in start_x:
            x[0, p], v[0, p] = start_x[p], start_v[p]

    @ti.kernel
    def spring_forces(t: int):
        for s in rest:
            a, b = ends[s, 0], ends[s, 1]
            d = x[t, b] - x[t, a]
            length = d.norm()
            pull = stiffness[s] * (length - rest[s]) / length * d
            force[t, a] += pull
            force[t, b] -= pull

    @ti.kernel
    def move_masses(t: int):
        for p in start_x:
            u = DAMPING * v[t, p] + SPRING_DT * force[t, p]
            x[t + 1, p], v[t + 1, p] = x[t, p] + SPRING_DT * u, u

    @ti.kernel
    def finish():
        for p in out:
            out[p] = v[SPRING_STEPS, p]

    def run():
        begin()
        for t in range(SPRING_STEPS):
            spring_forces(t)
            move_masses(t)
        finish()

    return out, lambda: force.fill(0), run


def mpm(start_v, start_F, start_x, start_C):
    states, grids = (MPM_STEPS + 1, start_x.shape[0]), (MPM_STEPS, CELLS, CELLS, CELLS)
    x, v, C, F = _field(states, 3), _field(states, 3), _field(states, 3, 3), _field(states, 3, 3)
    momentum, grid_v, grid_m = _field(grids, 3), _field(grids, 3), _field(grids)
    out = _field(start_x.shape, 3)

    @ti.kernel
    def begin():
        for p in start_x:
            x[0, p], v[0, p], C[0, p], F[0, p] = start_x[p], start_v[p], start_C[p], start_F[p]

    @ti.kernel
    def particles_to_grid(t: int):
        for p in start_x:
            base, f, w = stencil(x[t, p])
            R, _ = ti.polar_decompose(F[t, p])
            J = F[t, p].determinant()
            pressure = LAMBDA * J * (J - 1) * ti.Matrix.identity(float, 3)
            stress = 2 * MU * (F[t, p] - R) @ F[t, p].transpose() + pressure
            affine = MASS * C[t, p] - 4 * DT * VOLUME / DX**2 * stress
            for o in ti.grouped(ti.ndrange(3, 3, 3)):
                weight = w[o[0], 0] * w[o[1], 1] * w[o[2], 2]
                momentum[t, base + o] += weight * (MASS * v[t, p] + affine @ ((o - f) * DX))
                grid_m[t, base + o] += weight * MASS

    @ti.kernel
    def update_grid(t: int):
        for at in ti.grouped(ti.ndrange(CELLS, CELLS, CELLS)):
            if grid_m[t, at] > 0:
                u = momentum[t, at] / grid_m[t, at] + DT * gravity
                stopped = (at < WALL) & (u < 0) | (at >= CELLS - WALL) & (u > 0)
                grid_v[t, at] = ti.select(stopped, 0, u)

    @ti.kernel
    def grid_to_particles(t: int):
        for p in start_x:
            base, f, w = stencil(x[t, p])
            u, B = ti.math.vec3(0), ti.math.mat3(0)
            for o in ti.grouped(ti.ndrange(3, 3, 3)):
                share = w[o[0], 0] * w[o[1], 1] * w[o[2], 2] * grid_v[t, base + o]
                u += share
                B += share.outer_product(o - f)
            x[t + 1, p], v[t + 1, p], C[t + 1, p] = x[t, p] + DT * u, u, 4 / DX * B
            F[t + 1, p] = (ti.Matrix.identity(float, 3) + DT * 4 / DX * B) @ F[t, p]

    @ti.kernel
    def finish():
        for p in out:
            out[p] = v[MPM_STEPS, p]

    def prepare():
        momentum.fill(0)
        grid_m.fill(0)

    def run():
        begin()
        for t in range(MPM_STEPS):
            particles_to_grid(t)
            update_grid(t)
            grid_to_particles(t)
        finish()

    return out, prepare, run


def nbody(x, mass):
    out = _field(x.shape, 3)

    @ti.kernel
    def attract():
        for i in x:
            for j in range(x.shape[0]):
                d = x[j] - x[i]
                r2 = d.dot(d) + SOFTENING
                out[i] += mass[j] / (r2 * ti.sqrt(r2)) * d

    return out, lambda: out.fill(0), attract


def matmul(a, b):
    out = _field(a.shape)

    @ti.kernel
    def multiply():
        for i, j in out:
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]

    return out, lambda: out.fill(0), multiply


def softmax(x):
    out, (rows, n) = _field(x.shape), x.shape

    @ti.kernel
    def softmax_rows():
        for i in range(rows):
            top = -ti.math.inf
            for j in range(n):
                top = ti.max(top, x[i, j])
            total = 0.0
            for j in range(n):
                total += ti.exp(x[i, j] - top)
            for j in range(n):
                out[i, j] = ti.exp(x[i, j] - top) / total

    return out, lambda: None, softmax_rows


def softmax_split(x):
    out, tops, totals = _field(x.shape), _field(x.shape[:1]), _field(x.shape[:1])

    @ti.kernel
    def find_tops():
        for i in tops:
            top = -ti.math.inf
            for j in range(x.shape[1]):
                top = ti.max(top, x[i, j])
            tops[i], totals[i] = top, 0

    @ti.kernel
    def sum_powers():
        for i, j in x:
            totals[i] += ti.exp(x[i, j] - tops[i])

    @ti.kernel
    def divide_powers():
        for i, j in x:
            out[i, j] = ti.exp(x[i, j] - tops[i]) / totals[i]

    def run():
        sum_powers()
        divide_powers()

    return out, find_tops, run


def layer_norm(x, gain, bias):
    out, (rows, n) = _field(x.shape), x.shape

    @ti.kernel
    def normalise_rows():
        for i in range(rows):
            total = 0.0
            for j in range(n):
                total += x[i, j]
            mean = total / n
            squares = 0.0
            for j in range(n):
                squares += (x[i, j] - mean) ** 2
            scale = 1 / ti.sqrt(squares / n + EPSILON)
            for j in range(n):
                out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]

    return out, lambda: None, normalise_rows


def layer_norm_split(x, gain, bias):
    out, means, variances = _field(x.shape), _field(x.shape[:1]), _field(x.shape[:1])

    @ti.kernel
    def find_means():
        for i, j in x:
            means[i] += x[i, j] / x.shape[1]

    @ti.kernel
    def find_variances():
        for i, j in x:
            variances[i] += (x[i, j] - means[i]) ** 2 / x.shape[1]

    @ti.kernel
    def rescale():
        for i, j in x:
            out[i, j] = (x[i, j] - means[i]) / ti.sqrt(variances[i] + EPSILON) * gain[j] + bias[j]

    def prepare():
        means.fill(0)
        variances.fill(0)

    def run():
        find_means()
        find_variances()
        rescale()

    return out, prepare, run


@ti.func
def soft_minimum(p, q, r):
    least = ti.min(p, q, r)
    total = ti.exp((least - p) / GAMMA) + ti.exp((least - q) / GAMMA)
    return least - GAMMA * ti.log(total + ti.exp((least - r) / GAMMA))


def soft_dtw(a, b):
    pairs, n = a.shape
    cost, out = _field((pairs, n + 1, n + 1)), _field((pairs,))
    border = np.full(cost.shape, FAR, np.float32)
    border[:, 0, 0] = 0
    cost.from_numpy(border)

    @ti.kernel
    def warp_series():
        for pair in range(pairs):
            for i in range(n):
                for j in range(n):
                    p, q, r = cost[pair, i, j], cost[pair, i, j + 1], cost[pair, i + 1, j]
                    cost[pair, i + 1, j + 1] = (a[pair, i] - b[pair, j]) ** 2 + soft_minimum(
                        p, q, r
                    )

    @ti.kernel
    def finish():
        for pair in out:
            out[pair] = cost[pair, n, n]

    def run():
        warp_series()
        finish()

    return out, lambda: None, run


def start():
    """Frees the last program's fields, whose gradients every tape would otherwise clear."""
    # With the default stack, the adjoints of the loops over a row crash the process.
    options = {"cpu_max_num_threads": 1, "ad_stack_size": 1024}
    ti.init(ti.cpu, fast_math=False, offline_cache=False, log_level=ti.WARN, **options)


def read(field):
    return field.to_numpy()


def _field(shape, *element, dtype=float):
    make = (ti.field, ti.Vector.field, ti.Matrix.field)[len(element)]
    return make(*element, dtype, shape, needs_grad=dtype is float)


def _upload(array):
    rank = 1 if array.shape[-1] == 3 else array.ndim
    dtype = float if array.dtype.kind == "f" else int
    field = _field(array.shape[:rank], *array.shape[rank:], dtype=dtype)
    field.from_numpy(array)
    return field


def bind(name, problem):
    parameters = [_upload(each) for each in problem.parameters]
    out, prepare, run = globals()[name](*parameters, *map(_upload, problem.constants))
    weights, total = _upload(problem.weights), _field(())
    has_vectors = len(weights.shape) < problem.weights.ndim

    @ti.kernel
    def weigh():
        for at in ti.grouped(out):
            if ti.static(has_vectors):
                total[None] += out[at].dot(weights[at])
            else:
                total[None] += out[at] * weights[at]

    def loss():
        prepare()
        total[None] = 0
        run()
        weigh()
        ti.sync()
        return total

    def both():
        prepare()
        with ti.ad.Tape(total):
            run()
            weigh()
        ti.sync()
        return total, [each.grad for each in parameters]

    return loss, both
