/* Calls a handler as XLA does on a GPU, with the structures of jaxlib's own header. */

#include <stdlib.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

static void *stream;
static void *(*allocate)(size_t);
int lent; /* the allocations that have not been given back */

static XLA_FFI_Error *create_error(XLA_FFI_Error_Create_Args *args) {
    if (args->struct_size < XLA_FFI_Error_Create_Args_STRUCT_SIZE) abort();
    return (XLA_FFI_Error *)strdup(args->message);
}

static void destroy_error(XLA_FFI_Error_Destroy_Args *args) { free(args->error); }

static XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *args) {
    if (args->struct_size < XLA_FFI_Stream_Get_Args_STRUCT_SIZE) abort();
    args->stream = stream;
    return NULL;
}

static XLA_FFI_Error *lend(XLA_FFI_DeviceMemory_Allocate_Args *args) {
    if (args->struct_size < XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE) abort();
    if (!(args->data = allocate(args->size))) return (XLA_FFI_Error *)strdup("out of memory");
    lent++;
    return NULL;
}

static XLA_FFI_Error *take_back(XLA_FFI_DeviceMemory_Free_Args *args) {
    if (args->struct_size < XLA_FFI_DeviceMemory_Free_Args_STRUCT_SIZE || !args->data) abort();
    lent--;
    return NULL;
}

/* `addresses` has those of the arguments, and then those of the results. Gives a message or null. */
char *call(XLA_FFI_Handler *handler, int major, int64_t key, int arguments, int results,
           void **addresses, void *own_stream, void *(*allocator)(size_t)) {
    XLA_FFI_Buffer buffers[arguments + results];
    void *pointers[arguments + results];
    for (int at = 0; at < arguments + results; at++) {
        buffers[at] = (XLA_FFI_Buffer){.data = addresses[at]};
        pointers[at] = &buffers[at];
    }
    XLA_FFI_Scalar scalar = {XLA_FFI_DataType_S64, &key};
    void *attribute = &scalar;
    XLA_FFI_Api api = {
        .api_version = {.major_version = major, .minor_version = XLA_FFI_API_MINOR},
        .XLA_FFI_Error_Create = create_error,
        .XLA_FFI_Error_Destroy = destroy_error,
        .XLA_FFI_Stream_Get = get_stream,
        .XLA_FFI_DeviceMemory_Allocate = lend,
        .XLA_FFI_DeviceMemory_Free = take_back,
    };
    XLA_FFI_CallFrame frame = {
        .api = &api,
        .stage = XLA_FFI_ExecutionStage_EXECUTE,
        .args = {.size = arguments, .args = pointers},
        .rets = {.size = results, .rets = pointers + arguments},
        .attrs = {.size = 1, .attrs = &attribute},
    };
    stream = own_stream;
    allocate = allocator;
    return (char *)handler(&frame);
}
