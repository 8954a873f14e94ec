// Matches what a call was given to one of an export's overloads, and writes it into the frame.

#include "module.h"

#include <stdarg.h>

// Gives false. Overloads are tried in silence first, since making a message costs a microsecond.
bool reject(const Call *call, const Argument *argument, PyObject *exception, const char *format,
            ...) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    if (!call->explains) return false;
    va_list rest;
    va_start(rest, format);
    PyObject *text = PyUnicode_FromFormatV(format, rest);
    va_end(rest);
    if (!text && PyErr_ExceptionMatches(PyExc_ValueError)) {  // an int with too many digits
        PyErr_Clear();
        text = PyUnicode_FromString("is out of range");
    }
    if (!text) return false;
    const char *function = call->export->name;
    if (argument)
        PyErr_Format(exception, "argument '%s' of %s %U", argument->name, function, text);
    else
        PyErr_Format(exception, "%s() %U", function, text);
    Py_DECREF(text);
    return false;
}

bool reject_type(const Call *call, const Argument *argument, const char *wanted, PyObject *value) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    PyObject *name = call->explains ? PyType_GetName(Py_TYPE(value)) : NULL;
    if (name) reject(call, argument, PyExc_TypeError, "must be %s, not %U", wanted, name);
    Py_XDECREF(name);
    return false;
}

/// Arrays

Kind kind_of_buffer(const Py_buffer *view) {
    const char *format = view->format ? view->format : "B";
    bool is_foreign = *format == '>' || *format == '!';
    if (is_foreign && view->itemsize > 1) return OTHER;
    format += is_foreign || *format == '@' || *format == '=' || *format == '<';
    if (*format == 'Z') return format[1] && !format[2] ? COMPLEX : OTHER;
    if (!*format || format[1]) return OTHER;
    switch (*format) {
    case '?': return BOOL;
    case 'b': case 'h': case 'i': case 'l': case 'q': case 'n': return SIGNED;
    case 'B': case 'H': case 'I': case 'L': case 'Q': case 'N': return UNSIGNED;
    case 'e': case 'f': case 'd': case 'g': return FLOAT;
    default: return OTHER;
    }
}

static bool check_type(const Call *call, const Argument *argument, PyObject *value, Kind kind,
                       Py_ssize_t itemsize, Py_ssize_t ndim) {
    bool fits = kind == argument->kind && itemsize == argument->itemsize;
    if (argument->kind == NAMED || (!fits && call->explains)) {
        PyObject *name = call_embedded("element_name", "(O)", value);
        if (!name) return false;
        const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
        fits = argument->kind == NAMED && itemsize == argument->itemsize && text &&
               !strcmp(text, argument->type);
        if (!fits)
            reject(call, argument, PyExc_TypeError, "must have elements of type %s, not %U",
                   argument->type, name);
        Py_DECREF(name);
    }
    if (!fits || ndim == argument->ndim) return fits;
    return reject(call, argument, PyExc_TypeError, "must have %d dimension%s, not %zd",
                  argument->ndim, argument->ndim == 1 ? "" : "s", ndim);
}

// Strides stay in bytes until all arrays are known. With none, the array is in C order.
static void write_layout(Array *array, int64_t address, const Py_ssize_t *shape,
                         const Py_ssize_t *strides) {
    int ndim = array->argument->ndim;
    int64_t itemsize = array->argument->itemsize, dense = itemsize;
    array->words[0] = address;
    for (int axis = ndim - 1; axis >= 0; dense *= shape[axis--]) {
        array->words[1 + axis] = shape[axis];
        int64_t stride = strides ? strides[axis] : dense;
        array->words[1 + ndim + axis] = shape[axis] < 2 ? itemsize : stride;
    }
}

