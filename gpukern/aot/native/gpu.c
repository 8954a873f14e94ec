// A launch through any driver: find the device, copy host arrays in, run, and copy outputs back.

#include "gpu.h"

#include <dlfcn.h>
#include <stdarg.h>

// A copy keeps the low bits of its address, so that it is as aligned as its original.
enum { ALIGNMENT = 64 };

bool note(Error *error, PyObject *exception, const char *format, ...) {
    if (error->exception) return false;
    error->exception = exception;
    va_list rest;
    va_start(rest, format);
    vsnprintf(error->text, sizeof error->text, format, rest);
    va_end(rest);
    return false;
}

static bool raise_error(const Error *error) {
    if (error->exception) PyErr_Format(error->exception, "%s", error->text);
    return !error->exception;
}

/// Devices

static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static Driver *listed[TARGETS];

// A driver's threads do not survive a fork, so any call in the child could wait for ever.
static void forget_drivers(void) {
    listing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (int target = 0; target < TARGETS; target++)
        if (listed[target]) listed[target]->is_forked = true;
}

static int list_devices(Driver *driver, const char *path) {
    const char *target = target_names[driver->target];
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return note(&driver->absence, PyExc_RuntimeError, "there is no driver for %s: %s. %s",
                    target, dlerror(), driver->remedy);
    listed[driver->target] = driver;
    pthread_atfork(NULL, NULL, forget_drivers);
    for (const Symbol *symbol = driver->symbols; symbol->name; symbol++)
        if (!(*(void **)symbol->address = dlsym(library, symbol->name)))
            return note(&driver->absence, PyExc_RuntimeError, "%s is too old: it has no %s",
                        path, symbol->name);
    int count = driver->list(&driver->absence, driver->gpus);
    for (int index = 0; index < count; index++) {
        driver->gpus[index].index = index;
        pthread_mutex_init(&driver->gpus[index].lock, NULL);
    }
    if (!count)
        note(&driver->absence, PyExc_RuntimeError, "there is no device for %s. %s", target,
             driver->remedy);
    return count;
}

static Gpu *find_device(Error *error, Driver *driver, const char *spare, const Call *call,
                        int index) {
    const char *target = target_names[driver->target];
    if (driver->is_forked) {
        note(error, PyExc_RuntimeError, "%s was started before this process was forked, and does "
             "not work in the child; use multiprocessing's 'spawn' start method", target);
        return NULL;
    }
    if (!driver->has_listed) driver->count = list_devices(driver, driver->library);
    if (!driver->has_listed && !driver->count && *spare) {
        driver->absence.exception = NULL;
        driver->count = list_devices(driver, spare);
    }
    driver->has_listed = true;
    if (!driver->count) {
        *error = driver->absence;
        return NULL;
    }
    for (const Array *array = call->arrays; array < call->arrays + call->array_count; array++) {
        if (!array->is_on_device || array->low == array->high) continue;
        int home = driver->locate(array->words[0]);
        if (home < 0 || (index >= 0 && home != index)) {
            note(error, PyExc_ValueError, "argument '%s' of %s is not on %s:%d",
                 array->argument->name, call->export->name, target, index < 0 ? 0 : index);
            return NULL;
        }
        index = home;
    }
    if (index >= driver->count) {
        note(error, PyExc_RuntimeError, "there is no %s:%d; the last device is %s:%d", target,
             index, target, driver->count - 1);
        return NULL;
    }
    Gpu *gpu = &driver->gpus[index < 0 ? 0 : index];
    gpu->has_started = gpu->has_started || driver->start(error, gpu);
    return gpu->has_started ? gpu : NULL;
}

