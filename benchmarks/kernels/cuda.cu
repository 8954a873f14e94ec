// The workloads in CUDA C, line for line as in with_gpukern.py.
// BLOCK, TILE and the other constants are defined on the compiler's command line.

#define KERNEL extern "C" __global__ void
#define IN(type) const type* __restrict__
#define OUT(type) type* __restrict__

// NVRTC has no math.h.
#ifndef INFINITY
#define INFINITY __int_as_float(0x7F800000)
#endif

KERNEL saxpy(float a, IN(float) x, IN(float) y, OUT(float) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = a * x[i] + y[i];
}

__device__ float normal_cdf(float x) {
    return 0.5f * (1.0f + erff(x * 0.70710678f));
}

KERNEL black_scholes(IN(float) price, IN(float) strike, IN(float) years, float rate,
                     float volatility, OUT(float) call, OUT(float) put, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float s = price[i], k = strike[i], t = years[i];
        float spread = volatility * sqrtf(t);
        float d1 = (logf(s / k) + (rate + 0.5f * volatility * volatility) * t) / spread;
        float discounted = k * expf(-rate * t);
        float value = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
        call[i] = value;
        put[i] = value - s + discounted;
    }
}

KERNEL mandelbrot(float left, float top, float step, int limit, OUT(int) counts, int rows,
                  int columns) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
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
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if (0 < i && i < rows - 1 && 0 < j && j < columns - 1) {
        int at = i * columns + j;
        out[at] = 0.2f * (u[at] + u[at - columns] + u[at + columns] + u[at - 1] + u[at + 1]);
    }
}

KERNEL matmul(IN(float) a, IN(float) b, OUT(float) c, int rows, int inner, int columns) {
    __shared__ float tile_a[TILE][TILE];
    __shared__ float tile_b[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    float total = 0.0f;
    for (int start = 0; start < inner; start += TILE) {
        tile_a[ty][tx] = row < rows && start + tx < inner ? a[row * inner + start + tx] : 0.0f;
        tile_b[ty][tx] =
            start + ty < inner && column < columns ? b[(start + ty) * columns + column] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            total += tile_a[ty][k] * tile_b[k][tx];
        __syncthreads();
    }
    if (row < rows && column < columns)
        c[row * columns + column] = total;
}

KERNEL reduce(IN(float) x, OUT(float) sums, int n) {
    __shared__ float partial[BLOCK];
    int t = threadIdx.x;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    partial[t] = i < n ? x[i] : 0.0f;
    __syncthreads();
    for (int stride = BLOCK / 2; stride > 0; stride /= 2) {
        if (t < stride)
            partial[t] += partial[t + stride];
        __syncthreads();
    }
    if (t == 0)
        sums[blockIdx.x] = partial[0];
}

KERNEL histogram(IN(unsigned char) data, OUT(int) counts, int n) {
    __shared__ int block_counts[BINS];
    int t = threadIdx.x;
    if (t < BINS)
        block_counts[t] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&block_counts[data[i]], 1);
    __syncthreads();
    if (t < BINS)
        atomicAdd(&counts[t], block_counts[t]);
}

KERNEL nbody(IN(float) x, IN(float) y, IN(float) z, IN(float) mass, OUT(float) ax, OUT(float) ay,
             OUT(float) az, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float xi = x[i], yi = y[i], zi = z[i];
        float fx = 0.0f, fy = 0.0f, fz = 0.0f;
        for (int j = 0; j < n; j++) {
            float dx = x[j] - xi, dy = y[j] - yi, dz = z[j] - zi;
            float inverse = 1.0f / sqrtf(dx * dx + dy * dy + dz * dz + SOFTENING);
            float pull = mass[j] * inverse * inverse * inverse;
            fx += dx * pull;
            fy += dy * pull;
            fz += dz * pull;
        }
        ax[i] = fx, ay[i] = fy, az[i] = fz;
    }
}

KERNEL grid_stride(float a, IN(float) x, IN(float) y, OUT(float) out, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        out[i] = a * x[i] + y[i];
}

KERNEL transpose(IN(float) a, OUT(float) out, int rows, int columns) {
    __shared__ float tile[WIDE_TILE][WIDE_TILE + 1];
    int tx = threadIdx.x, ty = threadIdx.y;
    int left = blockIdx.x * WIDE_TILE, top = blockIdx.y * WIDE_TILE;
    for (int k = 0; k < WIDE_TILE; k += 8)
        if (top + ty + k < rows && left + tx < columns)
            tile[ty + k][tx] = a[(top + ty + k) * columns + left + tx];
    __syncthreads();
    for (int k = 0; k < WIDE_TILE; k += 8)
        if (left + ty + k < columns && top + tx < rows)
            out[(left + ty + k) * rows + top + tx] = tile[tx][ty + k];
}

KERNEL spmv(IN(int) starts, IN(int) columns, IN(float) values, IN(float) x, OUT(float) y, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n) {
        float total = 0.0f;
        for (int k = starts[row], end = starts[row + 1]; k < end; k++)
            total += values[k] * x[columns[k]];
        y[row] = total;
    }
}

KERNEL scan(IN(float) x, OUT(float) out, int n) {
    __shared__ float sums[BLOCK];
    int t = threadIdx.x;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    sums[t] = i < n ? x[i] : 0.0f;
    __syncthreads();
    for (int offset = 1; offset < BLOCK; offset *= 2) {
        float earlier = t >= offset ? sums[t - offset] : 0.0f;
        __syncthreads();
        sums[t] += earlier;
        __syncthreads();
    }
    if (i < n)
        out[i] = sums[t];
}