static bool read_described_array(Call *call, Array *array, PyObject *value, PyObject *description) {
    unsigned long long address;
    int kind, is_read_only, is_on_device, is_tensor;
    Py_ssize_t itemsize, ndim, bytes;
    const char *packed;
    if (!PyArg_ParseTuple(description, "KpppCnny#", &address, &is_read_only, &is_on_device,
                          &is_tensor, &kind, &itemsize, &ndim, &packed, &bytes) ||
        !check_type(call, array->argument, value, kind, itemsize, ndim))
        return false;
    Py_ssize_t layout[2 * ndim + 1];
    memcpy(layout, packed, bytes);
    write_layout(array, address, layout, bytes > ndim * (int)sizeof *layout ? layout + ndim : NULL);
    array->owner = Py_NewRef(value);
    array->tensor = is_tensor ? value : NULL;
    array->is_on_device = is_on_device;
    array->is_read_only = is_read_only;
    return true;
}

static bool read_array(Call *call, const Argument *argument, PyObject *value, int64_t *words) {
    Array *array = &call->arrays[call->array_count++];
    Py_buffer *view = &array->view;
    array->argument = argument;
    array->words = words;
    array->owner = array->tensor = NULL;

    // NumPy exports bfloat16, dates and the like only if it is not asked for their format.
    bool has_buffer = PyObject_CheckBuffer(value), has_format = argument->kind != NAMED;
    if (has_buffer && (!has_format || PyObject_GetBuffer(value, view, PyBUF_RECORDS_RO) < 0)) {
        PyErr_Clear();
        has_format = false;
        has_buffer = PyObject_GetBuffer(value, view, PyBUF_STRIDES) == 0;
    }
    if (has_buffer) {
        Kind kind = has_format ? kind_of_buffer(view) : OTHER;
        if (!check_type(call, argument, value, kind, view->itemsize, view->ndim)) return false;
        write_layout(array, (intptr_t)view->buf, view->shape, view->strides);
        array->is_on_device = false;
        array->is_read_only = view->readonly;
        return true;
    }

    view->obj = NULL;
    PyErr_Clear();
    PyObject *description = call_embedded("describe_array", "(O)", value);
    if (!description) return false;
    bool fits = description == Py_None
                    ? reject_type(call, argument, "an array with the buffer protocol", value)
                    : read_described_array(call, array, value, description);
    Py_DECREF(description);
    return fits;
}

void release_arrays(Call *call) {
    while (call->array_count) {
        Array *array = &call->arrays[--call->array_count];
        PyBuffer_Release(&array->view);
        Py_XDECREF(array->owner);
    }
}

// Autograd must hear of each tensor that is about to be written.
bool announce_writes(const Call *call) {
    for (const Array *array = call->arrays; array < call->arrays + call->array_count; array++) {
        if (!array->tensor || !array->argument->is_written) continue;
        PyObject *result = call_embedded("announce_write", "(Oss)", array->tensor,
                                         array->argument->name, call->export->name);
        if (!result) return false;
        Py_DECREF(result);
    }
    return true;
}

static bool check_extents(const Call *call, const Array *array) {
    for EACH(extent, array->argument->extents) {
        long long length = array->words[1 + extent->axis], least = extent->least;
        if (length < least || length > extent->most)
            return reject(call, array->argument, PyExc_ValueError,
                          "must have a length of %s%lld along axis %d, not %lld, since the kernel "
                          "was built for that; export it again with an example of this shape",
                          least < extent->most ? "at least " : "", least, extent->axis, length);
    }
    return true;
}

static bool check_block(const Call *call) {
    const int64_t *own = call->overload->block, *given = call->frame + WORD_BLOCK;
    if (!call->overload->needs_block || !call->has_block || !memcmp(own, given, 3 * sizeof *own))
        return true;
    return reject(call, NULL, PyExc_ValueError,
                  "works only with the block (%lld, %lld, %lld), since the kernel takes gk.blockDim "
                  "as a constant; export it again with this block", own[0], own[1], own[2]);
}

// Refuses to write to a read-only array, and counts strides in the unit that alignment allows.
static bool finish_arrays(Call *call) {
    Array *first = call->arrays, *end = first + call->array_count;
    call->is_aligned = true;
    for (Array *array = first; array < end; array++) {
        const Argument *argument = array->argument;
        if (array->is_read_only && argument->is_written)
            return reject(call, argument, PyExc_ValueError,
                          "is read-only, and the kernel writes to it; pass a copy");
        if (!check_extents(call, array)) return false;
        int64_t bits = array->words[0];
        for (int axis = 0; axis < argument->ndim; axis++)
            bits |= array->words[1 + argument->ndim + axis];
        call->is_aligned &= !(bits & (argument->alignment - 1));
    }
    for (Array *array = first; array < end; array++) {
        int ndim = array->argument->ndim;
        int shift = call->is_aligned ? __builtin_ctz(array->argument->alignment) : 0;
        array->unit = 1 << shift;
        for (int axis = 0; axis < ndim; axis++) array->words[1 + ndim + axis] >>= shift;
    }
    return true;
}

