// Starts the module, and reaches the part of it that is written in Python.

#include "module.h"

#include <stdarg.h>

PyObject *objects[OBJECTS];
const char *const target_names[TARGETS] = {"cpu", "spir", "ptx"};

// Runs source in a namespace of its own. Gives an expression's value, or else the namespace.
static PyObject *evaluate(const char *source, int start) {
    PyObject *code = Py_CompileString(source, "<built kernel>", start);
    PyObject *names = code ? Py_BuildValue("{sO}", "__builtins__", PyEval_GetBuiltins()) : NULL;
    PyObject *result = names ? PyEval_EvalCode(code, names, names) : NULL;
    if (result && start == Py_file_input) {
        Py_DECREF(result);
        result = Py_NewRef(names);
    }
    Py_XDECREF(names);
    Py_XDECREF(code);
    return result;
}

PyObject *call_embedded(const char *function, const char *format, ...) {
    static PyObject *names;
    if (!names) {
        PyObject *fresh = evaluate(contents.embedded, Py_file_input);
        if (!fresh) return NULL;
        names = fresh;
    }
    va_list rest;
    va_start(rest, format);
    PyObject *arguments = Py_VaBuildValue(format, rest);
    va_end(rest);
    if (!arguments) return NULL;
    PyObject *result = PyObject_CallObject(PyDict_GetItemString(names, function), arguments);
    Py_DECREF(arguments);
    return result;
}

static bool create_objects(void) {
    if (objects[0]) return true;
    PyObject *all = evaluate(contents.objects, Py_eval_input);
    if (!all) return false;
    for (int index = 0; index < OBJECTS; index++) {
        objects[index] = Py_NewRef(PyTuple_GetItem(all, index));
        if (PyUnicode_CheckExact(objects[index])) PyUnicode_InternInPlace(&objects[index]);
    }
    Py_DECREF(all);
    return true;
}

static int execute(PyObject *module) {
    if (!create_objects()) return -1;
    // The names of the targets are the first object after the keywords.
    if (PyModule_AddObjectRef(module, "__targets__", objects[OPTIONS]) < 0) return -1;
#if HAS_CPU
    if (!prepare_cpu(module)) return -1;
#endif
    return 0;
}

PyModuleDef_Slot module_slots[] = {{Py_mod_exec, execute}, {0, NULL}};
