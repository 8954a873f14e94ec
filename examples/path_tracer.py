"""Matte and mirrored balls under a sky, by path tracing through a bounding volume hierarchy (BVH).

The scene is two NumPy arrays of records. `python path_tracer.py balls.png` saves a larger picture,
with Pillow.
"""

import numpy as np
import picture

import gpukern as gk

Ball = np.dtype([("centre", "f4", 3), ("radius", "f4"), ("colour", "f4", 3), ("mirror", "i4")])
Node = np.dtype([("box", "f4", (2, 3)), ("ball", "i4"), ("size", "i4")])
bounces = 8


def unit(v):
    return v / np.linalg.norm(v)


def hit_ball(origin, direction, ball):
    """The first t at which |origin + t * direction - centre| = radius, or infinity."""
    to_centre = ball["centre"] - origin
    closest = to_centre @ direction
    miss = to_centre - closest * direction
    t = closest - np.sqrt(ball["radius"] ** 2 - miss @ miss)
    return t if t > 1e-3 else np.inf


def hits_box(origin, direction, box, limit):
    t = (box - origin) / direction  # where the ray crosses the six planes
    return max(t.min(axis=0).max(), 0) <= min(t.max(axis=0).min(), limit)


def nearest_hit(origin, direction, balls, nodes):
    nearest, hit, k = np.inf, -1, 0
    while k < len(nodes):
        node = nodes[k]
        if not hits_box(origin, direction, node["box"], nearest):
            k += node["size"]  # past everything in this box
            continue
        if node["ball"] >= 0 and (t := hit_ball(origin, direction, balls[node["ball"]])) < nearest:
            nearest, hit = t, node["ball"]
        k += 1
    return nearest, hit


def radiance(origin, direction, balls, nodes, zenith, path):
    """One sample of the rendering equation (Kajiya, 1986)."""
    throughput = np.ones(3)
    for bounce in range(bounces):
        t, hit = nearest_hit(origin, direction, balls, nodes)
        if hit < 0:
            return throughput * (1 + (zenith - 1) * abs(direction[1]))  # white at the horizon
        ball = balls[hit]
        origin = origin + t * direction
        normal = unit(origin - ball["centre"])
        if ball["mirror"]:
            direction = direction - 2 * (direction @ normal) * normal
        else:  # Lambert's cosine law
            anywhere = np.array([gk.random.normal(path, 2 + 3 * bounce + k) for k in range(3)])
            direction = unit(normal + unit(anywhere))
        throughput *= ball["colour"]
    return np.zeros(3)


@gk.kernel(default_float=np.float32)
def render(eye, axes, balls, nodes, zenith, samples, image):
    i, j = gk.grid(2)
    height, width, _ = image.shape
    total = np.zeros(3)
    for sample in range(samples):
        path = (i * width + j) * samples + sample
        right = (j + gk.random.uniform(path, 0) - width / 2) / width
        down = (i + gk.random.uniform(path, 1) - height / 2) / width
        direction = unit(np.array([right, down, 1]) @ axes)
        total += radiance(eye, direction, balls, nodes, zenith, path)
    image[i, j] = total / samples


def hierarchy(balls, group):
    """A node for the balls whose indices are in `group`, and after it all the nodes below it."""
    centres, radii = balls["centre"][group], balls["radius"][group, None]
    box = (centres - radii).min(axis=0), (centres + radii).max(axis=0)
    if len(group) == 1:
        return [(box, group[0], 1)]
    along_widest_axis = group[centres[:, np.ptp(centres, axis=0).argmax()].argsort()]
    first, second = np.array_split(along_widest_axis, 2)
    below = hierarchy(balls, first) + hierarchy(balls, second)
    return [(box, -1, 1 + len(below)), *below]


def photograph(scene, eye, subject, field, zenith, shape, samples):
    balls = np.array(scene, Ball)
    nodes = np.array(hierarchy(balls, np.arange(len(balls))), Node)
    forward = unit(np.subtract(subject, eye))
    right = unit(np.cross(forward, (0, 1, 0)))
    axes = np.float32([field * right, field * np.cross(forward, right), forward])
    image = np.empty((*shape, 3), np.float32)
    render.forall(shape)(np.float32(eye), axes, balls, nodes, np.float32(zenith), samples, image)
    return image


# A ball of radius r at a height h takes (r / h)² of the light from the ground beneath it.
white_ground, black_ball = ((0, -500, 0), 500, 1, False), ((0, 2, 0), 1, 0, False)
shadow = photograph([white_ground, black_ball], (0, 1, 5), (0, 0, 0), 1e-3, (1, 1, 1), (32, 32), 16)
assert abs(shadow.mean() - 3 / 4) < 0.015

rng = np.random.default_rng(1)
scene = [
    ((0, -500, 0), 500, 0.6, False),
    ((-2.2, 1, -1), 1, (0.8, 0.2, 0.1), False),
    ((0, 1, -1), 1, 0.9, True),
    ((2.2, 1, -1), 1, (0.9, 0.7, 0.3), True),
]
for x, z in np.mgrid[-7:7, -8:6].reshape(2, -1).T + 0.6 * rng.random((196, 2)):
    if abs(x) > 3.2 or abs(z + 1) > 1:
        scene.append(((x, 0.16, z), 0.2, rng.random(3) ** 2, rng.random() < 0.2))

shape, samples = ((450, 800), 32) if picture.file else ((90, 160), 16)
image = photograph(scene, (3, 2.2, 9), (0, 0.7, -1), 0.85, (0.3, 0.55, 1), shape, samples)
picture.show(image ** (1 / 2.2))
