// An OpenCL driver with one GPU, which goes wrong in the way that the variable FAULT names.

#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_RESOURCES = -5, INVALID_VALUE = -30 };

static void *dispatch[256];
static struct { void **dispatch; } platform = {dispatch}, device = {dispatch};

static int has(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

static int give(const void *value, size_t bytes, size_t room, void *to, size_t *needed) {
    if (to) memcpy(to, value, bytes < room ? bytes : room);
    if (needed) *needed = bytes;
    return 0;
}

#define TEXT(text) give(text, sizeof text, room, to, needed)
#define NUMBERS(Type, ...) give((Type[]){__VA_ARGS__}, sizeof (Type[]){__VA_ARGS__}, room, to, needed)

int clGetPlatformInfo(void *self, unsigned name, size_t room, void *to, size_t *needed) {
    switch (name) {
    case 0x0901: return TEXT("OpenCL 1.2 broken");
    case 0x0904: return TEXT("cl_khr_icd");
    default: return TEXT("Broken");
    }
}

static int get_devices(void *self, uint64_t type, unsigned room, void **to, unsigned *count) {
    if (has("listing")) return OUT_OF_RESOURCES;
    if (has("crash-in-listing")) raise(SIGKILL);
    if (to) *to = &device;
    if (count) *count = 1;
    return 0;
}

static int describe(void *self, unsigned name, size_t room, void *to, size_t *needed) {
    switch (name) {
    case 0x1000: return NUMBERS(uint64_t, 4); // a GPU
    case 0x1001: case 0x1026: case 0x1027: case 0x1028: return NUMBERS(unsigned, 1);
    case 0x1003: return NUMBERS(unsigned, 3);
    case 0x1004: return NUMBERS(size_t, 256);
    case 0x1005: return NUMBERS(size_t, 256, 256, 256);
    case 0x100D: return NUMBERS(unsigned, 64);
    case 0x101B: return NUMBERS(uint64_t, 0xBF);
    case 0x1010: return NUMBERS(uint64_t, 1 << 30);
    case 0x1023: return has("query") ? OUT_OF_RESOURCES : NUMBERS(uint64_t, 32768);
    case 0x102B: return has("name") ? TEXT("\xFF\xFE") : TEXT("Broken GPU");
    case 0x102D: case 0x1030: return TEXT("");
    case 0x102E: return TEXT("FULL_PROFILE");
    case 0x102F: return TEXT("OpenCL 1.2 broken");
    case 0x1031: return NUMBERS(void *, &platform);
    default: return INVALID_VALUE;
    }
}

static void *create_context(void *properties, unsigned count, void *devices, void *notify,
                            void *data, int *status) {
    if (has("crash")) raise(SIGKILL);
    if (has("hang")) sleep(600);
    *status = OUT_OF_RESOURCES;
    return NULL;
}

static int count_reference(void *self) { return 0; }

int clIcdGetPlatformIDsKHR(unsigned room, void **to, unsigned *count) {
    static void *functions[256] = {
        [1] = clGetPlatformInfo, [2] = get_devices, [3] = describe, [4] = create_context,
        [95] = count_reference, [96] = count_reference,
    };
    memcpy(dispatch, functions, sizeof dispatch);
    if (to) *to = &platform;
    if (count) *count = 1;
    return 0;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clGetPlatformInfo")) return clGetPlatformInfo;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : clIcdGetPlatformIDsKHR;
}
