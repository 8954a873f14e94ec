"""The path tracer in Warp, with the same hierarchy as the others."""

import warp as wp

from benchmarks.simulations.path_tracer import BOUNCES, DEPTH, EYE, FAR, NEAR, SKY

Vectors, Links, Triangles = wp.array[wp.vec3], wp.array[int], wp.array[wp.mat33]
Stack = wp.types.vector(DEPTH, int)
eye, sky = wp.vec3(EYE), wp.vec3(SKY)


@wp.func
def hit_triangle(origin: wp.vec3, direction: wp.vec3, corners: wp.mat33):
    ab, ac, s = corners[1] - corners[0], corners[2] - corners[0], origin - corners[0]
    p, q = wp.cross(direction, ac), wp.cross(s, ab)
    h = wp.vec3(wp.dot(p, s), wp.dot(q, direction), wp.dot(q, ac)) / wp.dot(p, ab)
    return h.z if h.x >= 0.0 and h.y >= 0.0 and h.x + h.y <= 1.0 and h.z > NEAR else FAR


@wp.func
def nearest_hit(
    origin: wp.vec3,
    direction: wp.vec3,
    lower: Vectors,
    upper: Vectors,
    links: Links,
    triangles: Triangles,
):
    nearest, hit, stack, top = wp.float32(FAR), wp.int32(-1), Stack(), wp.int32(1)
    while top > 0:
        top -= 1
        node = stack[top]
        a, b = (
            wp.cw_div(lower[node] - origin, direction),
            wp.cw_div(upper[node] - origin, direction),
        )
        if wp.max(wp.max(wp.min(a, b)), 0.0) <= wp.min(wp.min(wp.max(a, b)), nearest):
            if links[node] >= 0:
                stack[top] = links[node] + 1
                stack[top + 1] = links[node]
                top += 2
            else:
                t = hit_triangle(origin, direction, triangles[~links[node]])
                if t < nearest:
                    nearest, hit = t, ~links[node]
    return nearest, hit


@wp.kernel
def render(
    lower: Vectors,
    upper: Vectors,
    links: Links,
    triangles: Triangles,
    albedo: Vectors,
    scatter: wp.array3d[wp.vec3],
    image: wp.array2d[wp.vec3],
):
    i, j = wp.tid()
    origin, colour, n = wp.vec3(eye), wp.vec3(1.0), float(image.shape[0])
    direction = wp.normalize(wp.vec3(float(j) / n - 0.5, -float(i) / n, 1.0))
    image[i, j] = wp.vec3()
    for bounce in range(BOUNCES):
        t, hit = nearest_hit(origin, direction, lower, upper, links, triangles)
        if hit < 0:
            image[i, j] = wp.cw_mul(colour, sky) * (1.0 + direction.y) / 2.0
            break
        a, b, c = triangles[hit][0], triangles[hit][1], triangles[hit][2]
        origin, colour = origin + t * direction, wp.cw_mul(colour, albedo[hit])
        direction = wp.normalize(wp.normalize(wp.cross(b - a, c - a)) + scatter[i, j, bounce])


def bind(*arrays):
    types = wp.vec3, wp.vec3, int, wp.mat33, wp.vec3, wp.vec3, wp.vec3
    *scene, image = map(wp.array, arrays, types)
    return lambda: wp.launch(render, image.shape, [*scene, image]), (image,)
