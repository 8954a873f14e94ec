// What gpu.c needs of a driver. Nothing here holds the GIL, so a failure is kept in an `Error`.

#pragma once

#include "module.h"

#include <pthread.h>

#pragma GCC visibility push(hidden)

typedef struct {
    PyObject *exception;
    char text[2048];
} Error;

// Gives false. The first error is kept, since later ones follow from it.
__attribute__((format(printf, 3, 4)))
bool note(Error *, PyObject *exception, const char *format, ...);

// A buffer of the driver's, and a number of bytes into it. For CUDA their sum is an address.
// It is the record of that name in core/opencl.py.
typedef struct {
    uint64_t buffer;
    int64_t offset;
} DevicePointer;

typedef struct {
    Device device;
    int index;
    bool has_started;
    const char *caveat;  // a fault of the driver's, until the user has been told of it
    pthread_mutex_t lock;  // held for the whole of a launch
    uint64_t mailbox;
    bool is_mailbox_empty;
    void *hardware, *context, *queue;  // the driver's
} Gpu;

typedef struct {
    const char *name;
    void *address;
} Symbol;

typedef struct {
    Target target;
    const char *library;
    const char *finder;  // a function of embedded.py: the path of a library to try next, or ""
    const char *remedy;  // for having no device
    const Symbol *symbols;
    bool has_addresses;

    // Fills in the `device` and `hardware` of each, and gives their number.
    int (*list)(Error *, Gpu *gpus);
    // The index of the device that holds an address, or -1.
    int (*locate)(uint64_t address);
    bool (*start)(Error *, Gpu *);
    // `enter` makes the device current in this thread, and gives `leave` what was current before.
    bool (*enter)(Error *, Gpu *, void **previous);
    void (*leave)(void *previous);
    bool (*allocate)(Error *, Gpu *, size_t bytes, uint64_t *buffer);
    void (*release)(uint64_t buffer);
    bool (*write)(Error *, Gpu *, DevicePointer, const void *source, size_t bytes);
    bool (*read)(Error *, Gpu *, DevicePointer, void *destination, size_t bytes);
    void *(*load)(Error *, Gpu *, const Version *);
    // Whether a loaded kernel takes the call's block. If not, it lowers `most_threads`.
    bool (*admit)(Error *, Gpu *, Call *, const Version *);
    // `pointers` has one for each word of the frame that is a pointer. It waits for the kernel,
    // and fills the call's mailbox.
    bool (*launch)(Error *, Gpu *, Call *, const Version *, const DevicePointer *pointers);

    // Guarded by a lock in gpu.c.
    _Atomic bool has_listed;
    bool is_forked;
    int count;
    Error absence;
    Gpu gpus[MOST_DEVICES];
} Driver;

Device *open_gpu(Driver *, const Call *, int index);
bool run_on_gpu(Driver *, Call *, const Version *, Device *);

#pragma GCC visibility pop
