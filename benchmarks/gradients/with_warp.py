"""The programs in Warp, under its tape.

No array is overwritten, as its manual asks. Its CPU device has no shared memory, warps or barriers,
so the product uses tiles, and elsewhere a thread takes a whole row or pair. Where the tape gets a
program wrong, a `_split` version ends a kernel after each loop, and it gets that right.
"""

import warp as wp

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
from benchmarks.simulations.mpm import CELLS, DT, DX, WALL
from benchmarks.simulations.mpm.with_warp import (
    Masses,
    Matrices,
    Vectors,
    Velocities,
    gravity,
    particles_to_grid,
    stencil,
)

TILE = 16
Numbers, Table = wp.array[float], wp.array2d[float]
kernel = wp.kernel(module="unique")


@kernel
def spring_forces(
    x: Vectors, ends: wp.array2d[int], rest: Numbers, stiffness: Numbers, force: Vectors
):
    s = wp.tid()
    a, b = ends[s, 0], ends[s, 1]
    d = x[b] - x[a]
    length = wp.length(d)
    pull = stiffness[s] * (length - rest[s]) / length * d
    wp.atomic_add(force, a, pull)
    wp.atomic_sub(force, b, pull)


@kernel
def move_masses(x: Vectors, v: Vectors, force: Vectors, next_x: Vectors, next_v: Vectors):
    p = wp.tid()
    u = DAMPING * v[p] + SPRING_DT * force[p]
    next_v[p] = u
    next_x[p] = x[p] + SPRING_DT * u


def springs(v, stiffness, x, ends, rest):
    for _ in range(SPRING_STEPS):
        force, after = wp.zeros_like(v), [wp.empty_like(v), wp.empty_like(v)]
        wp.launch(spring_forces, len(ends), [x, ends, rest, stiffness], [force])
        wp.launch(move_masses, len(x), [x, v, force], after)
        x, v = after
    return v


@kernel
def update_grid(momentum: Velocities, grid_m: Masses, grid_v: Velocities):
    i, j, k = wp.tid()
    if grid_m[i, j, k] > 0.0:
        u = momentum[i, j, k] / grid_m[i, j, k] + DT * gravity
        grid_v[i, j, k] = wp.vec3(stop(i, u.x), stop(j, u.y), stop(k, u.z))


@wp.func
def stop(at: int, u: float):
    return wp.where((at < WALL and u < 0.0) or (at >= CELLS - WALL and u > 0.0), 0.0, u)


@kernel
def grid_to_particles(
    x: Vectors,
    F: Matrices,
    grid_v: Velocities,
    next_x: Vectors,
    next_v: Vectors,
    next_C: Matrices,
    next_F: Matrices,
):
    p = wp.tid()
    base, f, w = stencil(x[p])
    u, B = wp.vec3(), wp.mat33()
    for i in range(3):
        for j in range(3):
            for k in range(3):
                share = w[i, 0] * w[j, 1] * w[k, 2] * grid_v[base.x + i, base.y + j, base.z + k]
                u += share
                B += wp.outer(share, wp.vec3(wp.vec3i(i, j, k)) - f)
    C = 4.0 / DX * B
    next_v[p] = u
    next_C[p] = C
    next_x[p] = x[p] + DT * u
    next_F[p] = (wp.identity(3, float) + DT * C) @ F[p]


def mpm(v, F, x, C):
    for _ in range(MPM_STEPS):
        momentum, grid_v, grid_m = (
            wp.zeros((CELLS, CELLS, CELLS), dtype, requires_grad=v.requires_grad)
            for dtype in (wp.vec3, wp.vec3, float)
        )
        after = [wp.empty_like(each) for each in (v, v, F, F)]
        wp.launch(particles_to_grid, len(x), [x, v, C, F], [momentum, grid_m])
        wp.launch(update_grid, grid_m.shape, [momentum, grid_m], [grid_v])
        wp.launch(grid_to_particles, len(x), [x, F, grid_v], after)
        x, v, C, F = after
    return v


@kernel
def attract(x: Vectors, mass: Numbers, out: Vectors):
    i = wp.tid()
    total = wp.vec3()
    for j in range(x.shape[0]):
        d = x[j] - x[i]
        r2 = wp.dot(d, d) + SOFTENING
        total += mass[j] / (r2 * wp.sqrt(r2)) * d
    out[i] = total


def nbody(x, mass):
    out = wp.empty_like(x)
    wp.launch(attract, len(x), [x, mass], [out])
    return out


