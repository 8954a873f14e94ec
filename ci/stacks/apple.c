// Preloaded, this makes an OpenCL device answer as one of Apple's GPUs does.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <string.h>

// Every OpenCL object begins with a pointer to its driver's functions.
#define DRIVER(object) (*(cl_icd_dispatch **)(object))
#define ANSWER(Type, value) answer(&(Type){value}, sizeof(Type), room, to, needed)
#define TEXT(text) answer(text, sizeof text, room, to, needed)

static cl_int answer(const void *value, size_t bytes, size_t room, void *to, size_t *needed) {
    if (to && room < bytes) return CL_INVALID_VALUE;
    if (to) memcpy(to, value, bytes);
    if (needed) *needed = bytes;
    return CL_SUCCESS;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t room, void *to,
                       size_t *needed) {
    switch (name) {
    case CL_DEVICE_TYPE: return ANSWER(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_VERSION: return TEXT("OpenCL 1.2 ");
    case CL_DEVICE_LOCAL_MEM_SIZE: return ANSWER(cl_ulong, 32768);
    case CL_DEVICE_DOUBLE_FP_CONFIG: return ANSWER(cl_device_fp_config, 0);
    case CL_DEVICE_SINGLE_FP_CONFIG:
        return ANSWER(cl_device_fp_config, CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST | CL_FP_FMA |
                                               CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT);
    case CL_DEVICE_EXTENSIONS:
        return TEXT("cl_khr_byte_addressable_store "
                    "cl_khr_global_int32_base_atomics cl_khr_global_int32_extended_atomics "
                    "cl_khr_local_int32_base_atomics cl_khr_local_int32_extended_atomics");
    }
    if (name > CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT) return CL_INVALID_VALUE; // after 1.2
    return DRIVER(device)->clGetDeviceInfo(device, name, room, to, needed);
}

// What the device lacks must not compile.
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts,
                                     const size_t *lengths, cl_int *status) {
    const char *all[count + 1];
    size_t sizes[count + 1];
    all[0] = "#pragma GCC poison double atom_add atom_min atom_max atom_and atom_or atom_xor "
             "atom_xchg atom_cmpxchg\n";
    sizes[0] = strlen(all[0]);
    for (cl_uint at = 0; at < count; at++) {
        all[at + 1] = texts[at];
        sizes[at + 1] = lengths && lengths[at] ? lengths[at] : strlen(texts[at]);
    }
    return DRIVER(context)->clCreateProgramWithSource(context, count + 1, all, sizes, status);
}
