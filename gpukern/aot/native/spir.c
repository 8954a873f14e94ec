// OpenCL 1.2, declared here so that building a module needs no OpenCL headers.

#include "gpu.h"

#include <sys/resource.h>

enum {
    ALLOCATION_FAILURE = -4, OUT_OF_HOST_MEMORY = -6, INVALID_BUFFER_SIZE = -61,
    PLATFORM_NAME = 0x0902, PLATFORM_VENDOR = 0x0903,
    DEVICE_TYPE = 0x1000, MAX_WORK_GROUP_SIZE = 0x1004, MAX_WORK_ITEM_SIZES = 0x1005,
    SINGLE_FP_CONFIG = 0x101B, LOCAL_MEM_SIZE = 0x1023, ENDIAN_LITTLE = 0x1026, AVAILABLE = 0x1027,
    COMPILER_AVAILABLE = 0x1028, DEVICE_NAME = 0x102B, DEVICE_PLATFORM = 0x1031,
    DOUBLE_FP_CONFIG = 0x1032, BUILD_LOG = 0x1183, KERNEL_WORK_GROUP_SIZE = 0x11B0,
    AMD_WORK_GROUP_SIZE = 0x4031, KEEPS_SUBNORMALS = 1,
    TYPE_GPU = 4, READ_WRITE = 1, READ_ONLY = 4, COPY_HOST_POINTER = 32, EXACT_DIVISION = 128,
};

#define FUNCTIONS(X) \
    X(int, clGetPlatformIDs, unsigned, void **, unsigned *) \
    X(int, clGetPlatformInfo, void *, unsigned, size_t, void *, size_t *) \
    X(int, clGetDeviceIDs, void *, uint64_t, unsigned, void **, unsigned *) \
    X(int, clGetDeviceInfo, void *, unsigned, size_t, void *, size_t *) \
    X(void *, clCreateContext, void *, unsigned, void **, void *, void *, int *) \
    X(void *, clCreateCommandQueue, void *, void *, uint64_t, int *) \
    X(void *, clCreateBuffer, void *, uint64_t, size_t, const void *, int *) \
    X(int, clReleaseMemObject, void *) \
    X(int, clEnqueueWriteBuffer, void *, void *, unsigned, size_t, size_t, const void *, unsigned, \
      void *, void *) \
    X(int, clEnqueueReadBuffer, void *, void *, unsigned, size_t, size_t, void *, unsigned, \
      void *, void *) \
    X(void *, clCreateProgramWithSource, void *, unsigned, const char *const *, size_t *, int *) \
    X(int, clBuildProgram, void *, unsigned, void **, const char *, void *, void *) \
    X(int, clGetProgramBuildInfo, void *, void *, unsigned, size_t, void *, size_t *) \
    X(int, clReleaseProgram, void *) \
    X(void *, clCreateKernel, void *, const char *, int *) \
    X(int, clGetKernelWorkGroupInfo, void *, void *, unsigned, size_t, void *, size_t *) \
    X(int, clSetKernelArg, void *, unsigned, size_t, const void *) \
    X(int, clEnqueueNDRangeKernel, void) /* The core calls it. */ \
    X(int, clFinish, void *)

#define DECLARE(Result, name, ...) static Result (*name)(__VA_ARGS__);
#define NAME(Result, name, ...) {#name, &name},
FUNCTIONS(DECLARE)
static const Symbol symbols[] = {FUNCTIONS(NAME){0}};

static bool check(Error *error, const char *function, int status) {
    bool lacks_memory = status == ALLOCATION_FAILURE || status == OUT_OF_HOST_MEMORY ||
                        status == INVALID_BUFFER_SIZE;
    return !status || note(error, lacks_memory ? PyExc_MemoryError : PyExc_RuntimeError,
                           "OpenCL's %s failed with error %d", function, status);
}

