// The workloads in OpenCL C, line for line as in with_gpukern.py.
// BLOCK, TILE and the other constants are defined on the compiler's command line.

#define KERNEL __kernel void
#define IN(type) __global const type* restrict
#define OUT(type) __global type* restrict

KERNEL saxpy(float a, IN(float) x, IN(float) y, OUT(float) out, int n) {
    int i = get_global_id(0);
    if (i < n)
        out[i] = a * x[i] + y[i];
}

float normal_cdf(float x) {
    return 0.5f * (1.0f + erf(x * 0.70710678f));
}

KERNEL black_scholes(IN(float) price, IN(float) strike, IN(float) years, float rate,
                     float volatility, OUT(float) call, OUT(float) put, int n) {
    int i = get_global_id(0);
    if (i < n) {
        float s = price[i], k = strike[i], t = years[i];
        float spread = volatility * sqrt(t);
        float d1 = (log(s / k) + (rate + 0.5f * volatility * volatility) * t) / spread;
        float discounted = k * exp(-rate * t);
        float value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
        call[i] = value;
        put[i] = value - s + discounted;
    }
}

KERNEL mandelbrot(float left, float top, float step, int limit, OUT(int) counts, int rows,
                  int columns) {
    int column = get_global_id(0);
    int row = get_global_id(1);
    if (row < rows && column < columns) {
        float cx = left + column * step;
        float cy = top + row * step;
        float x = 0.0f, y = 0.0f;
        int count = 0;
        while (count < limit && x * x + y * y <= 4.0f) {
            float next_x = x * x - y * y + cx;
            y = 2.0f * x * y + cy;
            x = next_x;
            count += 1;
        }
        counts[row * columns + column] = count;
    }
}

KERNEL stencil(IN(float) u, OUT(float) out, int rows, int columns) {
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (0 < i && i < rows - 1 && 0 < j && j < columns - 1) {
        int at = i * columns + j;
        out[at] = 0.2f * (u[at] + u[at - columns] + u[at + columns] + u[at - 1] + u[at + 1]);
    }
}

KERNEL matmul(IN(float) a, IN(float) b, OUT(float) c, int rows, int inner, int columns) {
    __local float tile_a[TILE][TILE];
    __local float tile_b[TILE][TILE];
    int tx = get_local_id(0), ty = get_local_id(1);
    int column = get_global_id(0);
    int row = get_global_id(1);
    float total = 0.0f;
    for (int start = 0; start < inner; start += TILE) {
        tile_a[ty][tx] = row < rows && start + tx < inner ? a[row * inner + start + tx] : 0.0f;
        tile_b[ty][tx] =
            start + ty < inner && column < columns ? b[(start + ty) * columns + column] : 0.0f;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            total += tile_a[ty][k] * tile_b[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < rows && column < columns)
        c[row * columns + column] = total;
}

KERNEL reduce(IN(float) x, OUT(float) sums, int n) {
    __local float partial[BLOCK];
    int t = get_local_id(0);
    int i = get_global_id(0);
    partial[t] = i < n ? x[i] : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int stride = BLOCK / 2; stride > 0; stride /= 2) {
        if (t < stride)
            partial[t] += partial[t + stride];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0)
        sums[get_group_id(0)] = partial[0];
}

