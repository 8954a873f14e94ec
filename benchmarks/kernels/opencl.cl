// The workloads in OpenCL C, line for line as in with_gpukern.py.
// BLOCK, TILE, BINS and SOFTENING are defined on the compiler's command line.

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
