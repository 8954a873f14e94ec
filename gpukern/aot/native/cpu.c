// Runs the blocks of a launch on the calling thread, helped by a pool of workers.
//
// The caller never waits for a worker to arrive, only for those that have arrived to leave. The
// pool helps one launch at a time; a second runs on its own thread until the pool is free.

#include "module.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

enum { INTERRUPTED = -1, SIGNAL_NANOSECONDS = 100000000 };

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

/// Working

typedef struct {
    int64_t room;
    _Alignas(64) char bytes[];
} Scratch;

// Gives `scratch` if it has the room, or else frees it for a larger one, or NULL.
static Scratch *reserve(Scratch *scratch, int64_t bytes) {
    if (scratch && scratch->room >= bytes) return scratch;
    free(scratch);
    scratch = aligned_alloc(64, sizeof *scratch + (bytes + 127) / 64 * 64);
    if (scratch) scratch->room = bytes;
    return scratch;
}

// A thread starts with the same part in every launch, so it finds its data in its own cache.
typedef struct {
    _Alignas(128) _Atomic int64_t next;
    int64_t end;
} Part;

typedef struct {
    Blocks *code;
    int64_t *frame;
    _Atomic int32_t *site;
    int64_t scratch_bytes, part_count, least_chunk, most_chunk;
    Part *parts;
} Job;

// A place to sleep until the gate changes.
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic int sleepers;
} Room;

// The gate: whether a job is open, the workers inside it, and its serial number.
static const uint64_t OPEN = 1, WORKER = 2, SERIAL = 1ull << 32;

static int64_t threads;

static struct Pool {
    _Alignas(128) _Atomic uint64_t gate;
    _Alignas(128) atomic_bool is_taken;
    bool has_workers;
    Job *job;
    Room idle, finishing;
} pool;

static void cut(Job *job, int64_t blocks) {
    for (int64_t number = 0, first = 0; number < job->part_count; number++) {
        atomic_init(&job->parts[number].next, first);
        job->parts[number].end = first += (blocks - first) / (job->part_count - number);
    }
}

