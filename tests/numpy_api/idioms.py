"""Lines that a user of CuPy would write. Each means the same with NumPy as `xp`."""

import numpy as np


def inputs():
    random = np.random.default_rng(17)
    return {
        "x": random.standard_normal(24, np.float32),
        "y": random.standard_normal(24, np.float32),
        "gaps": np.float32([2, np.nan, -np.inf, 0, -0.0, np.nan, 7, np.inf]),
        "m": random.standard_normal((4, 6), np.float32),
        "points": random.random((12, 3), np.float32),
        "cube": random.standard_normal((2, 4, 6), np.float32),
        "z": random.standard_normal(24, np.float32).view(np.complex64),
        "k": random.integers(0, 6, 24, np.int32),
        "order": random.permutation(24),
        "image": random.integers(0, 256, (5, 7), np.uint8),
        "none": np.empty((0, 3), np.float32),
    }


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


# The value of a line is that of its last expression. These read nothing back from the device.
WITHOUT_WAITING = _lines("""
    xp.zeros((2, 3), dtype=xp.float32)
    xp.ones(5, xp.int8)
    xp.full((2, 2), 7)
    xp.full_like(k, 3), xp.ones_like(x), xp.zeros_like(m, dtype=bool)
    xp.arange(10), xp.arange(10, 0, -3, dtype=xp.int16)
    xp.arange(0, 1, 0.1, dtype=xp.float32)
    xp.linspace(0, 2 * xp.pi, 9)
    xp.linspace(x.min(), x.max(), 5, endpoint=False)
    xp.eye(3, 4, k=1), xp.identity(2, xp.int32)
    xp.diag(x[:3], -1), xp.diag(m, 1)
    xp.meshgrid(x[:3], y[:4])
    xp.meshgrid(k[:2], x[:3], y[:4], indexing="ij", sparse=True)
    xp.array([[1, 2], [3, 4]], dtype=xp.float32)
    xp.array([x.sum(), y.sum()])
    xp.asarray(k, dtype=xp.float32), xp.array(x, ndmin=2)
    xp.ascontiguousarray(m.T).ravel()
    xp.tril(m), xp.triu(m, 1)
    xp.copy(x[::-2])
    xp.sqrt(x**2 + y**2)
    xp.exp(-x) * xp.sin(y)
    xp.arctan2(y, x), xp.arccos(xp.clip(x, -1, 1))
    xp.power(xp.absolute(x), 1.5)
    xp.maximum(x, 0), xp.mod(k, 4)
    xp.sqrt(2), xp.add(np.float32(1), 2)
    xp.add(x, [1.0] * 24)
    xp.multiply(x, y, out=y); y
    xp.multiply(k, k, dtype=xp.int64)
    xp.divide(x, k, out=xp.zeros(24), where=k != 0)
    xp.floor(x * 4).astype(xp.int32)
    xp.round(x, 1), xp.around(z), xp.round(k), xp.round(image, -1)
    xp.clip(image, 10, 300), xp.clip(x, None, y)
    xp.clip(x, 0, 1, out=x); x
    xp.logical_and(x > 0, y > 0), xp.logical_not(z)
    xp.where(x > 0, x, 0.01 * x), xp.where(k > 2, 1, -1)
    xp.isnan(gaps).any(), xp.isfinite(gaps)
    xp.nan_to_num(gaps, nan=-1, posinf=9)
    xp.isclose(gaps, gaps[::-1]), xp.isclose(k, 3, atol=1)
    xp.allclose(gaps, gaps, equal_nan=True), xp.array_equal(x, y), xp.array_equal(x, m)
    xp.abs(z), xp.angle(z), z.conj(), xp.real(z), xp.imag(z)
    image < 256, -1 == image, k.max() >= 2**70
    (image >> 4) | (image << 4)
    xp.subtract.outer(x[:3], y[:4])
    xp.sum(m, axis=0), xp.sum(image), xp.prod(x[:4])
    xp.sum(m, 1, out=y[:4]); y
    (m - m.mean(axis=0)) / m.std(axis=0)
    xp.var(cube, axis=(0, 2), ddof=1, keepdims=True)
    xp.amax(m, axis=1), xp.amin(m), xp.ptp(x)
    xp.all(m > -1, axis=0), xp.any(k == 9)
    xp.argmax(x), xp.argmin(m, axis=0), m.argmax(1, keepdims=True)
    gaps.argmax(), gaps.argmin(), (k > 3).argmax(), image.T.argmin()
    xp.count_nonzero(k), xp.count_nonzero(m > 0, axis=1)
    xp.nansum(gaps[3:7]), xp.nanmean(gaps[3:7]), xp.nanmax(gaps), xp.nanmin(gaps[:2])
    xp.average(m, axis=1, weights=points[:6, 0]), xp.average(k, weights=k)
    xp.add.reduce(m), xp.maximum.reduce(m, axis=1)
    xp.median(x), xp.median(image, axis=0), xp.median(gaps)
    xp.percentile(x, [25, 75]), xp.quantile(m, 0.3, axis=1, keepdims=True)
    xp.cumsum(k), m.cumsum(axis=1)
    xp.cumprod(x[:5]), xp.cumsum(x > 0)
    xp.maximum.accumulate(x)
    xp.concatenate([xp.zeros(1, xp.int64), xp.cumsum(k)[:-1]])
    xp.diff(x), xp.diff(m, 2, axis=0), xp.diff(k, prepend=0), xp.diff(x > 0)
    xp.sort(x), xp.sort(m, axis=0), xp.sort(gaps)
    xp.argsort(k, kind="stable"), m.argsort()
    x.sort(); x
    m.sort(axis=0); m
    x[xp.argsort(-x)[:5]]
    xp.lexsort((x, k))
    xp.searchsorted(xp.sort(x), y), xp.sort(k).searchsorted(3, side="right")
    xp.isin(k, [1, 4]), xp.isin(gaps, gaps[:3], invert=True)
    x.reshape(4, -1).T.flatten(), m.flatten("F"), cube.T.ravel("K")
    xp.reshape(cube, (6, 8)), xp.ravel(m, order="F")
    xp.transpose(cube, (2, 0, 1)), xp.swapaxes(cube, 0, 1), xp.moveaxis(cube, 0, -1), cube.mT
    xp.expand_dims(x, 1), xp.squeeze(m[:1]), x[:, xp.newaxis], xp.atleast_2d(x.sum())
    xp.broadcast_to(x, (2, 24)), xp.broadcast_arrays(x[:3, None], y[:2])
    xp.flip(m), xp.fliplr(m), xp.flipud(m), xp.flip(x.sum())
    xp.split(x, 3), xp.split(m, [1, 4], axis=1), xp.array_split(x, 5)
    xp.concatenate((x, y)), xp.concatenate([m, m], axis=1), xp.concatenate([k, m], axis=None)
    xp.stack([x, y], axis=-1), xp.vstack([x, y]), xp.hstack([m, m]), xp.column_stack([x, y])
    xp.append(k, 5)
    xp.roll(m, 1, axis=0) + xp.roll(m, -1, axis=1) - 2 * m
    xp.roll(cube, (1, -8), (1, 2)), xp.roll(m, 5)
    xp.tile(k[:3], 2), xp.tile(m, (2, 1, 2))
    xp.repeat(k, 2), image.repeat(2, axis=0)
    xp.pad(image, 1), xp.pad(m, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4)))
    xp.pad(image, 2, mode="edge"), xp.pad(k[:3], 7, "wrap")
    xp.pad(k[:3], 7, "reflect"), xp.pad(k[:3], (7, 1), "symmetric")
    x.view(xp.uint32)
    x[order], points[k], m[:, [0, 2]]
    m[xp.arange(4), m.argmax(axis=1)]
    m[k[:3, None] % 4, k[:2]], cube[..., k[:2]]
    x[x.argmax()][...]
    xp.take(x, order[:5]), m.take(k[:2], axis=1)
    xp.take_along_axis(m, m.argsort(axis=1)[:, :2], axis=1)
    xp.put_along_axis(m, m.argmax(axis=1, keepdims=True), 0, axis=1); m
    x[x < 0] = 0; x
    points[points[:, 0] > 0.5] = 0; points
    y[order] = x; y
    inverse = xp.empty_like(order); inverse[order] = xp.arange(24); inverse
    x[order[:5]] += 1; x
    hot = xp.zeros((24, 6), xp.float32); hot[xp.arange(24), k] = 1; hot
    xp.copyto(x, y, where=k > 2); x
    y.fill(x.max()); y
    xp.fill_diagonal(m, 0); m
    total = xp.zeros(6, xp.float32); xp.add.at(total, k, x); total
    xp.add.at(m.T, (k, k % 4), 1); m
    xp.subtract.at(x, k, y); xp.multiply.at(y, k, x); x, y
    top = xp.zeros(3, xp.float32); xp.maximum.at(top, k[:8] % 3, gaps); top
    xp.minimum.at(k, order % 5, order - 9); k
    xp.add.reduceat(x, [2, 5, 5, 6, 23]), xp.add.reduceat(image, [0, 3], 1)
    xp.maximum.reduceat(gaps, [0, 2, 5, 6]), xp.minimum.reduceat(image, [1, 4])
    xp.logical_or.reduceat(k, [0, 1, 2]), xp.add.reduceat(m, order[:0])
    xp.take(x, k * 9 - 9, mode="wrap"), image.take(image, mode="clip")
    xp.ravel_multi_index((k, k - 3), (4, 5), "wrap"), xp.ravel_multi_index((k, 7), (4, 5), "clip")
    xp.partition(x, 3)[3, ...], xp.sort(xp.argpartition(m, -2)[:, -2:])
    m[m > 1] = xp.nan; xp.nanvar(m, 1, ddof=1), xp.nanstd(m), xp.nanvar(z), xp.nanstd(k)
    points + [1, 2, 3], (1, 2, 3) * points, points > range(3), points ** [1, 2, 3]
    points -= [0.5, 0, 1]; points.clip([0, 0, 0], max=[1, 1, 1]), np.where(points > 0, [1, 2, 3], 0)
    k.astype(xp.int64, casting="safe")
    xp.add.at(points, k.reshape(4, 6) - 6, x[:3]); xp.add.at(k, k, 1); points, k
    xp.add.at(x, k[:0], 1); xp.add.at(none.T, k % 3, 1); xp.add.at(y, k[0, ...], 1); x, y
    xp.sum(m, 1, where=m > 0), xp.prod(k, where=k > 3, initial=2), xp.sum(image, initial=7)
    xp.max(none, 0, initial=1), xp.min(m, 0, keepdims=True, initial=0, where=m[0] < 0)
    xp.max(gaps, initial=-1, where=gaps < 5), xp.max(k, initial=2.5, where=False)
    xp.all(x, where=x > 0), xp.any(m > 1, 1, where=m < 1.5), xp.sum(none, initial=2)
    xp.sum(image, 0, xp.uint8, where=image > 9), xp.sum(k > 2, where=k < 5)
    xp.mean(m, 1, where=m[0] > 0), xp.mean(image, where=image > 9), xp.mean(z, where=z.real > 0)
    xp.vdot(m, m), xp.vdot(k > 1, k > 3), xp.vdot(image, image), xp.vdot(x[:12], z), xp.vdot(k, x)
    xp.dot(x, y), x.dot(y), x @ y, xp.vdot(z, z)
    m @ m.T, m @ x[:6], x[:4] @ m
    xp.matmul(cube, cube.mT), xp.dot(cube, cube.mT)
    xp.dot(m.T, m, out=xp.empty((6, 6), xp.float32))
    k.reshape(4, 6) @ k.reshape(6, 4)
    xp.outer(x[:3], y[:4]), xp.inner(m, m)
    xp.tensordot(cube, m), xp.tensordot(cube, m, axes=([1], [0]))
    xp.einsum("ij,ij->i", m, m), xp.einsum("bij,kj->kbi", cube, m)
    xp.einsum("ii", m[:, :4]), xp.einsum("...j,j,i", cube, x[:6], y[:2])
    xp.cross(points, points[::-1])
    xp.trace(m), m.diagonal(1), m.trace(-1)
    xp.linalg.norm(x), xp.linalg.norm(z), xp.linalg.norm(k, 1)
    points / xp.linalg.norm(points, axis=1, keepdims=True)
    xp.linalg.norm(m, "fro"), xp.linalg.norm(m, xp.inf), xp.linalg.norm(x, 3)
    xp.linalg.matrix_power(k[:9].reshape(3, 3), 5)
    ((points[:, None] - points[None, :4]) ** 2).sum(-1).argmin(axis=1)
    e = xp.exp(m - m.max(axis=1, keepdims=True)); e / e.sum(axis=1, keepdims=True)
    none + points[0], xp.exp(none), none > 0, xp.where(none > 0, none, points[:1])
    none.sum(), none.sum(axis=0), xp.prod(none), none.max(axis=1), none.any(), xp.all(none, 0)
    none += 1; none.astype(int), xp.clip(none, 0, 1), none**2, xp.nan_to_num(none)
    none.T @ none, none @ points[:3], xp.linalg.norm(none), xp.count_nonzero(none)
    xp.sort(none), xp.cumsum(none), none.argmax(axis=1), xp.vstack([none, points])
    x[order[:0]], xp.roll(none, 1), xp.tile(none, 2), xp.pad(none, 1), xp.diff(none)
""")