#define TRY(function, ...) check(error, #function, function(__VA_ARGS__))
#define CREATE(result, function, ...) \
    (result = function(__VA_ARGS__, &status), check(error, #function, status))

/// Devices

// A property that is a number, or zero if the driver does not know it.
static uint64_t ask(void *hardware, unsigned property) {
    uint64_t value = 0;
    return clGetDeviceInfo(hardware, property, sizeof value, &value, NULL) ? 0 : value;
}

// Which of the texts for a kernel steers around this driver's faults.
static int dialect_of(void *hardware) {
    char name[256] = "", vendor[256] = "";
    void *platform = (void *)ask(hardware, DEVICE_PLATFORM);
    clGetPlatformInfo(platform, PLATFORM_NAME, sizeof name, name, NULL);
    clGetPlatformInfo(platform, PLATFORM_VENDOR, sizeof vendor, vendor, NULL);
    if (strstr(name, "Portable Computing Language")) return OPENCL_POCL;
    if (!(ask(hardware, DEVICE_TYPE) & TYPE_GPU) && strstr(vendor, "Intel"))
        return OPENCL_INTEL_CPU;
    return ask(hardware, DOUBLE_FP_CONFIG) ? OPENCL_GPU : OPENCL_GPU_WITHOUT_FLOAT64;
}

static const char *caveat_of(void *hardware) {
    char vendor[256] = "";
    void *platform = (void *)ask(hardware, DEVICE_PLATFORM);
    clGetPlatformInfo(platform, PLATFORM_VENDOR, sizeof vendor, vendor, NULL);
    if (!strncmp(vendor, "Mesa", strlen("Mesa")))
        return "has Mesa's OpenCL, which gets some maths functions, signed zeros and unaligned "
               "stores wrong, and a built module has no workarounds for it. Choose another "
               "target, or run the kernel with gpukern itself";
    bool keeps_subnormals = ask(hardware, SINGLE_FP_CONFIG) & KEEPS_SUBNORMALS;
    return keeps_subnormals ? NULL : "flushes float32 subnormals to zero";
}

static void describe(Gpu *gpu, void *hardware, int index) {
    char name[256] = "";
    size_t sizes[16] = {0};
    clGetDeviceInfo(hardware, DEVICE_NAME, sizeof name, name, NULL);
    clGetDeviceInfo(hardware, MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL);
    Device *device = &gpu->device;
    snprintf(device->name, sizeof device->name, "spir:%d (%.100s)", index, name);
    device->least_architecture = device->most_architecture = dialect_of(hardware);
    // AMD's driver gives the size that it prefers as the standard property.
    int64_t most = larger(ask(hardware, MAX_WORK_GROUP_SIZE), ask(hardware, AMD_WORK_GROUP_SIZE));
    device->max_threads = smaller(most, 1024);
    device->max_shared_bytes = ask(hardware, LOCAL_MEM_SIZE);
    for (int axis = 0; axis < 3; axis++) {
        device->max_block[axis] = smaller(sizes[axis], 1024);
        device->max_grid[axis] = axis && ask(hardware, DEVICE_TYPE) & TYPE_GPU ? 65535 : INT32_MAX;
    }
    gpu->hardware = hardware;
    gpu->caveat = caveat_of(hardware);
}

// GPUs come first.
static int list(Error *Py_UNUSED(error), Gpu *gpus) {
    void *platforms[MOST_DEVICES], *all[MOST_DEVICES];
    unsigned platform_count = 0;
    if (clGetPlatformIDs(MOST_DEVICES, platforms, &platform_count)) return 0;
    int count = 0;
    for (int wants_gpu = 1; wants_gpu >= 0; wants_gpu--) {
        for (int platform = 0; platform < smaller(platform_count, MOST_DEVICES); platform++) {
            unsigned found = 0;
            if (clGetDeviceIDs(platforms[platform], UINT32_MAX, MOST_DEVICES, all, &found))
                continue;
            for (int at = 0; at < smaller(found, MOST_DEVICES) && count < MOST_DEVICES; at++) {
                bool is_gpu = ask(all[at], DEVICE_TYPE) & TYPE_GPU;
                if (is_gpu == wants_gpu && ask(all[at], AVAILABLE) &&
                    ask(all[at], COMPILER_AVAILABLE) && ask(all[at], ENDIAN_LITTLE)) {
                    describe(&gpus[count], all[at], count);
                    count++;
                }
            }
        }
    }
    return count;
}

static bool has_linker(void) {
    for (const char *rest = getenv("PATH"); rest && *rest; rest += *rest == ':') {
        char path[PATH_MAX];
        int length = strcspn(rest, ":");
        snprintf(path, sizeof path, "%.*s/ld", length, rest);
        if (!access(path, X_OK)) return true;
        rest += length;
    }
    return false;
}

static bool start(Error *error, Gpu *gpu) {
    // Without it, PoCL aborts or skips the kernel in silence.
    if (gpu->device.most_architecture == OPENCL_POCL &&
        !(ask(gpu->hardware, DEVICE_TYPE) & TYPE_GPU) && !has_linker())
        return note(error, PyExc_RuntimeError,
                    "PoCL needs the linker `ld` on PATH; install binutils");
    int status;
    return CREATE(gpu->context, clCreateContext, NULL, 1, &gpu->hardware, NULL, NULL) &&
           CREATE(gpu->queue, clCreateCommandQueue, gpu->context, gpu->hardware, 0);
}

/// Memory

static bool allocate(Error *error, Gpu *gpu, size_t bytes, uint64_t *buffer) {
    int status;
    void *memory;
    if (!CREATE(memory, clCreateBuffer, gpu->context, READ_WRITE, bytes, NULL)) return false;
    *buffer = (uintptr_t)memory;
    return true;
}

static void release(uint64_t buffer) { clReleaseMemObject((void *)buffer); }

static bool copy_in(Error *error, Gpu *gpu, DevicePointer to, const void *from, size_t bytes) {
    return TRY(clEnqueueWriteBuffer, gpu->queue, (void *)to.buffer, true, to.offset, bytes, from, 0,
               NULL, NULL);
}

static bool copy_out(Error *error, Gpu *gpu, DevicePointer from, void *to, size_t bytes) {
    return TRY(clEnqueueReadBuffer, gpu->queue, (void *)from.buffer, true, from.offset, bytes, to,
               0, NULL, NULL);
}

/// Kernels

static bool build(Error *error, Gpu *gpu, void *program) {
    bool is_exact = ask(gpu->hardware, SINGLE_FP_CONFIG) & EXACT_DIVISION;
    const char *options = is_exact ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                                   : "-cl-std=CL1.2 -w";
    int status = clBuildProgram(program, 1, &gpu->hardware, options, NULL, NULL);
    if (!status) return true;
    size_t bytes = 0;
    clGetProgramBuildInfo(program, gpu->hardware, BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log) clGetProgramBuildInfo(program, gpu->hardware, BUILD_LOG, bytes, log, NULL);
    note(error, PyExc_RuntimeError, "%s could not build a kernel, with error %d\n%s",
         gpu->device.name, status, log ? log : "");
    free(log);
    return false;
}

static bool set_captured(Error *error, Gpu *gpu, const Version *version, void *kernel) {
    int status;
    void *memory;
    return CREATE(memory, clCreateBuffer, gpu->context, READ_ONLY | COPY_HOST_POINTER,
                  version->captured_bytes, version->captured) &&
           TRY(clSetKernelArg, kernel, version->captured_index, sizeof memory, &memory);
}

static void *load(Error *error, Gpu *gpu, const Version *version) {
    int status;
    void *program, *kernel;
    if (!CREATE(program, clCreateProgramWithSource, gpu->context, 1, &version->text, NULL))
        return NULL;
    bool has_loaded = build(error, gpu, program) &&
                      CREATE(kernel, clCreateKernel, program, version->entry) &&
                      (!version->captured_bytes || set_captured(error, gpu, version, kernel));
    clReleaseProgram(program);
    return has_loaded ? kernel : NULL;
}

static bool check_block(Error *error, Gpu *gpu, Call *call, const Version *version) {
    size_t limit;
    if (!TRY(clGetKernelWorkGroupInfo, version->loaded[gpu->index], gpu->hardware,
             KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit, NULL))
        return false;
    // PoCL puts the local arrays of a whole block on one stack, and crashes if it overflows.
    struct rlimit stack;
    if (gpu->device.most_architecture == OPENCL_POCL && version->private_bytes &&
        !getrlimit(RLIMIT_STACK, &stack)) {
        int64_t bytes = stack.rlim_cur == RLIM_INFINITY ? 2 << 20 : stack.rlim_cur;
        limit = smaller(limit, bytes / 4 * 3 / version->private_bytes);
    }
    const int64_t *block = call->frame + WORD_BLOCK;
    size_t threads = block[0] * block[1] * block[2];
    if (threads <= limit) return true;
    call->most_threads = limit;
    return note(error, PyExc_ValueError,
                "a block has %zu threads, and the limit for %s on %s is %zu", threads,
                call->export->name, gpu->device.name, limit);
}

static bool launch_kernel(Error *error, Gpu *gpu, Call *call, const Version *version,
                          const DevicePointer *pointers) {
    gk_OpenCLKernel kernel = {
        clSetKernelArg, NULL, clEnqueueNDRangeKernel, clEnqueueReadBuffer,
        (intptr_t)version->loaded[gpu->index], version->parameters, sizeof call->mailbox};
    intptr_t mailbox = version->can_fail ? (intptr_t)call->mailbox : 0;
    int status = gk_launch_opencl(&kernel, call->frame, pointers, (intptr_t)gpu->queue, mailbox, 0);
    return check(error, "launch", -abs(status)) && TRY(clFinish, gpu->queue);
}

static Driver driver = {
    .target = SPIR,
    .library = "libOpenCL.so.1",
    .finder = "intel_runtime",
    .remedy = "Install an OpenCL driver, or name the folder of its .icd file in OCL_ICD_VENDORS. "
              "Intel's runs on x86-64 CPUs: pip install intel-opencl-rt intel-cmplr-lib-rt",
    .symbols = symbols,
    .list = list,
    .start = start,
    .allocate = allocate,
    .release = release,
    .write = copy_in,
    .read = copy_out,
    .load = load,
    .admit = check_block,
    .launch = launch_kernel,
};

static Device *open_device(const Call *call, int index) { return open_gpu(&driver, call, index); }

static bool run(Call *call, const Version *version, Device *device) {
    return run_on_gpu(&driver, call, version, device);
}

const Backend spir_backend = {open_device, run};
