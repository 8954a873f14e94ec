// One call of an export: read its geometry, choose a device and a version, run it, and report.

#include "module.h"

#include <stdarg.h>

static bool fail(PyObject *exception, const char *format, ...) {
    va_list rest;
    va_start(rest, format);
    PyErr_FormatV(exception, format, rest);
    va_end(rest);
    return false;
}

/// Geometry

static void find_options(Given *given, PyObject **options) {
    for (Py_ssize_t keyword = 0; keyword < given->keywords; keyword++) {
        int option = option_named(PyTuple_GetItem(given->names, keyword));
        if (option < 0) continue;
        PyObject *value = given->values[given->positional + keyword];
        options[option] = value == Py_None ? NULL : value;
        given->options++;
    }
}

static bool read_count(const char *name, PyObject *value, int64_t *count) {
    if (!PyIndex_Check(value))
        return fail(PyExc_TypeError, "%s must be made of integers, not %R", name, value);
    int overflow;
    *count = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (*count >= 0) return true;
    if (PyErr_Occurred()) return false;
    if (overflow > 0)
        return fail(PyExc_ValueError, "%s is %S, beyond the limit of 2**63", name, value);
    return fail(PyExc_ValueError, "%s must not be negative, and is %S", name, value);
}

// Gives the number of sizes, or zero after an error.
static int read_shape(const char *name, PyObject *value, int64_t *sizes, int most) {
    if (!PyTuple_Check(value) && !PyList_Check(value)) return read_count(name, value, sizes);
    PyObject *items = PySequence_Tuple(value);
    if (!items) return 0;
    Py_ssize_t count = PyTuple_Size(items);
    bool is_valid = (count >= 1 && count <= most) ||
                    fail(PyExc_ValueError, "%s must have 1 to %d dimensions, not %zd: %R", name,
                         most, count, value);
    for (int axis = 0; is_valid && axis < count; axis++)
        is_valid = read_count(name, PyTuple_GetItem(items, axis), sizes + axis);
    Py_DECREF(items);
    return is_valid ? (int)count : 0;
}

static bool read_geometry(Call *call, PyObject *const *options) {
    int64_t *frame = call->frame, *block = frame + WORD_BLOCK;
    for (int word = 0; word < HEADER_WORDS; word++) frame[word] = word < WORD_SHARED_BYTES;
    call->rank = 0;
    call->has_block = options[BLOCK_KEYWORD];
    if (options[FORALL_KEYWORD]) {
        if (options[GRID_KEYWORD] || options[BLOCK_KEYWORD] || options[SHARED_KEYWORD])
            return fail(PyExc_TypeError, "give %s() either forall, or grid and block",
                        call->export->name);
        call->rank = read_shape("forall", options[FORALL_KEYWORD], frame + HEADER_WORDS, MOST_RANK);
        return call->rank;
    }
    if (!options[GRID_KEYWORD])
        return fail(PyExc_TypeError, "%s() needs grid= and block=, or forall=", call->export->name);
    if (!read_shape("grid", options[GRID_KEYWORD], frame + WORD_GRID, 3)) return false;
    if (options[BLOCK_KEYWORD] && !read_shape("block", options[BLOCK_KEYWORD], block, 3))
        return false;
    if (!block[0] || !block[1] || !block[2])
        return fail(PyExc_ValueError, "block must have at least one thread along each axis, not %R",
                    options[BLOCK_KEYWORD]);
    return !options[SHARED_KEYWORD] ||
           read_count("shared_bytes", options[SHARED_KEYWORD], frame + WORD_SHARED_BYTES);
}

// The part of the geometry that depends on the overload.
static bool complete_geometry(Call *call) {
    const Overload *overload = call->overload;
    const char *name = call->export->name;
    if (call->rank && !overload->forall)
        return fail(PyExc_TypeError, "%s() needs grid= and block=, since %s", name,
                    overload->forall_refusal);
    if (call->rank ? call->rank != overload->forall : overload->forall > 3)
        return fail(PyExc_ValueError, "%s() needs a forall of %d dimension%s", name,
                    overload->forall, overload->forall == 1 ? "" : "s");
    if (call->rank || call->has_block) return true;
    memcpy(call->frame + WORD_BLOCK, overload->block, sizeof overload->block);
    return overload->block[0] || fail(PyExc_TypeError, "%s() needs block= with grid=", name);
}