KERNEL histogram(IN(uchar) data, OUT(int) counts, int n) {
    __local int block_counts[BINS];
    int t = get_local_id(0);
    if (t < BINS)
        block_counts[t] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        atomic_add(&block_counts[data[i]], 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (t < BINS)
        atomic_add(&counts[t], block_counts[t]);
}

KERNEL nbody(IN(float) x, IN(float) y, IN(float) z, IN(float) mass, OUT(float) ax, OUT(float) ay,
             OUT(float) az, int n) {
    int i = get_global_id(0);
    if (i < n) {
        float xi = x[i], yi = y[i], zi = z[i];
        float fx = 0.0f, fy = 0.0f, fz = 0.0f;
        for (int j = 0; j < n; j++) {
            float dx = x[j] - xi, dy = y[j] - yi, dz = z[j] - zi;
            float inverse = 1.0f / sqrt(dx * dx + dy * dy + dz * dz + SOFTENING);
            float pull = mass[j] * inverse * inverse * inverse;
            fx += dx * pull;
            fy += dy * pull;
            fz += dz * pull;
        }
        ax[i] = fx, ay[i] = fy, az[i] = fz;
    }
}

KERNEL grid_stride(float a, IN(float) x, IN(float) y, OUT(float) out, int n) {
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        out[i] = a * x[i] + y[i];
}

KERNEL transpose(IN(float) a, OUT(float) out, int rows, int columns) {
    __local float tile[WIDE_TILE][WIDE_TILE + 1];
    int tx = get_local_id(0), ty = get_local_id(1);
    int left = get_group_id(0) * WIDE_TILE, top = get_group_id(1) * WIDE_TILE;
    for (int k = 0; k < WIDE_TILE; k += 8)
        if (top + ty + k < rows && left + tx < columns)
            tile[ty + k][tx] = a[(top + ty + k) * columns + left + tx];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < WIDE_TILE; k += 8)
        if (left + ty + k < columns && top + tx < rows)
            out[(left + ty + k) * rows + top + tx] = tile[tx][ty + k];
}

KERNEL spmv(IN(int) starts, IN(int) columns, IN(float) values, IN(float) x, OUT(float) y, int n) {
    int row = get_global_id(0);
    if (row < n) {
        float total = 0.0f;
        for (int k = starts[row], end = starts[row + 1]; k < end; k++)
            total += values[k] * x[columns[k]];
        y[row] = total;
    }
}

KERNEL scan(IN(float) x, OUT(float) out, int n) {
    __local float sums[BLOCK];
    int t = get_local_id(0);
    int i = get_global_id(0);
    sums[t] = i < n ? x[i] : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int offset = 1; offset < BLOCK; offset *= 2) {
        float earlier = t >= offset ? sums[t - offset] : 0.0f;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[t] += earlier;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i < n)
        out[i] = sums[t];
}

KERNEL bitonic(IN(float) x, OUT(float) out, int n) {
    __local float keys[BLOCK];
    int t = get_local_id(0);
    int i = get_global_id(0);
    keys[t] = i < n ? x[i] : INFINITY;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int run = 2; run <= BLOCK; run *= 2) {
        for (int stride = run / 2; stride > 0; stride /= 2) {
            int partner = t ^ stride;
            if (partner > t) {
                float mine = keys[t], theirs = keys[partner];
                if ((mine > theirs) == ((t & run) == 0))
                    keys[t] = theirs, keys[partner] = mine;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
    if (i < n)
        out[i] = keys[t];
}

__attribute__((intel_reqd_sub_group_size(32)))
KERNEL softmax(IN(float) x, OUT(float) out, int rows, int columns) {
    int row = get_global_id(0) / 32, lane = get_local_id(0) % 32;
    // PoCL needs the whole work-group to reach a reduction, so the guard is in the loops' bound.
    int end = row < rows ? columns : 0;
    float largest = -INFINITY;
    for (int j = lane; j < end; j += 32)
        largest = fmax(largest, x[row * columns + j]);
    largest = sub_group_reduce_max(largest);
    float total = 0.0f;
    for (int j = lane; j < end; j += 32) {
        float power = exp(x[row * columns + j] - largest);
        out[row * columns + j] = power;
        total += power;
    }
    float scale = 1.0f / sub_group_reduce_add(total);
    for (int j = lane; j < end; j += 32)
        out[row * columns + j] *= scale;
}

KERNEL convolution(IN(uchar) image, IN(int) weights, OUT(uchar) out, int rows, int columns) {
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < rows && j < columns) {
        int total = 0;
        for (int di = 0; di < 2 * RADIUS + 1; di++) {
            for (int dj = 0; dj < 2 * RADIUS + 1; dj++) {
                int row = min(max(i + di - RADIUS, 0), rows - 1);
                int column = min(max(j + dj - RADIUS, 0), columns - 1);
                total += weights[di * (2 * RADIUS + 1) + dj] * image[row * columns + column];
            }
        }
        out[i * columns + j] = (total + 128) >> 8;
    }
}

KERNEL life(IN(uchar) cells, OUT(uchar) out, int rows, int columns) {
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < rows && j < columns) {
        int up = (i + rows - 1) % rows * columns, down = (i + 1) % rows * columns;
        int left = (j + columns - 1) % columns, right = (j + 1) % columns, row = i * columns;
        int around = cells[up + left] + cells[up + j] + cells[up + right] + cells[row + left];
        around += cells[row + right] + cells[down + left] + cells[down + j] + cells[down + right];
        out[row + j] = around == 3 || (around == 2 && cells[row + j] == 1);
    }
}

