// The CPU as a device: chooses an instruction set, and runs kernels on the core's pool.

#include "module.h"

#include <pthread.h>
#include <sched.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

static int64_t threads;

static Device processor = {
    .name = "cpu",
    .max_threads = 1024,
    .max_block = {1024, 1024, 1024},
    .max_grid = {INT32_MAX, INT32_MAX, INT32_MAX},
    .max_shared_bytes = CPU_SHARED_BYTES,
};

/// The processor

#ifdef __x86_64__
static const char *const levels[] = {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"};

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int highest_level(void) {
    unsigned unused, basic = 0, extended = 0, newer = 0, saved;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    __get_cpuid_count(7, 0, &unused, &newer, &unused, &unused);
    if (!has_all(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT)) return 0;
    if (!has_all(basic, bit_OSXSAVE | bit_AVX | bit_F16C | bit_FMA | bit_MOVBE) ||
        !has_all(extended, bit_LZCNT) || !has_all(newer, bit_AVX2 | bit_BMI | bit_BMI2))
        return 1;
    // The operating system must also save the wider registers.
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    if (!has_all(saved, 0x06)) return 1;
    unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    return has_all(newer, avx512) && has_all(saved, 0xe6) ? 3 : 2;
}
#else
static const char *const levels[] = {"aarch64"};

static int highest_level(void) { return 0; }
#endif

static bool choose_instruction_set(PyObject *module) {
    int level = highest_level(), chosen = -1;
    const char *wish = getenv("GPUKERN_CPU");
    if (wish && *wish && strcmp(wish, "host")) {
        while (level >= 0 && strcmp(wish, levels[level])) level--;
        if (level < 0)
            return PyErr_Format(PyExc_ValueError,
                                "GPUKERN_CPU is '%s', which this processor cannot run", wish);
    }
    for EACH(each, contents.instruction_sets)
        if (*each <= level && *each > chosen) chosen = *each;
    processor.most_architecture = chosen;
    if (chosen < 0) return PyModule_AddObjectRef(module, "__instruction_set__", Py_None) == 0;
    return PyModule_AddStringConstant(module, "__instruction_set__", levels[chosen]) == 0;
}

/// Running

// Gives whether a signal handler has raised an exception.
static int64_t run_signal_handlers(PyThreadState *state) {
    PyEval_RestoreThread(state);
    bool has_raised = PyErr_CheckSignals() < 0;
    PyEval_SaveThread();
    return has_raised;
}

static bool run(Call *call, const Version *version, Device *Py_UNUSED(device)) {
    const void *kernel = version->cpu_kernel;
    int64_t *frame = call->frame, work = gk_work_of(kernel, frame);
    frame[WORD_MAILBOX] = (intptr_t)call->mailbox;
    frame[WORD_PRINT_LOG] = (intptr_t)call->log;
    if (gk_lacks_workers(kernel, frame)) gk_start_workers(threads);
    PyThreadState *state = work > TINY_WORK ? PyEval_SaveThread() : NULL;
    const void *poll = work > LONG_WORK ? run_signal_handlers : NULL;
    int64_t status = gk_run_on_pool(kernel, frame, poll, state);
    if (state) PyEval_RestoreThread(state);
    if (status == POOL_OUT_OF_MEMORY) return PyErr_NoMemory();
    return !status || !PyErr_Occurred();
}

/// Starting

static bool count_threads(void) {
    cpu_set_t allowed;
    bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    int64_t cores = is_known ? CPU_COUNT(&allowed) : larger(sysconf(_SC_NPROCESSORS_ONLN), 1);
    const char *text = getenv("GPUKERN_NUM_THREADS");
    char *end = "";
    int64_t wish = text && *text ? strtoll(text, &end, 10) : cores;
    if (wish < 1 || *end)
        return PyErr_Format(PyExc_ValueError,
                            "GPUKERN_NUM_THREADS must be a positive integer, not '%s'", text);
    threads = smaller(wish, cores);
    return true;
}

bool prepare_cpu(PyObject *module) {
    if (!threads) {
        if (!count_threads()) return false;
        pthread_atfork(NULL, NULL, gk_forget_workers);
    }
    return choose_instruction_set(module);
}

static Device *open_processor(const Call *Py_UNUSED(call), int index) {
    if (index > 0) return (Device *)PyErr_Format(PyExc_RuntimeError, "there is no cpu:%d", index);
    if (processor.most_architecture >= 0) return &processor;
    PyErr_SetString(PyExc_RuntimeError, "this module was built for newer processors than this one");
    return NULL;
}

const Backend cpu_backend = {open_processor, run};