static int64_t saturated_product(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static bool check_limits(const Call *call, const Version *version, const Device *device) {
    const int64_t *grid = call->frame + WORD_GRID, *block = call->frame + WORD_BLOCK;
    int64_t threads = saturated_product(saturated_product(block[0], block[1]), block[2]);
    if (threads > device->max_threads)
        return fail(PyExc_ValueError, "a block has %lld threads, and the limit on %s is %lld",
                    threads, device->name, device->max_threads);
    for (int axis = 0; axis < 6; axis++) {
        int64_t limit = axis < 3 ? device->max_grid[axis] : device->max_block[axis - 3];
        int64_t size = axis < 3 ? grid[axis] : block[axis - 3];
        if (size > limit)
            return fail(PyExc_ValueError, "the %s is %lld along %c, and the limit on %s is %lld",
                        axis < 3 ? "grid" : "block", size, "xyz"[axis % 3], device->name, limit);
        if (axis < 3) threads = saturated_product(threads, size);
    }
    if (threads == INT64_MAX)
        return fail(PyExc_ValueError, "the launch has more threads than the limit of 2**63");
    int64_t dynamic = call->frame[WORD_SHARED_BYTES];
    if (dynamic > device->max_shared_bytes - version->shared_bytes)
        return fail(PyExc_ValueError,
                    "%s needs %lld bytes of static shared memory and shared_bytes=%lld, and the "
                    "limit on %s is %lld", call->export->name, version->shared_bytes, dynamic,
                    device->name, device->max_shared_bytes);
    return true;
}

/// Devices

static bool parse_target(PyObject *value, Target *target, int *index) {
    if (!PyUnicode_Check(value))
        return fail(PyExc_TypeError, "target must be a name such as 'cpu', not %R", value);
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);
    if (!text) return false;
    for EACH(each, contents.preference) {
        Py_ssize_t length = strlen(target_names[*each]);
        if (strncmp(text, target_names[*each], length)) continue;
        Py_ssize_t digits = text[length] == ':' ? strspn(text + length + 1, "0123456789") : 0;
        if (digits > 4 || size != length + (digits ? 1 + digits : 0)) break;
        *target = *each;
        *index = digits ? atoi(text + length + 1) : -1;
        return true;
    }
    return fail(PyExc_ValueError, "target is %R, and this module was built for %R", value,
                objects[OPTIONS]);
}

static Device *open_target(Call *call, Target target, int index) {
    for (int at = 0; target != CPU && at < call->array_count; at++) {
        Array *array = &call->arrays[at];
        const Argument *argument = array->argument;
        gk_ArrayLayout layout = {0, argument->ndim, argument->itemsize, array->unit, false};
        int64_t span[2];
        gk_measure(&layout, array->words, span, 0);
        array->low = span[0];
        array->high = span[1];
    }
    return contents.backends[target]->open(call, index);
}

static Device *choose_device(Call *call, PyObject *wish, Target *target) {
    int index = -1;
    if (wish && !parse_target(wish, target, &index)) return NULL;
    for (const Array *array = call->arrays; array < call->arrays + call->array_count; array++) {
        if (!array->is_on_device) continue;
        if (!contents.backends[PTX] || (wish && *target != PTX)) {
            const char *obstacle =
                contents.backends[PTX] ? "target is not 'ptx'" : "this module has no code for ptx";
            fail(PyExc_ValueError, "argument '%s' of %s is on a CUDA device, and %s",
                 array->argument->name, call->export->name, obstacle);
            return NULL;
        }
        return open_target(call, *target = PTX, index);
    }
    if (wish) return open_target(call, *target, index);
    Device *device = NULL;
    for EACH(each, contents.preference) {
        PyErr_Clear();
        if ((device = open_target(call, *target = *each, -1))) break;
    }
    return device;
}

