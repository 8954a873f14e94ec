"""The path tracer in gpukern."""

import numpy as np

import gpukern as gk
from benchmarks.simulations.path_tracer import BOUNCES, DEPTH, EYE, FAR, NEAR, SKY

eye, sky = np.float32(EYE), np.float32(SKY)


def unit(v):
    return v / np.linalg.norm(v)


def hit_triangle(origin, direction, corners):
    ab, ac, s = corners[1] - corners[0], corners[2] - corners[0], origin - corners[0]
    p, q = np.cross(direction, ac), np.cross(s, ab)
    t, u, v = np.array([q @ ac, p @ s, q @ direction]) / (p @ ab)
    return t if u >= 0 and v >= 0 and u + v <= 1 and t > NEAR else FAR


def nearest_hit(origin, direction, lower, upper, links, triangles):
    nearest, hit, stack, top = FAR, -1, np.zeros(DEPTH, np.int32), 1
    while top > 0:
        node, top = stack[top - 1], top - 1
        a, b = (lower[node] - origin) / direction, (upper[node] - origin) / direction
        if max(np.minimum(a, b).max(), 0) <= min(np.maximum(a, b).min(), nearest):
            if links[node] >= 0:
                stack[top], stack[top + 1], top = links[node] + 1, links[node], top + 2
            elif (t := hit_triangle(origin, direction, triangles[~links[node]])) < nearest:
                nearest, hit = t, ~links[node]
    return nearest, hit


@gk.kernel(default_float=np.float32)
def render(lower, upper, links, triangles, albedo, scatter, image):
    i, j = gk.grid(2)
    origin, colour, image[i, j] = eye.copy(), np.ones(3), 0
    direction = unit(np.array([j / len(image) - 0.5, -i / len(image), 1]))
    for bounce in range(BOUNCES):
        t, hit = nearest_hit(origin, direction, lower, upper, links, triangles)
        if hit < 0:
            image[i, j] = colour * sky * (1 + direction[1]) / 2
            break
        a, b, c = triangles[hit]
        origin, colour = origin + t * direction, colour * albedo[hit]
        direction = unit(unit(np.cross(b - a, c - a)) + scatter[i, j, bounce])


def bind(*arrays):
    *scene, image = map(gk.to_device, arrays)
    return lambda: render.forall(image.shape[:2])(*scene, image), (image,)
