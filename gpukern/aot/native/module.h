// What the parts of a built module share: the tables that describe its kernels, and one call.
//
// tables.py writes `layout.h`, with the layout of a frame and this module's sizes, and `tables.c`.
// `core.h` declares the functions of gpukern/core, which is linked as an object file.

#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core.h"
#include "layout.h"

#pragma GCC visibility push(hidden)

#define LIST(Item) struct { const Item *items; int count; }
#define EACH(item, list) \
    (__typeof__(*(list).items) *item = (list).items; item != (list).items + (list).count; item++)

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

/// Parameters

typedef enum {
    OTHER = 0,
    BOOL = 'b',
    SIGNED = 'i',
    UNSIGNED = 'u',
    FLOAT = 'f',
    COMPLEX = 'c',
    NAMED = 'V',  // bfloat16 and records, which are known by the text of their dtype
} Kind;

// An axis whose length the kernel needs as a constant, or needs to be too long for one.
typedef struct {
    int axis;
    int64_t least, most;
} Extent;

typedef struct Argument {
    // A spelled constant, such as a dtype, is known by its repr.
    enum { NUMBER, ARRAY, TUPLE, OBJECT, CONSTANT, SPELLED_CONSTANT } form;
    const char *name;
    const char *type;
    Kind kind;
    int itemsize, alignment, ndim;
    int word;  // counted from the first word after the header and the shape of a forall
    bool is_weak, is_written;
    bool needs_own_class;  // a tuple whose example had operators of its own
    int constant;  // where `objects` has a constant, or the names of the items; or else -1
    int subclasses;  // where `objects` says which classes fit, for embedded.py
    LIST(Extent) extents;
    LIST(struct Argument) items;
} Argument;

typedef struct {
    int name, fallback;  // indices into `objects`; a parameter with no default has -1
    Argument argument;
} Parameter;

/// Code

typedef enum { CPU, SPIR, PTX, TARGETS } Target;

enum { MOST_DEVICES = 16 };

typedef struct {
    int architecture;
    int64_t shared_bytes;
    bool prints;
    const char *messages;  // JSON, for embedded.py

    const void *cpu_kernel;

    // On a GPU.
    const char *entry, *text, *captured;
    int64_t captured_bytes, captured_index, private_bytes, reserved_shared;
    const void *parameters;
    bool can_fail;
    void **loaded;  // for each device, what its driver made of the text
} Version;

typedef struct {
    const void *requirements;  // those of each version, for gk_choose
    LIST(Version) code;
} Versions;

typedef struct {
    const char *summary;
    LIST(Parameter) parameters;
    int positional;
    bool prefers_exact_types;  // whether another overload differs from it only in the types of numbers
    int64_t block[3];  // the default, or zeros
    bool needs_block;  // whether the kernel takes it as a constant
    int forall;  // the rank, or zero
    const char *forall_refusal;
    Versions versions[TARGETS][2][2];  // by whether they are for a forall, and for aligned arrays
} Overload;

typedef struct {
    const char *name;
    LIST(Overload) overloads;
} Export;

/// One call

typedef struct {
    const Argument *argument;
    Py_buffer view;
    PyObject *owner;  // keeps an array with no buffer alive, should an attribute be set meanwhile
    PyObject *tensor;  // the same, or NULL for any other array
    bool is_on_device, is_read_only;
    int64_t *words;  // its address, extents and strides, in the frame
    int64_t unit;  // the bytes in which those strides are counted
    int64_t low, high;  // the bytes that it spans, which are equal if it is empty; for a GPU only
} Array;

typedef struct {
    const Export *export;
    const Overload *overload;
    bool explains;  // whether an argument that does not fit raises an exception
    bool is_exact;  // whether a number must already have its parameter's type
    bool has_block;  // whether it gives block=
    int rank;  // of a forall, or zero
    int64_t most_threads;  // in a block: the device's limit, until a driver gives a kernel's own
    bool is_aligned;  // whether every array is
    int array_count;
    Array arrays[MOST_ARRAYS];
    int64_t frame[MOST_WORDS];
    uint64_t mailbox[MAILBOX_WORDS];
    uint64_t *log;
} Call;

typedef struct {
    PyObject *const *values;  // those given by position, and then by keyword
    Py_ssize_t positional, keywords;
    PyObject *names;
    int options;  // how many of the keywords describe the launch
} Given;

/// Devices

typedef struct {
    char name[128];
    int least_architecture, most_architecture;
    int64_t max_threads, max_block[3], max_grid[3], max_shared_bytes;
} Device;

// Each function is called with the GIL, and sets an exception if it fails.
typedef struct {
    Device *(*open)(const Call *, int index);  // an index of -1 leaves the choice to the target
    bool (*run)(Call *, const Version *, Device *);
} Backend;

extern const Backend cpu_backend, spir_backend, ptx_backend;

/// tables.c

typedef struct {
    const char *objects;  // a Python expression for a tuple
    const char *embedded;
    const Backend *backends[TARGETS];
    LIST(Target) preference;
    LIST(int) instruction_sets;
} Contents;

extern const Contents contents;

/// module.c

enum { GRID_KEYWORD, BLOCK_KEYWORD, FORALL_KEYWORD, SHARED_KEYWORD, TARGET_KEYWORD, OPTIONS };

extern PyObject *objects[OBJECTS];  // It begins with those keywords.
extern const char *const target_names[TARGETS];
extern PyModuleDef_Slot module_slots[];

// Calls a function of embedded.py, with arguments as for Py_BuildValue.
PyObject *call_embedded(const char *function, const char *format, ...);

/// arguments.c and numbers.c

bool bind_arguments(Call *, const Given *);
int option_named(PyObject *name);  // -1 for a keyword that does not describe the launch
void release_arrays(Call *);
bool announce_writes(const Call *);
bool reject(const Call *, const Argument *, PyObject *exception, const char *format, ...);
bool reject_type(const Call *, const Argument *, const char *wanted, PyObject *value);
Kind kind_of_buffer(const Py_buffer *);
bool read_number(const Call *, const Argument *, PyObject *value, int64_t *words);

/// launch.c

PyObject *launch(const Export *, PyObject *const *values, Py_ssize_t count, PyObject *names);

/// cpu.c

bool prepare_cpu(PyObject *module);

#pragma GCC visibility pop