/// Parameters

// Equality would join 1, 1.0 and True, for which the code differs.
static bool is_same_constant(PyObject *value, PyObject *constant) {
    if (value == constant) return true;
    if (Py_TYPE(value) != Py_TYPE(constant)) return false;
    PyObject *given = PyObject_Repr(value), *wanted = given ? PyObject_Repr(constant) : NULL;
    bool is_same = wanted && !PyUnicode_Compare(given, wanted);
    Py_XDECREF(given);
    Py_XDECREF(wanted);
    return is_same;
}

// Items are read by position, so a named tuple with other fields would have them mixed up.
static bool check_fields(const Call *call, const Argument *argument, PyObject *value) {
    if (argument->constant < 0 || PyTuple_CheckExact(value)) return true;
    PyObject *wanted = objects[argument->constant];
    PyObject *fields = PyObject_GetAttrString(value, "_fields");
    if (!fields) {
        PyErr_Clear();
        return true;
    }
    bool fits = PyObject_RichCompareBool(fields, wanted, Py_EQ) == 1 ||
                reject(call, argument, PyExc_TypeError, "must have the fields %R, not %R", wanted,
                       fields);
    Py_DECREF(fields);
    return fits;
}

// A subclass may have a meaning of its own. Only a class written in Python pays for the look-up.
static bool check_class(const Call *call, const Argument *argument, PyObject *value) {
    bool is_built_in = PyType_GetFlags(Py_TYPE(value)) & Py_TPFLAGS_IMMUTABLETYPE;
    if (argument->form == CONSTANT || argument->form == SPELLED_CONSTANT) return true;
    if (argument->form != OBJECT && is_built_in && !argument->needs_own_class) return true;
    PyObject *rule = objects[argument->subclasses];
    PyObject *problem = argument->form == OBJECT
                            ? call_embedded("object_departure", "(OO)", value, rule)
                            : call_embedded("departure", "(OO)", Py_TYPE(value), rule);
    bool fits = problem && (problem == Py_None ||
                            reject(call, argument, PyExc_TypeError, "%U", problem));
    Py_XDECREF(problem);
    return fits;
}

static bool check_spelling(const Call *call, const Argument *argument, PyObject *value) {
    PyObject *wanted = objects[argument->constant], *given = PyObject_Repr(value);
    bool fits = given && (!PyUnicode_Compare(given, wanted) ||
                          reject(call, argument, PyExc_TypeError,
                                 "was built as %U, and cannot be %.80U", wanted, given));
    Py_XDECREF(given);
    return fits;
}

static bool read_argument(Call *, const Argument *, PyObject *value);

static bool read_attributes(Call *call, const Argument *argument, PyObject *value) {
    for (int at = 0; at < argument->items.count; at++) {
        const Argument *item = &argument->items.items[at];
        PyObject *name = PyTuple_GetItem(objects[argument->constant], at);
        PyObject *attribute = PyObject_GetAttr(value, name);
        if (!attribute)
            return PyErr_ExceptionMatches(PyExc_AttributeError) &&
                   reject(call, item, PyExc_TypeError, "is missing");
        bool fits = read_argument(call, item, attribute);
        Py_DECREF(attribute);
        if (!fits) return false;
    }
    return true;
}