// Claims the next blocks and runs them, or gives false if the job is over. A chunk is a share of
// what is left of a part: early ones stream through memory, and late ones even out the load.
// The caller's `home` is zero, so a block may wait for an earlier one whichever workers turn up.
static bool run_chunk(Job *job, Scratch *scratch, int64_t home, int64_t *emptied) {
    int64_t shares = (threads / MOST_PARTS + 1) * SHARES_PER_THREAD;
    while (*emptied < job->part_count && !*job->site) {
        Part *part = &job->parts[(home + *emptied) % job->part_count];
        int64_t first = part->next, left = part->end - first;
        int64_t share = larger(left / shares, job->least_chunk);
        int64_t count = smaller(smaller(share, job->most_chunk), left);
        if (!count) {
            ++*emptied;
        } else if (atomic_compare_exchange_weak(&part->next, &first, first + count)) {
            job->code(job->frame, first, first + count, scratch->bytes);
            return true;
        }
    }
    return false;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static bool has_new_job(uint64_t gate, uint64_t last) {
    return gate & OPEN && gate / SERIAL != last;
}

static bool is_empty(uint64_t gate, uint64_t Py_UNUSED(last)) { return gate % SERIAL == 0; }

// Spins, then sleeps, until the gate has a value for which `is_ready` holds. Gives that value.
static uint64_t await(Room *room, bool is_ready(uint64_t, uint64_t), uint64_t last) {
    uint64_t gate;
    for (int64_t start = now(); now() - start < SPIN_NANOSECONDS;) {
        if (is_ready(gate = pool.gate, last)) return gate;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    pthread_mutex_lock(&room->lock);
    room->sleepers++;
    while (!is_ready(gate = pool.gate, last)) pthread_cond_wait(&room->changed, &room->lock);
    room->sleepers--;
    pthread_mutex_unlock(&room->lock);
    return gate;
}

static void wake(Room *room) {
    if (!room->sleepers) return;
    pthread_mutex_lock(&room->lock);
    pthread_mutex_unlock(&room->lock);
    pthread_cond_broadcast(&room->changed);
}

static void *work(void *number) {
    Scratch *scratch = NULL;
    for (uint64_t last = 0;;) {
        uint64_t gate = await(&pool.idle, has_new_job, last);
        if (!atomic_compare_exchange_strong(&pool.gate, &gate, gate + WORKER)) continue;
        last = gate / SERIAL;
        scratch = reserve(scratch, pool.job->scratch_bytes);
        int64_t emptied = 0;
        while (scratch && run_chunk(pool.job, scratch, (intptr_t)number, &emptied)) {}
        if (is_empty(pool.gate -= WORKER, 0)) wake(&pool.finishing);
    }
    return NULL;
}

// Also what a forked child does, whose workers are gone.
static void reset_pool(void) {
    Room room = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    pool = (struct Pool){.idle = room, .finishing = room};
}

static bool open_pool(Job *job) {
    if (atomic_exchange(&pool.is_taken, true)) return false;
    // If the system refuses a thread, the others do its share.
    pthread_t worker;
    for (intptr_t number = 1; !pool.has_workers && number < threads; number++)
        if (!pthread_create(&worker, NULL, work, (void *)number)) pthread_detach(worker);
    pool.has_workers = true;
    pool.job = job;
    pool.gate += SERIAL + OPEN;
    wake(&pool.idle);
    return true;
}

static void close_pool(void) {
    if (!is_empty(pool.gate -= OPEN, 0)) await(&pool.finishing, is_empty, 0);
    pool.is_taken = false;
}

// Gives false if a signal handler, which runs between chunks, has raised an exception.
static bool run_without_gil(Job *job, Scratch *scratch, bool wants_help, bool is_long) {
    PyThreadState *state = PyEval_SaveThread();
    bool has_pool = false, is_interrupted = false;
    int64_t looked = is_long ? now() : 0, emptied = 0;
    do {
        if (wants_help && !has_pool) has_pool = open_pool(job);
        if (is_long && now() - looked > SIGNAL_NANOSECONDS) {
            PyEval_RestoreThread(state);
            if ((is_interrupted = PyErr_CheckSignals() < 0)) *job->site = INTERRUPTED;
            state = PyEval_SaveThread();
            looked = now();
        }
    } while (run_chunk(job, scratch, 0, &emptied));
    if (has_pool) close_pool();
    PyEval_RestoreThread(state);
    return !is_interrupted;
}

static bool run(Call *call, const Version *version, Device *Py_UNUSED(device)) {
    static Scratch *spare;  // guarded by the GIL
    int64_t *frame = call->frame, bytes = version->scratch_bytes + frame[WORD_SHARED_BYTES];
    Scratch *scratch = reserve(spare, bytes);
    spare = NULL;
    if (!scratch) return PyErr_NoMemory();
    frame[WORD_MAILBOX] = (intptr_t)call->mailbox;
    frame[WORD_PRINT_LOG] = (intptr_t)call->log;

    int64_t blocks = frame[WORD_GRID] * frame[WORD_GRID + 1] * frame[WORD_GRID + 2];
    int64_t cost = version->cost;  // in vector instructions, or -1 if it is not known
    Wide work = cost < 0 ? INT64_MAX : (Wide)blocks * cost;
    bool has_finished = true;
    if (work <= TINY_WORK) {
        version->blocks(frame, 0, blocks, scratch->bytes);
    } else {
        bool wants_help = work > SHARED_WORK && blocks > 1 && threads > 1;
        int64_t share = version->long_chunks * (blocks - 1) / (threads * DEAR_CHUNKS_PER_THREAD);
        Part parts[MOST_PARTS];
        Job job = {
            .code = version->blocks,
            .frame = frame,
            .site = (_Atomic int32_t *)&call->mailbox[MAILBOX_SITE],
            .scratch_bytes = bytes,
            .part_count = wants_help ? smaller(threads, MOST_PARTS) : 1,
            .parts = parts,
            .least_chunk = larger(cost < 0 ? 0 : LEAST_CHUNK_WORK / cost, share) + 1,
            .most_chunk = cost < 0 ? MOST_UNKNOWN_BLOCKS : larger(MOST_CHUNK_WORK / cost, 1),
        };
        cut(&job, blocks);
        has_finished = run_without_gil(&job, scratch, wants_help, work > LONG_WORK);
    }
    free(spare);
    spare = scratch;
    return has_finished;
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
        reset_pool();
        pthread_atfork(NULL, NULL, reset_pool);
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
