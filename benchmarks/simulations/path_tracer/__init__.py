"""A path tracer: matte hills of triangles under a sky, with a bounding volume hierarchy (BVH).

A step follows one path from each pixel. The random directions are an input, so that every peer
follows the same paths.
"""

import numpy as np

from benchmarks.workloads.case import Case, over_cube, unwritten

BOUNCES, DEPTH = 4, 32
NEAR, FAR = 1e-4, 1e9
EYE, SKY = (0.013, 0.6, -0.9), (0.6, 0.8, 1.0)


def case(n: int, generator: np.random.Generator) -> Case:
    triangles = _hills(max(n // 4, 4))
    albedo = np.float32(generator.uniform(0.3, 0.9, (len(triangles), 3)))
    scatter = generator.normal(size=(n, n, BOUNCES, 3))
    scatter = np.float32(0.999 * _unit(scatter))
    scene = *_hierarchy(triangles), triangles, albedo, scatter
    launch = over_cube("path_tracer", n, (16, 16), *scene, unwritten(n, n, 3))

    every = slice(None, None, n // 24 | 1)
    rows, planes = range(n)[every], _planes(np.float64(triangles))
    colours = [[_trace(planes, albedo, scatter, i, j) for j in rows] for i in rows]
    # Rounding may put a ray on the other side of an edge.
    return Case(launch, (np.array(colours),), tolerance=1e-3, outliers=0.01, region=(every, every))


def _hills(side):
    """The corners of 2 * side * side triangles."""
    x, z = np.meshgrid(*[np.linspace(-1, 1, side + 1)] * 2)
    points = np.stack([x, 0.2 * np.sin(9 * x) * np.cos(7 * z), z], axis=2)
    a, b, c, d = points[:-1, :-1], points[1:, :-1], points[:-1, 1:], points[1:, 1:]
    return np.float32([np.stack(each, axis=2) for each in ((a, b, c), (d, c, b))]).reshape(-1, 3, 3)


def _hierarchy(triangles):
    """Each node's two corners, and its first child, or else the complement of its triangle."""
    groups, boxes, links = [np.arange(len(triangles))], [], []
    for group in groups:
        corners = triangles[group].reshape(-1, 3)
        boxes.append((corners.min(axis=0) - NEAR, corners.max(axis=0) + NEAR))
        links.append(len(groups) if len(group) > 1 else ~group[0])
        if len(group) > 1:
            centres = triangles[group, :, np.ptp(corners, axis=0).argmax()].mean(axis=1)
            groups.extend(np.array_split(group[centres.argsort()], 2))
    return *np.float32(boxes).swapaxes(0, 1).copy(), np.int32(links)


def _planes(triangles):
    """Each one's corner and normal, and the matrix that gives barycentric coordinates."""
    a, b, c = triangles.swapaxes(0, 1)
    normals = np.cross(b - a, c - a)
    return a, normals, np.linalg.inv(np.stack([b - a, c - a, normals], axis=2))[:, :2]


def _trace(planes, albedo, scatter, i, j):
    """One pixel, by testing every triangle."""
    corner, normals, duals = planes
    n = len(scatter)
    origin, colour = np.array(EYE), np.ones(3)
    direction = _unit(np.array([j / n - 0.5, -i / n, 1]))
    for bounce in range(BOUNCES):
        t = np.vecdot(corner - origin, normals) / (normals @ direction)
        u, v = np.einsum("tij,tj->it", duals, origin + t[:, None] * direction - corner)
        t = np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > NEAR), t, FAR)
        hit = t.argmin()
        if t[hit] == FAR:
            return colour * SKY * (1 + direction[1]) / 2
        origin, colour = origin + t[hit] * direction, colour * albedo[hit]
        direction = _unit(_unit(normals[hit]) + scatter[i, j, bounce])
    return np.zeros(3)


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