static bool read_argument(Call *call, const Argument *argument, PyObject *value) {
    if (!check_class(call, argument, value)) return false;
    int64_t *words = call->frame + HEADER_WORDS + call->rank + argument->word;
    switch (argument->form) {
    case NUMBER: return read_number(call, argument, value, words);
    case ARRAY: return read_array(call, argument, value, words);
    case CONSTANT:
        return is_same_constant(value, objects[argument->constant]) ||
               reject(call, argument, PyExc_TypeError, "was built as %R, and cannot be %.80R",
                      objects[argument->constant], value);
    case SPELLED_CONSTANT: return check_spelling(call, argument, value);
    case OBJECT: return read_attributes(call, argument, value);
    case TUPLE: break;
    }
    if (!PyTuple_Check(value)) return reject_type(call, argument, "a tuple", value);
    if (PyTuple_Size(value) != argument->items.count)
        return reject(call, argument, PyExc_TypeError, "must have %d items, not %zd",
                      argument->items.count, PyTuple_Size(value));
    if (!check_fields(call, argument, value)) return false;
    for (int at = 0; at < argument->items.count; at++)
        if (!read_argument(call, &argument->items.items[at], PyTuple_GetItem(value, at)))
            return false;
    return true;
}

int option_named(PyObject *name) {
    for (int option = 0; option < OPTIONS; option++)
        if (name == objects[option]) return option;
    // A name that was made at run time is not interned.
    for (int option = 0; option < OPTIONS; option++)
        if (!PyUnicode_Compare(name, objects[option])) return option;
    return -1;
}

static bool place_keywords(const Call *call, const Given *given, PyObject **values) {
    const Parameter *parameters = call->overload->parameters.items;
    int count = call->overload->parameters.count;
    for (Py_ssize_t keyword = 0; keyword < given->keywords; keyword++) {
        PyObject *name = PyTuple_GetItem(given->names, keyword);
        if (option_named(name) >= 0) continue;
        int at = 0;
        while (at < count && PyUnicode_Compare(name, objects[parameters[at].name])) at++;
        if (at == count)
            return reject(call, NULL, PyExc_TypeError, "has no argument named %R", name);
        if (values[at]) return reject(call, NULL, PyExc_TypeError, "got two values for %R", name);
        values[at] = given->values[given->positional + keyword];
    }
    return true;
}

static bool bind_to(Call *call, const Overload *overload, const Given *given) {
    release_arrays(call);
    call->overload = overload;
    if (given->positional > overload->positional)
        return reject(call, NULL, PyExc_TypeError, "takes %d positional argument%s, not %zd",
                      overload->positional, overload->positional == 1 ? "" : "s",
                      given->positional);
    PyObject *values[MOST_PARAMETERS] = {0};
    for (Py_ssize_t at = 0; at < given->positional; at++) values[at] = given->values[at];
    if (given->keywords > given->options && !place_keywords(call, given, values)) return false;
    PyObject **value = values;
    for EACH(parameter, overload->parameters) {
        if (!*value && parameter->fallback < 0)
            return reject(call, &parameter->argument, PyExc_TypeError, "is missing");
        if (!*value) *value = objects[parameter->fallback];
        if (!read_argument(call, &parameter->argument, *value++)) return false;
    }
    return finish_arrays(call) && check_block(call);
}

// Raises one exception that has every overload's reason.
static void explain_all(Call *call, const Given *given) {
    PyObject *failures = PyList_New(0);
    if (!failures) return;
    call->explains = true;
    for EACH(overload, call->export->overloads) {
        if (bind_to(call, overload, given)) continue;
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        PyErr_NormalizeException(&type, &error, &traceback);
        PyObject *failure = Py_BuildValue("(sN)", overload->summary, error);
        Py_XDECREF(type);
        Py_XDECREF(traceback);
        if (failure) PyList_Append(failures, failure);
        Py_XDECREF(failure);
        if (PyErr_Occurred()) break;
    }
    if (!PyErr_Occurred())
        Py_XDECREF(call_embedded("refuse_call", "(sO)", call->export->name, failures));
    Py_DECREF(failures);
}

bool bind_arguments(Call *call, const Given *given) {
    call->explains = call->export->overloads.count == 1;
    for (int pass = 0; pass < 2; pass++) {
        call->is_exact = pass == 0;
        for EACH(overload, call->export->overloads) {
            if (call->is_exact && !overload->prefers_exact_types) continue;
            if (bind_to(call, overload, given)) return true;
            if (PyErr_Occurred()) return false;
        }
    }
    explain_all(call, given);
    return false;
}