KERNEL bitonic(IN(float) x, OUT(float) out, int n) {
    __shared__ float keys[BLOCK];
    int t = threadIdx.x;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    keys[t] = i < n ? x[i] : INFINITY;
    __syncthreads();
    for (int run = 2; run <= BLOCK; run *= 2) {
        for (int stride = run / 2; stride > 0; stride /= 2) {
            int partner = t ^ stride;
            if (partner > t) {
                float mine = keys[t], theirs = keys[partner];
                if ((mine > theirs) == ((t & run) == 0))
                    keys[t] = theirs, keys[partner] = mine;
            }
            __syncthreads();
        }
    }
    if (i < n)
        out[i] = keys[t];
}

__device__ float warp_max(float value) {
    for (int mask = 16; mask > 0; mask /= 2)
        value = fmaxf(value, __shfl_xor_sync(~0u, value, mask));
    return value;
}

__device__ float warp_sum(float value) {
    for (int mask = 16; mask > 0; mask /= 2)
        value += __shfl_xor_sync(~0u, value, mask);
    return value;
}

KERNEL softmax(IN(float) x, OUT(float) out, int rows, int columns) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row < rows) {
        float largest = -INFINITY;
        for (int j = lane; j < columns; j += 32)
            largest = fmaxf(largest, x[row * columns + j]);
        largest = warp_max(largest);
        float total = 0.0f;
        for (int j = lane; j < columns; j += 32) {
            float power = expf(x[row * columns + j] - largest);
            out[row * columns + j] = power;
            total += power;
        }
        float scale = 1.0f / warp_sum(total);
        for (int j = lane; j < columns; j += 32)
            out[row * columns + j] *= scale;
    }
}

KERNEL convolution(IN(unsigned char) image, IN(int) weights, OUT(unsigned char) out, int rows,
                   int columns) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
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

KERNEL life(IN(unsigned char) cells, OUT(unsigned char) out, int rows, int columns) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < rows && j < columns) {
        int up = (i + rows - 1) % rows * columns, down = (i + 1) % rows * columns;
        int left = (j + columns - 1) % columns, right = (j + 1) % columns, row = i * columns;
        int around = cells[up + left] + cells[up + j] + cells[up + right] + cells[row + left];
        around += cells[row + right] + cells[down + left] + cells[down + j] + cells[down + right];
        out[row + j] = around == 3 || (around == 2 && cells[row + j] == 1);
    }
}

KERNEL rgb(IN(unsigned char) image, OUT(unsigned char) out, int rows, int columns) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < rows && j < columns) {
        int at = 3 * (i * columns + j);
        int r = image[at], g = image[at + 1], b = image[at + 2];
        out[at] = (77 * r + 150 * g + 29 * b) >> 8;
        out[at + 1] = ((128 * b - 43 * r - 85 * g) >> 8) + 128;
        out[at + 2] = ((128 * r - 107 * g - 21 * b) >> 8) + 128;
    }
}

KERNEL stencil3d(IN(double) u, OUT(double) out, int planes, int rows, int columns) {
    int k = blockIdx.x * blockDim.x + threadIdx.x;
    int j = blockIdx.y * blockDim.y + threadIdx.y;
    int i = blockIdx.z * blockDim.z + threadIdx.z;
    if (0 < i && i < planes - 1 && 0 < j && j < rows - 1 && 0 < k && k < columns - 1) {
        int plane = rows * columns, at = i * plane + j * columns + k;
        double around = u[at - plane] + u[at + plane] + u[at - columns] + u[at + columns];
        out[at] = 0.4 * u[at] + 0.1 * (around + u[at - 1] + u[at + 1]);
    }
}

__device__ float uniform(unsigned counter) {
    unsigned x = (counter ^ (counter >> 16)) * 0x7FEB352Du;
    x = (x ^ (x >> 15)) * 0x846CA68Bu;
    return ((x ^ (x >> 16)) >> 8) * (1.0f / (1 << 24));
}

KERNEL monte_carlo(unsigned seed, int draws, OUT(int) hits, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        unsigned counter = seed + 2u * i * draws;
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

KERNEL scatter(IN(float) x, IN(float) y, IN(float) mass, OUT(float) density, int n, int columns) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p < n) {
        int i = y[p], j = x[p];
        float down = y[p] - i, across = x[p] - j;
        float lower = mass[p] * down;
        float upper = mass[p] - lower;
        atomicAdd(&density[i * columns + j], upper * (1.0f - across));
        atomicAdd(&density[i * columns + j + 1], upper * across);
        atomicAdd(&density[(i + 1) * columns + j], lower * (1.0f - across));
        atomicAdd(&density[(i + 1) * columns + j + 1], lower * across);
    }
}

KERNEL dtw(IN(float) a, IN(float) b, OUT(float) distances, int length) {
    __shared__ float costs[3][SERIES + 1];
    int pair = blockIdx.x, i = threadIdx.x;
    for (int k = 0; k < 3; k++) {
        costs[k][i + 1] = INFINITY;
        if (i == 0)
            costs[k][0] = INFINITY;
    }
    float mine = i < length ? a[pair * length + i] : 0.0f;
    __syncthreads();
    for (int diagonal = 0; diagonal < 2 * length - 1; diagonal++) {
        int now = diagonal % 3, last = (diagonal + 2) % 3, before = (diagonal + 1) % 3;
        int j = diagonal - i;
        if (i < length && 0 <= j && j < length) {
            float best = fminf(fminf(costs[last][i], costs[last][i + 1]), costs[before][i]);
            float gap = mine - b[pair * length + j];
            costs[now][i + 1] = gap * gap + (diagonal > 0 ? best : 0.0f);
        }
        __syncthreads();
    }
    if (i == 0)
        distances[pair] = costs[(2 * length - 2) % 3][length];
}