Device *open_gpu(Driver *driver, const Call *call, int index) {
    Error error;
    error.exception = NULL;
    PyObject *path = NULL;
    if (driver->finder && !driver->has_listed && !(path = call_embedded(driver->finder, "()")))
        return NULL;
    const char *spare = path ? PyBytes_AsString(path) : "";
    Gpu *gpu;
    Py_BEGIN_ALLOW_THREADS
    pthread_mutex_lock(&listing);
    gpu = find_device(&error, driver, spare, call, index);
    pthread_mutex_unlock(&listing);
    Py_END_ALLOW_THREADS
    Py_XDECREF(path);
    if (!raise_error(&error)) return NULL;
    if (gpu->caveat &&
        PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s %s", gpu->device.name, gpu->caveat) < 0)
        return NULL;
    gpu->caveat = NULL;
    return &gpu->device;
}

/// Copies

typedef struct {
    Driver *driver;
    Gpu *gpu;
    Call *call;
    Error error;
    DevicePointer pointers[MOST_WORDS];
    int buffer_count;
    uint64_t buffers[MOST_ARRAYS + 1];  // those that last as long as the launch
} Stage;

static DevicePointer *pointer_of(Stage *stage, const Array *array) {
    return &stage->pointers[array->words - stage->call->frame];
}

static bool upload(Stage *stage, const void *source, size_t bytes, DevicePointer *pointer) {
    pointer->offset = (uintptr_t)source % ALIGNMENT;
    // An atomic on a 16-bit float works on the whole word that holds it.
    size_t room = (pointer->offset + bytes + 3) / 4 * 4;
    if (!stage->driver->allocate(&stage->error, stage->gpu, room, &pointer->buffer)) return false;
    stage->buffers[stage->buffer_count++] = pointer->buffer;
    return stage->driver->write(&stage->error, stage->gpu, *pointer, source, bytes);
}

static int by_address(const void *left, const void *right) {
    int64_t a = (*(Array *const *)left)->low, b = (*(Array *const *)right)->low;
    return (a > b) - (a < b);
}

// Host arrays that overlap share a buffer, so that they still alias.
static bool bring_arrays(Stage *stage) {
    Call *call = stage->call;
    Array *absent[MOST_ARRAYS];
    int count = 0;
    for (Array *array = call->arrays; array < call->arrays + call->array_count; array++) {
        if (array->low == array->high) continue;  // Its pointer stays null.
        if (array->is_on_device) pointer_of(stage, array)->buffer = array->words[0];
        else absent[count++] = array;
    }
    qsort(absent, count, sizeof *absent, by_address);
    for (int first = 0, end = 0; first < count;) {
        int64_t low = absent[first]->low, high = absent[first]->high;
        while (end < count && absent[end]->low < high) high = larger(high, absent[end++]->high);
        DevicePointer start;
        if (!upload(stage, (void *)low, high - low, &start)) return false;
        for (; first < end; first++)
            *pointer_of(stage, absent[first]) =
                (DevicePointer){start.buffer, start.offset + absent[first]->words[0] - low};
    }
    return true;
}

// Whether each byte of the span belongs to exactly one element.
static bool is_dense(const Array *array) {
    int ndim = array->argument->ndim;
    const int64_t *shape = array->words + 1, *strides = shape + ndim;
    for (int64_t covered = array->argument->itemsize; covered < array->high - array->low;) {
        int axis = 0;
        while (axis < ndim && (shape[axis] < 2 || llabs(strides[axis]) * array->unit != covered))
            axis++;
        if (axis == ndim) return false;
        covered *= shape[axis];
    }
    return true;
}

static void copy_elements(const Array *array, int axis, char *destination, const char *source) {
    int ndim = array->argument->ndim;
    if (axis == ndim) {
        memcpy(destination, source, array->argument->itemsize);
        return;
    }
    int64_t stride = array->words[1 + ndim + axis] * array->unit;
    for (int64_t index = 0; index < array->words[1 + axis]; index++)
        copy_elements(array, axis + 1, destination + index * stride, source + index * stride);
}

// Only the array's own elements are written: another thread may be using the gaps between them.
static bool copy_back(Stage *stage, const Array *array) {
    int64_t bytes = array->high - array->low, lead = array->words[0] - array->low;
    DevicePointer start = *pointer_of(stage, array);
    start.offset -= lead;
    if (is_dense(array))
        return stage->driver->read(&stage->error, stage->gpu, start, (void *)array->low, bytes);
    char *span = malloc(bytes);
    if (!span) return note(&stage->error, PyExc_MemoryError, "no memory to copy an array back");
    bool has_read = stage->driver->read(&stage->error, stage->gpu, start, span, bytes);
    if (has_read) copy_elements(array, 0, (char *)array->words[0], span + lead);
    free(span);
    return has_read;
}

/// Launching

static bool empty_mailbox(Stage *stage) {
    Driver *driver = stage->driver;
    Gpu *gpu = stage->gpu;
    uint64_t words[MAILBOX_WORDS + 1] = {0};
    if (!gpu->mailbox && !driver->allocate(&stage->error, gpu, sizeof words, &gpu->mailbox))
        return false;
    DevicePointer pointer = stage->pointers[WORD_MAILBOX] = (DevicePointer){gpu->mailbox, 0};
    // The mailbox is read after every launch, so its flag can be a spare word that nobody watches.
    if (driver->has_addresses) words[MAILBOX_FLAG] = gpu->mailbox + 8 * MAILBOX_WORDS;
    return gpu->is_mailbox_empty || driver->write(&stage->error, gpu, pointer, words, sizeof words);
}

static bool collect(Stage *stage) {
    Driver *driver = stage->driver;
    Gpu *gpu = stage->gpu;
    Call *call = stage->call;
    Error *error = &stage->error;
    DevicePointer log = stage->pointers[WORD_PRINT_LOG];
    if (call->log && !(driver->read(error, gpu, log, call->log, 8) &&
                       driver->read(error, gpu, log, call->log,
                                    8 * smaller(1 + call->log[0], PRINT_LOG_WORDS))))
        return false;
    gpu->is_mailbox_empty = !(uint32_t)call->mailbox[MAILBOX_SITE];
    if (!gpu->is_mailbox_empty) return true;
    for (const Array *array = call->arrays; array < call->arrays + call->array_count; array++)
        if (array->argument->is_written && !array->is_on_device && array->low != array->high &&
            !copy_back(stage, array))
            return false;
    return true;
}

static bool run_staged(Stage *stage, const Version *version) {
    Driver *driver = stage->driver;
    Gpu *gpu = stage->gpu;
    Call *call = stage->call;
    void **loaded = &version->loaded[gpu->index];
    if (!*loaded && !(*loaded = driver->load(&stage->error, gpu, version))) return false;
    if (driver->admit && !driver->admit(&stage->error, gpu, call, version)) return false;
    if (!empty_mailbox(stage) || !bring_arrays(stage)) return false;
    DevicePointer *log = &stage->pointers[WORD_PRINT_LOG];
    if (call->log && !upload(stage, call->log, 8 * PRINT_LOG_WORDS, log)) return false;
    gpu->is_mailbox_empty = false;
    return driver->launch(&stage->error, gpu, call, version, stage->pointers) && collect(stage);
}

bool run_on_gpu(Driver *driver, Call *call, const Version *version, Device *device) {
    Stage stage = {.driver = driver, .gpu = (Gpu *)device, .call = call};
    Py_BEGIN_ALLOW_THREADS
    pthread_mutex_lock(&stage.gpu->lock);
    void *previous = NULL;
    if (!driver->enter || driver->enter(&stage.error, stage.gpu, &previous)) {
        run_staged(&stage, version);
        while (stage.buffer_count) driver->release(stage.buffers[--stage.buffer_count]);
        if (driver->leave) driver->leave(previous);
    }
    pthread_mutex_unlock(&stage.gpu->lock);
    Py_END_ALLOW_THREADS
    return raise_error(&stage.error);
}
