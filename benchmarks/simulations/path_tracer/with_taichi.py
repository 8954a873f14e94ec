"""The path tracer in Taichi."""

import taichi as ti
from taichi.math import vec3

from benchmarks.simulations.path_tracer import BOUNCES, DEPTH, EYE, FAR, NEAR, SKY
from benchmarks.simulations.systems.with_taichi import to_field

eye, sky = vec3(EYE), vec3(SKY)


@ti.func
def hit_triangle(origin, direction, a, b, c):
    ab, ac, s = b - a, c - a, origin - a
    p, q = direction.cross(ac), s.cross(ab)
    t, u, v = vec3(q.dot(ac), p.dot(s), q.dot(direction)) / p.dot(ab)
    return t if u >= 0 and v >= 0 and u + v <= 1 and t > NEAR else FAR


def bind(lower, upper, links, triangles, albedo, scatter, image):
    lower, upper, links, albedo = map(to_field, (lower, upper, links, albedo))
    triangles, scatter, image = to_field(triangles, 2), to_field(scatter, 3), to_field(image, 2)

    @ti.func
    def nearest_hit(origin, direction):
        nearest, hit, stack, top = FAR, -1, ti.Vector.zero(int, DEPTH), 1
        while top > 0:
            node, top = stack[top - 1], top - 1
            a, b = (lower[node] - origin) / direction, (upper[node] - origin) / direction
            if ti.max(ti.min(a, b).max(), 0) <= ti.min(ti.max(a, b).min(), nearest):
                if links[node] >= 0:
                    stack[top], stack[top + 1], top = links[node] + 1, links[node], top + 2
                else:
                    k = ~links[node]
                    t = hit_triangle(
                        origin, direction, triangles[k, 0], triangles[k, 1], triangles[k, 2]
                    )
                    if t < nearest:
                        nearest, hit = t, k
        return nearest, hit

    @ti.kernel
    def render():
        for i, j in image:
            origin, colour, image[i, j] = eye, vec3(1), 0
            direction = vec3(j / image.shape[0] - 0.5, -i / image.shape[0], 1).normalized()
            for bounce in range(BOUNCES):
                t, hit = nearest_hit(origin, direction)
                if hit < 0:
                    image[i, j] = colour * sky * (1 + direction.y) / 2
                    break
                a, b, c = triangles[hit, 0], triangles[hit, 1], triangles[hit, 2]
                origin, colour = origin + t * direction, colour * albedo[hit]
                direction = ((b - a).cross(c - a).normalized() + scatter[i, j, bounce]).normalized()

    return render, (image,)