KERNEL rgb(IN(uchar) image, OUT(uchar) out, int rows, int columns) {
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < rows && j < columns) {
        int at = 3 * (i * columns + j);
        int r = image[at], g = image[at + 1], b = image[at + 2];
        out[at] = (77 * r + 150 * g + 29 * b) >> 8;
        out[at + 1] = ((128 * b - 43 * r - 85 * g) >> 8) + 128;
        out[at + 2] = ((128 * r - 107 * g - 21 * b) >> 8) + 128;
    }
}

KERNEL stencil3d(IN(double) u, OUT(double) out, int planes, int rows, int columns) {
    int k = get_global_id(0);
    int j = get_global_id(1);
    int i = get_global_id(2);
    if (0 < i && i < planes - 1 && 0 < j && j < rows - 1 && 0 < k && k < columns - 1) {
        int plane = rows * columns, at = i * plane + j * columns + k;
        double around = u[at - plane] + u[at + plane] + u[at - columns] + u[at + columns];
        out[at] = 0.4 * u[at] + 0.1 * (around + u[at - 1] + u[at + 1]);
    }
}

float uniform(uint counter) {
    uint x = (counter ^ (counter >> 16)) * 0x7FEB352Du;
    x = (x ^ (x >> 15)) * 0x846CA68Bu;
    return ((x ^ (x >> 16)) >> 8) * (1.0f / (1 << 24));
}

KERNEL monte_carlo(uint seed, int draws, OUT(int) hits, int n) {
    int i = get_global_id(0);
    if (i < n) {
        uint counter = seed + 2u * i * draws;
        int count = 0;
        for (int draw = 0; draw < draws; draw++) {
            float x = uniform(counter), y = uniform(counter + 1);
            counter += 2;
            if (x * x + y * y < 1.0f)
                count += 1;
        }
        hits[i] = count;
    }
}

// OpenCL C's own atomics cannot add floats.
void add_float(__global float* address, float value) {
    volatile __global int* bits = (volatile __global int*)address;
    int expected, found = *bits;
    do {
        expected = found;
        found = atomic_cmpxchg(bits, expected, as_int(as_float(expected) + value));
    } while (found != expected);
}

KERNEL scatter(IN(float) x, IN(float) y, IN(float) mass, OUT(float) density, int n, int columns) {
    int p = get_global_id(0);
    if (p < n) {
        int i = y[p], j = x[p];
        float down = y[p] - i, across = x[p] - j;
        float lower = mass[p] * down;
        float upper = mass[p] - lower;
        add_float(&density[i * columns + j], upper * (1.0f - across));
        add_float(&density[i * columns + j + 1], upper * across);
        add_float(&density[(i + 1) * columns + j], lower * (1.0f - across));
        add_float(&density[(i + 1) * columns + j + 1], lower * across);
    }
}

KERNEL dtw(IN(float) a, IN(float) b, OUT(float) distances, int length) {
    __local float costs[3][SERIES + 1];
    int pair = get_group_id(0), i = get_local_id(0);
    for (int k = 0; k < 3; k++) {
        costs[k][i + 1] = INFINITY;
        if (i == 0)
            costs[k][0] = INFINITY;
    }
    float mine = i < length ? a[pair * length + i] : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int diagonal = 0; diagonal < 2 * length - 1; diagonal++) {
        int now = diagonal % 3, last = (diagonal + 2) % 3, before = (diagonal + 1) % 3;
        int j = diagonal - i;
        if (i < length && 0 <= j && j < length) {
            float best = fmin(fmin(costs[last][i], costs[last][i + 1]), costs[before][i]);
            float gap = mine - b[pair * length + j];
            costs[now][i + 1] = gap * gap + (diagonal > 0 ? best : 0.0f);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i == 0)
        distances[pair] = costs[(2 * length - 2) % 3][length];
}