/// Versions

static const Version *choose_version(Call *call, Target target, const Device *device) {
    const Overload *overload = call->overload;
    const Versions *by_alignment = overload->versions[target][call->rank > 0];
    const Versions *versions = &by_alignment[call->is_aligned];
    gk_Limits limits = {device->least_architecture, device->most_architecture, call->most_threads,
                        device->max_grid[0]};
    int64_t index = gk_choose(versions->requirements, call->frame, &limits);
    if (index >= 0) return &versions->code.items[index];

    bool has_code = false;
    for EACH(version, by_alignment[true].code)
        has_code |= version->architecture >= device->least_architecture &&
                    version->architecture <= device->most_architecture;
    // A forall is left with the block of the last version that was tried.
    int64_t threads = call->frame[WORD_BLOCK] * call->frame[WORD_BLOCK + 1];
    const char *name = call->export->name;
    if (!has_code)
        fail(PyExc_RuntimeError, "%s has no code that %s can run", name, device->name);
    else if (call->rank && threads > call->most_threads)
        fail(PyExc_ValueError, "a forall has blocks of %lld threads, and the limit for %s on %s is "
             "%lld; give grid= and block=", threads, name, device->name, call->most_threads);
    else if (!call->is_aligned)
        fail(PyExc_ValueError, "%s needs arrays that are aligned to their element type", name);
    else
        fail(PyExc_ValueError, "%s works only with the block (%lld, %lld, %lld)", name,
             overload->block[0], overload->block[1], overload->block[2]);
    return NULL;
}

/// Running

static bool report(const char *function, const Version *version, const uint64_t *words,
                   Py_ssize_t count) {
    PyObject *result = call_embedded(function, "(sy#)", version->messages, words, 8 * count);
    Py_XDECREF(result);
    return result;
}

static bool run(Call *call, const Version *version, const Backend *backend, Device *device) {
    const int64_t *grid = call->frame + WORD_GRID;
    if (!grid[0] || !grid[1] || !grid[2]) return true;
    memset(call->mailbox, 0, sizeof call->mailbox);
    if (version->prints && !call->log && !(call->log = calloc(PRINT_LOG_WORDS, 8)))
        return PyErr_NoMemory();
    if (!backend->run(call, version, device)) return false;
    if (call->log &&
        !report("write_log", version, call->log, smaller(1 + call->log[0], PRINT_LOG_WORDS)))
        return false;
    return !(uint32_t)call->mailbox[MAILBOX_SITE] ||
           report("raise_failure", version, call->mailbox, MAILBOX_WORDS);
}

// A driver tells a kernel's own limit only once it has the code. A forall then chooses again.
static bool choose_and_run(Call *call, Target target, Device *device) {
    call->most_threads = device->max_threads;
    for (;;) {
        int64_t limit = call->most_threads;
        const Version *version = choose_version(call, target, device);
        if (!version || !check_limits(call, version, device) || !announce_writes(call))
            return false;
        if (run(call, version, contents.backends[target], device)) return true;
        if (!call->rank || call->most_threads == limit) return false;
        PyErr_Clear();
    }
}

PyObject *launch(const Export *export, PyObject *const *values, Py_ssize_t count, PyObject *names) {
    Given given = {values, count, names ? PyTuple_Size(names) : 0, names, 0};
    PyObject *options[OPTIONS] = {0};
    find_options(&given, options);

    Call call;
    call.export = export;
    call.array_count = 0;
    call.log = NULL;
    Target target = CPU;
    Device *device;
    bool has_run = read_geometry(&call, options) && bind_arguments(&call, &given) &&
                   complete_geometry(&call) &&
                   (device = choose_device(&call, options[TARGET_KEYWORD], &target)) &&
                   choose_and_run(&call, target, device);
    release_arrays(&call);
    free(call.log);
    return has_run ? Py_NewRef(Py_None) : NULL;
}
