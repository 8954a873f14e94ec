"""The path tracer in Warp, with its own `Mesh`, whose hierarchy is written in C++."""

import numpy as np
import warp as wp

from benchmarks.simulations.path_tracer import BOUNCES, EYE, FAR, NEAR, SKY

eye, sky = wp.vec3(EYE), wp.vec3(SKY)


@wp.kernel
def render(
    mesh: wp.uint64,
    albedo: wp.array[wp.vec3],
    scatter: wp.array3d[wp.vec3],
    image: wp.array2d[wp.vec3],
):
    i, j = wp.tid()
    origin, colour, n = wp.vec3(eye), wp.vec3(1.0), float(image.shape[0])
    direction = wp.normalize(wp.vec3(float(j) / n - 0.5, -float(i) / n, 1.0))
    image[i, j] = wp.vec3()
    for bounce in range(BOUNCES):
        hit = wp.mesh_query_ray(mesh, origin + NEAR * direction, direction, FAR)
        if not hit.result:
            image[i, j] = wp.cw_mul(colour, sky) * (1.0 + direction.y) / 2.0
            break
        origin, colour = origin + (NEAR + hit.t) * direction, wp.cw_mul(colour, albedo[hit.face])
        direction = wp.normalize(hit.normal + scatter[i, j, bounce])


def bind(_lower, _upper, _links, triangles, *arrays):
    points = wp.array(triangles.reshape(-1, 3), wp.vec3)
    mesh = wp.Mesh(points, wp.array(np.arange(len(points)), int))
    albedo, scatter, image = (wp.array(array, wp.vec3) for array in arrays)
    return lambda: wp.launch(render, image.shape, [mesh.id, albedo, scatter, image]), (image,)