# These wait for a few numbers: the size of the result, or whether an argument is valid.
WITH_COUNTS = _lines("""
    x[x > 0], points[points[:, 2] < 0.5], m[:, m[0] > 0]
    x[x > 9].sum(), x[(x > 0) & (y > 0)].mean()
    x[k == 2] = y[k == 2]; x
    x[x > 0] *= 2; x
    xp.nonzero(m > 0), (k == 1).nonzero()
    xp.where(k > 3), xp.flatnonzero(m > 0)
    xp.argwhere(m > 1)
    xp.unique(k), xp.unique(gaps)
    xp.unique(k, return_index=True, return_inverse=True, return_counts=True)
    xp.unique(k.reshape(12, 2) % 3, True, True, True, axis=0)
    xp.unique(cube > 0, axis=-1), xp.unique(gaps.reshape(4, 2), axis=0), xp.unique(none, axis=0)
    xp.digitize(x, [-1, 0, 1]), xp.digitize(k, [4, 2, 2, 1], right=True)
    xp.ravel_multi_index(k.reshape(2, 12), (6, 7))
    xp.bincount(k), xp.bincount(k, minlength=9)
    xp.bincount(k, weights=x) / xp.bincount(k)
    xp.histogram(x, bins=5)
    xp.histogram(image, bins=4, range=(0, 256)), xp.histogram(x, [-1, 0, 2], weights=y)
    xp.histogram(k, 3, density=True)
    xp.repeat(x, k), xp.repeat(m, [0, 2, 1, 1], axis=0)
    xp.unravel_index(m.argmax(), m.shape)
    x[: k.max()], xp.zeros(k.max()), xp.arange(k.max())
    xp.unique(none), xp.flatnonzero(none), none[none > 0], xp.bincount(k[:0])
""")