@kernel
def multiply(a: Table, b: Table, out: Table):
    i, j = wp.tid()
    total = wp.tile_zeros((TILE, TILE), float)
    for k in range(a.shape[1] // TILE):
        left = wp.tile_load(a, (TILE, TILE), (i * TILE, k * TILE))
        right = wp.tile_load(b, (TILE, TILE), (k * TILE, j * TILE))
        wp.tile_matmul(left, right, total)
    wp.tile_store(out, total, (i * TILE, j * TILE))


def matmul(a, b):
    out, tiles = wp.empty_like(a), len(a) // TILE
    wp.launch_tiled(multiply, dim=(tiles, tiles), inputs=[a, b], outputs=[out], block_dim=64)
    return out


@kernel
def softmax_rows(x: Table, out: Table):
    i = wp.tid()
    top = float(-wp.inf)
    for j in range(x.shape[1]):
        top = wp.max(top, x[i, j])
    total = float(0)
    for j in range(x.shape[1]):
        total += wp.exp(x[i, j] - top)
    for j in range(x.shape[1]):
        out[i, j] = wp.exp(x[i, j] - top) / total


def softmax(x):
    out = wp.empty_like(x)
    wp.launch(softmax_rows, len(x), [x], [out])
    return out


@kernel
def find_tops(x: Table, tops: Numbers):
    i = wp.tid()
    top = float(-wp.inf)
    for j in range(x.shape[1]):
        top = wp.max(top, x[i, j])
    tops[i] = top


@kernel
def sum_powers(x: Table, tops: Numbers, totals: Numbers):
    i = wp.tid()
    total = float(0)
    for j in range(x.shape[1]):
        total += wp.exp(x[i, j] - tops[i])
    totals[i] = total


@kernel
def divide_powers(x: Table, tops: Numbers, totals: Numbers, out: Table):
    i, j = wp.tid()
    out[i, j] = wp.exp(x[i, j] - tops[i]) / totals[i]


def softmax_split(x):
    out, tops = wp.empty_like(x), wp.empty(len(x), float)
    totals = wp.empty(len(x), float, requires_grad=x.requires_grad)
    wp.launch(find_tops, len(x), [x], [tops], record_tape=False)
    wp.launch(sum_powers, len(x), [x, tops], [totals])
    wp.launch(divide_powers, x.shape, [x, tops, totals], [out])
    return out


@kernel
def normalise_rows(x: Table, gain: Numbers, bias: Numbers, out: Table):
    i, n = wp.tid(), x.shape[1]
    total = float(0)
    for j in range(n):
        total += x[i, j]
    mean = total / float(n)
    squares = float(0)
    for j in range(n):
        squares += (x[i, j] - mean) * (x[i, j] - mean)
    scale = 1.0 / wp.sqrt(squares / float(n) + EPSILON)
    for j in range(n):
        out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]


def layer_norm(x, gain, bias):
    out = wp.empty_like(x)
    wp.launch(normalise_rows, len(x), [x, gain, bias], [out])
    return out


@kernel
def find_means(x: Table, means: Numbers):
    i = wp.tid()
    total = float(0)
    for j in range(x.shape[1]):
        total += x[i, j]
    means[i] = total / float(x.shape[1])


@kernel
def find_variances(x: Table, means: Numbers, variances: Numbers):
    i = wp.tid()
    total = float(0)
    for j in range(x.shape[1]):
        total += (x[i, j] - means[i]) * (x[i, j] - means[i])
    variances[i] = total / float(x.shape[1])


@kernel
def rescale(x: Table, gain: Numbers, bias: Numbers, means: Numbers, variances: Numbers, out: Table):
    i, j = wp.tid()
    out[i, j] = (x[i, j] - means[i]) / wp.sqrt(variances[i] + EPSILON) * gain[j] + bias[j]


def layer_norm_split(x, gain, bias):
    out, means = wp.empty_like(x), wp.empty(len(x), float, requires_grad=x.requires_grad)
    variances = wp.empty_like(means)
    wp.launch(find_means, len(x), [x], [means])
    wp.launch(find_variances, len(x), [x, means], [variances])
    wp.launch(rescale, x.shape, [x, gain, bias, means, variances], [out])
    return out


@wp.func
def soft_minimum(p: float, q: float, r: float):
    least = wp.min(p, wp.min(q, r))
    total = wp.exp((least - p) / GAMMA) + wp.exp((least - q) / GAMMA)
    return least - GAMMA * wp.log(total + wp.exp((least - r) / GAMMA))


@kernel
def warp_series(a: Table, b: Table, cost: wp.array3d[float], out: Numbers):
    pair, n = wp.tid(), a.shape[1]
    cost[pair, 0, 0] = 0.0
    for i in range(n):
        for j in range(n):
            before = soft_minimum(cost[pair, i, j], cost[pair, i, j + 1], cost[pair, i + 1, j])
            d = a[pair, i] - b[pair, j]
            cost[pair, i + 1, j + 1] = d * d + before
    out[pair] = cost[pair, n, n]


def soft_dtw(a, b):
    pairs, n = a.shape
    cost = wp.full((pairs, n + 1, n + 1), FAR, float, requires_grad=a.requires_grad)
    out = wp.empty(pairs, float, requires_grad=a.requires_grad)
    wp.launch(warp_series, pairs, [a, b], [cost, out])
    return out


@kernel
def weigh_numbers(output: Numbers, weights: Numbers, loss: Numbers):
    i = wp.tid()
    wp.atomic_add(loss, 0, output[i] * weights[i])


@kernel
def weigh_vectors(output: Vectors, weights: Vectors, loss: Numbers):
    i = wp.tid()
    wp.atomic_add(loss, 0, wp.dot(output[i], weights[i]))


def start():
    wp.set_device("cpu")


def read(array):
    return array.numpy()


def _upload(array, requires_grad=False):
    number = float if array.dtype.kind == "f" else int
    dtype = {(3,): wp.vec3, (3, 3): wp.mat33}.get(array.shape[1:], number)
    return wp.array(array, dtype, requires_grad=requires_grad)


def bind(name, problem):
    program = globals()[name]
    plain, tracked = (
        [_upload(each, flag) for each in problem.parameters] for flag in (False, True)
    )
    *constants, weights = map(_upload, (*problem.constants, problem.weights))
    weigh = weigh_vectors if weights.dtype == wp.vec3 else weigh_numbers

    def loss(parameters):
        output = program(*parameters, *constants)
        total = wp.zeros(1, float, requires_grad=output.requires_grad)
        wp.launch(weigh, output.size, [output.flatten(), weights.flatten()], [total])
        return total

    def both():
        for each in tracked:
            each.grad.zero_()
        with wp.Tape() as tape:
            total = loss(tracked)
        tape.backward(total)
        return total, [each.grad for each in tracked]

    return lambda: loss(plain), both
