// Turns Python's and NumPy's numbers into the words of a frame, if they are in range.

#include "module.h"

#include <math.h>

typedef struct {
    Kind kind;
    int itemsize;
} Type;

static Type type_of(PyObject *value) {
    if (PyBool_Check(value)) return (Type){BOOL, 1};
    if (PyFloat_Check(value)) return (Type){FLOAT, 8};
    if (PyLong_Check(value)) return (Type){SIGNED, 8};
    if (PyComplex_Check(value)) return (Type){COMPLEX, 16};

    // A NumPy scalar is a buffer with no axes.
    Py_buffer view;
    if (PyObject_CheckBuffer(value) && PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) == 0) {
        Type type = {view.ndim ? OTHER : kind_of_buffer(&view), (int)view.itemsize};
        PyBuffer_Release(&view);
        if (type.kind != OTHER) return type;
    }
    PyErr_Clear();
    if (PyObject_HasAttrString(value, "__len__")) return (Type){OTHER, 0};
    if (PyIndex_Check(value)) return (Type){SIGNED, 0};
    if (!PyType_GetSlot(Py_TYPE(value), Py_nb_float)) return (Type){OTHER, 0};
    PyObject *name = PyType_GetName(Py_TYPE(value));
    bool is_bfloat16 = name && !PyUnicode_CompareWithASCIIString(name, "bfloat16");
    Py_XDECREF(name);
    return is_bfloat16 ? (Type){NAMED, 2} : (Type){FLOAT, 0};
}

static bool out_of_range(const Call *call, const Argument *argument, PyObject *value) {
    return reject(call, argument, PyExc_OverflowError, "is %S, which is out of range for %s", value,
                  argument->type);
}

static bool read_integer(const Call *call, const Argument *argument, PyObject *value, Kind kind,
                         int64_t *word) {
    PyObject *integer = kind == BOOL ? PyNumber_Long(value) : PyNumber_Index(value);
    if (!integer) return reject_type(call, argument, "an integer", value);
    bool is_signed = argument->kind == SIGNED;
    *word = is_signed ? PyLong_AsLongLong(integer) : (int64_t)PyLong_AsUnsignedLongLong(integer);
    Py_DECREF(integer);
    int bits = argument->kind == BOOL ? 1 : 8 * argument->itemsize - is_signed;
    uint64_t magnitude = is_signed && *word < 0 ? ~*word : *word;
    bool fits = !(*word == -1 && PyErr_Occurred()) && (bits == 64 || magnitude >> bits == 0);
    return fits || out_of_range(call, argument, value);
}

// The bits of the nearest 16-bit float that has so many bits of fraction.
static int64_t narrow(double value, int fraction) {
    int64_t sign = signbit(value) ? 0x8000 : 0, infinity = 0x7fff >> fraction << fraction;
    if (isnan(value)) return sign | infinity | 1 << (fraction - 1);
    if (isinf(value)) return sign | infinity;
    int least = 2 - (1 << (14 - fraction));
    int64_t exponent = value ? larger(ilogb(value), least) : least;
    // The leading one of the significand, or a carry out of it, adds itself to the exponent.
    int64_t significand = llrint(ldexp(fabs(value), fraction - (int)exponent));
    return sign | smaller(((exponent - least) << fraction) + significand, infinity);
}

static int64_t single_bits(double value) {
    return (union { float number; uint32_t bits; }){(float)value}.bits;
}

// Writes one real part, and gives the word after it, or NULL if a finite number became infinite.
static int64_t *write_real(const Argument *argument, double value, int64_t *word) {
    int bytes = argument->itemsize / (argument->kind == COMPLEX ? 2 : 1);
    bool is_infinite = false;
    if (bytes == 8) {
        memcpy(word, &value, sizeof value);
        if (argument->is_weak) *++word = single_bits(value);
    } else if (bytes == 4) {
        *word = single_bits(value);
        is_infinite = isinf((float)value);
    } else {
        int fraction = argument->kind == NAMED ? 7 : 10;
        *word = narrow(value, fraction);
        is_infinite = (*word & 0x7fff) == narrow(INFINITY, fraction);
    }
    return is_infinite && isfinite(value) ? NULL : word + 1;
}

static bool read_inexact(const Call *call, const Argument *argument, PyObject *value, Type type,
                         int64_t *words) {
    double parts[2] = {0, 0};
    if (type.kind != COMPLEX) {
        parts[0] = PyFloat_AsDouble(value);
    } else {
        PyObject *pair = PyObject_CallFunctionObjArgs((PyObject *)&PyComplex_Type, value, NULL);
        parts[0] = pair ? PyComplex_RealAsDouble(pair) : -1;
        parts[1] = pair ? PyComplex_ImagAsDouble(pair) : -1;
        Py_XDECREF(pair);
    }
    if (parts[0] == -1 && PyErr_Occurred()) {
        if (PyErr_ExceptionMatches(PyExc_OverflowError)) return out_of_range(call, argument, value);
        return reject_type(call, argument, "a number", value);
    }
    if (type.kind == FLOAT && type.itemsize > 8 && isinf(parts[0])) {
        // A long double may have been finite.
        PyObject *rounded = PyFloat_FromDouble(parts[0]);
        bool is_same = rounded && PyObject_RichCompareBool(value, rounded, Py_EQ) == 1;
        Py_XDECREF(rounded);
        if (!is_same) return out_of_range(call, argument, value);
    }
    words = write_real(argument, parts[0], words);
    if (words && argument->kind == COMPLEX) words = write_real(argument, parts[1], words);
    return words || out_of_range(call, argument, value);
}

bool read_number(const Call *call, const Argument *argument, PyObject *value, int64_t *words) {
    Type type = type_of(value);
    if (call->is_exact && (type.kind != argument->kind || type.itemsize != argument->itemsize))
        return false;
    switch (argument->kind) {
    case BOOL:
    case SIGNED:
    case UNSIGNED:
        if (type.kind == BOOL || type.kind == SIGNED || type.kind == UNSIGNED)
            return read_integer(call, argument, value, type.kind, words);
        return reject_type(call, argument, argument->kind == BOOL ? "a bool" : "an integer", value);
    case COMPLEX:
        if (type.kind == OTHER) return reject_type(call, argument, "a number", value);
        return read_inexact(call, argument, value, type, words);
    default:
        if (type.kind == OTHER || type.kind == COMPLEX)
            return reject_type(call, argument, "a real number", value);
        return read_inexact(call, argument, value, type, words);
    }
}
