// NVIDIA's driver, declared here so that building a module needs no CUDA toolkit.

#include "gpu.h"

enum {
    OUT_OF_MEMORY = 2,
    CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MOST_SHARED_BYTES = 97,  // of a device
    STATIC_SHARED_BYTES = 1, MOST_DYNAMIC_SHARED_BYTES = 8,  // of a function
    DEVICE_ORDINAL = 9,  // of a pointer
};

#define FUNCTIONS(X) \
    X(cuInit, unsigned) \
    X(cuGetErrorString, int, const char **) \
    X(cuDeviceGetCount, int *) \
    X(cuDeviceGet, int *, int) \
    X(cuDeviceGetAttribute, int *, int, int) \
    X(cuDevicePrimaryCtxRetain, void **, int) \
    X(cuCtxGetCurrent, void **) \
    X(cuCtxSetCurrent, void *) \
    X(cuCtxSynchronize, void) \
    X(cuPointerGetAttribute, void *, int, uint64_t) \
    X(cuMemAlloc_v2, uint64_t *, size_t) \
    X(cuMemFree_v2, uint64_t) \
    X(cuMemcpyHtoD_v2, uint64_t, const void *, size_t) \
    X(cuMemcpyDtoH_v2, void *, uint64_t, size_t) \
    X(cuModuleLoadData, void **, const void *) \
    X(cuModuleGetFunction, void **, void *, const char *) \
    X(cuFuncGetAttribute, int *, int, void *) \
    X(cuFuncSetAttribute, void *, int, int) \
    X(cuLaunchKernel, void)  // The core calls it.

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
#define NAME(name, ...) {#name, &name},
FUNCTIONS(DECLARE)
static const Symbol symbols[] = {FUNCTIONS(NAME){0}};

static bool check(Error *error, const char *function, int status) {
    if (!status) return true;
    const char *reason = NULL;
    cuGetErrorString(status, &reason);
    return note(error, status == OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_RuntimeError,
                "CUDA's %s failed with error %d: %s", function, status,
                reason ? reason : "unknown");
}

#define TRY(function, ...) check(error, #function, function(__VA_ARGS__))

static int list(Error *error, Gpu *gpus) {
    int count;
    if (!TRY(cuInit, 0) || !TRY(cuDeviceGetCount, &count)) return 0;
    count = smaller(count, MOST_DEVICES);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        int handle, major, minor, shared_bytes;
        if (!TRY(cuDeviceGet, &handle, ordinal) ||
            !TRY(cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, handle) ||
            !TRY(cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, handle) ||
            !TRY(cuDeviceGetAttribute, &shared_bytes, MOST_SHARED_BYTES, handle))
            return 0;
        Device *device = &gpus[ordinal].device;
        *device = (Device){
            .most_architecture = 10 * major + minor,
            .max_threads = 1024,
            .max_block = {1024, 1024, 64},
            .max_grid = {INT32_MAX, 65535, 65535},
            .max_shared_bytes = shared_bytes,
        };
        snprintf(device->name, sizeof device->name, "ptx:%d (sm_%d%d)", ordinal, major, minor);
        gpus[ordinal].hardware = (void *)(intptr_t)handle;
    }
    return count;
}

static int locate(uint64_t address) {
    int ordinal;
    return cuPointerGetAttribute(&ordinal, DEVICE_ORDINAL, address) ? -1 : ordinal;
}

// The primary context is the one in which CuPy, PyTorch and JAX keep their arrays.
static bool start(Error *error, Gpu *gpu) {
    return TRY(cuDevicePrimaryCtxRetain, &gpu->context, (intptr_t)gpu->hardware);
}

static bool enter(Error *error, Gpu *gpu, void **previous) {
    return TRY(cuCtxGetCurrent, previous) && TRY(cuCtxSetCurrent, gpu->context);
}

static void leave(void *previous) { cuCtxSetCurrent(previous); }

static bool allocate(Error *error, Gpu *Py_UNUSED(gpu), size_t bytes, uint64_t *buffer) {
    return TRY(cuMemAlloc_v2, buffer, bytes);
}

static void release(uint64_t buffer) { cuMemFree_v2(buffer); }

static uint64_t address_of(DevicePointer pointer) { return pointer.buffer + pointer.offset; }

static bool copy_in(Error *error, Gpu *Py_UNUSED(gpu), DevicePointer to, const void *from,
                    size_t bytes) {
    return TRY(cuMemcpyHtoD_v2, address_of(to), from, bytes);
}

static bool copy_out(Error *error, Gpu *Py_UNUSED(gpu), DevicePointer from, void *to,
                     size_t bytes) {
    return TRY(cuMemcpyDtoH_v2, to, address_of(from), bytes);
}

static void *load(Error *error, Gpu *gpu, const Version *version) {
    void *module, *function;
    int fixed;
    bool has_loaded = TRY(cuModuleLoadData, &module, version->text) &&
                      TRY(cuModuleGetFunction, &function, module, version->entry) &&
                      TRY(cuFuncGetAttribute, &fixed, STATIC_SHARED_BYTES, function) &&
                      TRY(cuFuncSetAttribute, function, MOST_DYNAMIC_SHARED_BYTES,
                          gpu->device.max_shared_bytes - fixed);
    return has_loaded ? function : NULL;
}

static bool launch_kernel(Error *error, Gpu *gpu, Call *call, const Version *version,
                          const DevicePointer *pointers) {
    int64_t frame[MOST_WORDS];
    memcpy(frame, call->frame, sizeof frame);
    frame[WORD_MAILBOX] = address_of(pointers[WORD_MAILBOX]);
    frame[WORD_PRINT_LOG] = address_of(pointers[WORD_PRINT_LOG]);
    // Not every library says on which stream it is making an array, so all are waited for.
    bool has_device_arrays = false;
    for (const Array *array = call->arrays; array < call->arrays + call->array_count; array++) {
        int word = array->words - call->frame;
        frame[word] = address_of(pointers[word]);
        has_device_arrays |= array->is_on_device;
    }
    gk_CudaKernel kernel = {cuLaunchKernel, (intptr_t)version->loaded[gpu->index],
                            version->parameters, version->reserved_shared};
    return (!has_device_arrays || TRY(cuCtxSynchronize)) &&
           check(error, "cuLaunchKernel", gk_launch_cuda(&kernel, frame, 0)) &&
           TRY(cuCtxSynchronize) &&
           (!version->can_fail ||
            copy_out(error, gpu, pointers[WORD_MAILBOX], call->mailbox, sizeof call->mailbox));
}

static Driver driver = {
    .target = PTX,
    .library = "libcuda.so.1",
    .remedy = "It needs an NVIDIA GPU and its driver.",
    .symbols = symbols,
    .has_addresses = true,
    .list = list,
    .locate = locate,
    .start = start,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .write = copy_in,
    .read = copy_out,
    .load = load,
    .launch = launch_kernel,
};

static Device *open_device(const Call *call, int index) { return open_gpu(&driver, call, index); }

static bool run(Call *call, const Version *version, Device *device) {
    return run_on_gpu(&driver, call, version, device);
}

const Backend ptx_backend = {open_device, run};
