/* Runs a grid on the calling thread, with a fibre for each thread of the blocks that are resident.

   A wave runs as far as it can before the next one starts, and the order of threads reverses from
   turn to turn, so that code which lacks a barrier reads too early. A few blocks are resident at
   once, and take turns wherever an atomic operation gives way. */

#define _GNU_SOURCE
#include "machine.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum { RESIDENT = 4, LARGEST_BLOCK = 1024, SHARED_BYTES = 256 << 10, FENCE_BYTES = 256 };
enum { STACK_BYTES = 2 << 20, GUARD_BYTES = 1 << 20 };

typedef enum { ENDED, READY, AT_WARP, AT_WAVE, AT_BARRIER } State;

typedef struct {
    Position position;
    State state;
    const void *site;
    uint32_t value;
    uint64_t peers;
    Action *act;
    void *brought;
    Copies copies;
    bool has_fibre;
    char *stack;
    jmp_buf resume;
} Thread;

typedef struct {
    uint32_t number, live, turn, votes, barriers;
    uint32_t exchanged[LARGEST_BLOCK];
    char shared[SHARED_BYTES + FENCE_BYTES];
    Thread threads[LARGEST_BLOCK];
} Block;

/* `_Access` in machine.py has the same fields. */
typedef struct {
    const void *site;
    uint32_t block, barriers, thread, offset, size, kind;
} Access;

Launch launch;
char failure[256];
Access *accesses;
size_t access_count;

/* Kernels are linked against this one address, so blocks swap their contents in and out. */
_Alignas(256) char shared_memory[SHARED_BYTES + FENCE_BYTES];

static Block blocks[RESIDENT], *block, *shared_owner;
static Thread *thread;
static uint32_t block_size, dice;
static bool gave_way;
static jmp_buf scheduler;
static sigjmp_buf abandon;

const Position *position(void) { return &thread->position; }

Copies *pending_copies(void) {
    if (!thread->copies.all) thread->copies.all = malloc(MOST_COPIES * sizeof(Copy));
    return &thread->copies;
}

void fail(int status, const char *format, ...) {
    const uint32_t *at = block->threads[0].position.block;
    int used = snprintf(failure, sizeof failure, "in block (%u, %u, %u), ", at[0], at[1], at[2]);
    va_list values;
    va_start(values, format);
    vsnprintf(failure + used, sizeof failure - used, format, values);
    va_end(values);
    siglongjmp(abandon, status);
}

/* Fibres. `swapcontext` makes a system call at every switch, so ucontext only starts them. */

static void suspend(State state) {
    thread->state = state;
    if (!_setjmp(thread->resume)) _longjmp(scheduler, 1);
}

static void fibre(void) {
    for (;;) {
        launch.entry(launch.arguments);
        block->live--;
        suspend(ENDED);
    }
}

static void start_fibre(void) {
    if (!thread->stack) {
        char *pages = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (pages == MAP_FAILED ||
            mprotect(pages + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE))
            fail(LAUNCH_FAILED, "there is no memory for a thread's stack");
        thread->stack = pages + GUARD_BYTES;
    }
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = thread->stack, .ss_size = STACK_BYTES};
    makecontext(&context, fibre, 0);
    thread->has_fibre = true;
    setcontext(&context);
}

static void resume(Thread *next) {
    thread = next;
    if (_setjmp(scheduler)) return;
    if (thread->has_fibre) _longjmp(thread->resume, 1);
    start_fibre();
}

/* Called before every atomic operation. Giving way at one in eight lets a loop that spins see
   others' writes and makes some compare-and-swaps fail, while a contended one still ends soon. */
void give_way(void) {
    dice = dice * 1664525 + 1013904223;
    if (dice >> 29) return;
    gave_way = true;
    suspend(READY);
}

/* Called before every vector access, which this processor would carry out at any address. */
void check_alignment(uintptr_t address, uint64_t alignment) {
    if (address % alignment) fail(ILLEGAL_ADDRESS, "a thread made a misaligned access");
}

void check_shared(const void *address, uint32_t size) {
    check_alignment((uintptr_t)address, size);
    uintptr_t offset = (uintptr_t)address - (uintptr_t)shared_memory;
    if (offset >= launch.shared_bytes || offset + size > launch.shared_bytes)
        fail(ILLEGAL_ADDRESS, "a thread named a place outside shared memory");
}

void note_access(const void *site, const void *address, uint32_t size, AccessKind kind) {
    static size_t room;
    if (!launch.notes_accesses) return;
    if (access_count == room) accesses = realloc(accesses, (room += room + 4096) * sizeof(Access));
    uint32_t number = thread - block->threads, offset = (const char *)address - shared_memory;
    accesses[access_count++] =
        (Access){site, block->number, block->barriers, number, offset, size, kind};
}

/* Called before every load and store of shared memory, in code that was built to keep the log. */
void note_plain_access(const void *address, uint32_t size, AccessKind kind) {
    note_access(__builtin_return_address(0), address, size, kind);
}

/* Collectives. */

Meeting meet_warp(const void *site, uint32_t value) {
    thread->site = site;
    thread->value = value;
    suspend(AT_WARP);
    uint32_t first = thread - block->threads - thread->position.lane;
    return (Meeting){thread->peers, block->exchanged + first};
}

void act_as_wave(const void *site, Action *act, void *brought) {
    if (thread - block->threads - thread->position.lane + launch.wave_size > block_size)
        fail(LAUNCH_FAILED, "an instruction needs a whole wave, and the block ends within one");
    thread->site = site;
    thread->act = act;
    thread->brought = brought;
    suspend(AT_WAVE);
}

uint32_t meet_block(const void *site, int vote) {
    thread->site = site;
    thread->value = vote;
    suspend(AT_BARRIER);
    return block->votes;
}

/* The live lanes of a warp, if they all wait for each other. */
static uint32_t gathered_lanes(uint32_t first, const void **site) {
    uint32_t lanes = 0;
    for (uint32_t lane = 0; lane < WARP && first + lane < block_size; lane++) {
        Thread *each = &block->threads[first + lane];
        if (each->state == ENDED) continue;
        if (each->state != AT_WARP) return 0;
        if (lanes && each->site != *site)
            fail(LAUNCH_FAILED, "the lanes of warp %u wait at different warp operations",
                 first / WARP);
        *site = each->site;
        lanes |= 1u << lane;
    }
    return lanes;
}

/* The halves of a wave of 64 may diverge, and see each other only at the same instruction. */
static bool release_warps(uint32_t first) {
    const void *sites[2] = {NULL, NULL};
    uint64_t halves[2] = {0, 0};
    for (uint32_t half = 0; half < launch.wave_size / WARP; half++)
        halves[half] = (uint64_t)gathered_lanes(first + half * WARP, &sites[half]) << half * WARP;
    uint64_t both = halves[0] | halves[1];
    for (uint64_t left = both; left; left &= left - 1) {
        uint32_t lane = __builtin_ctzll(left);
        Thread *each = &block->threads[first + lane];
        each->peers = sites[0] == sites[1] ? both : halves[lane / WARP];
        each->state = READY;
        block->exchanged[first + lane] = each->value;
    }
    return both;
}

/* Runs the instruction at which a wave waits, once none of its other lanes can still get there. */
static bool release_wave(uint32_t first, uint32_t count) {
    void *lanes[LARGEST_WAVE] = {NULL};
    Thread *any = NULL;
    for (uint32_t lane = 0; lane < count; lane++) {
        Thread *each = &block->threads[first + lane];
        if (each->state == READY) return false;
        if (each->state != AT_WAVE) continue;
        if (any && each->site != any->site)
            fail(LAUNCH_FAILED, "the lanes of a wave wait at different matrix instructions");
        any = each;
        lanes[lane] = each->brought;
    }
    if (!any) return false;
    any->act(lanes, any->brought);
    for (uint32_t lane = 0; lane < count; lane++)
        if (lanes[lane]) block->threads[first + lane].state = READY;
    return true;
}

static void release_barrier(void) {
    const void *site = NULL;
    block->barriers++;
    block->votes = 0;
    for (uint32_t number = 0; number < block_size; number++) {
        Thread *each = &block->threads[number];
        if (each->state == AT_WARP)
            fail(LAUNCH_FAILED, "thread %u waits for lanes that wait at a barrier", number);
        if (each->state == ENDED) continue;
        if (site && each->site != site) fail(LAUNCH_FAILED, "threads wait at different barriers");
        site = each->site;
        block->votes += each->value;
        each->state = READY;
    }
}

/* Scheduling. */

static uint32_t in_turn(uint32_t step, uint32_t count) {
    return block->turn % 2 ? step : count - 1 - step;
}

static void run_wave(uint32_t first) {
    uint32_t count = block_size - first < launch.wave_size ? block_size - first : launch.wave_size;
    do {
        for (uint32_t step = 0; step < count; step++) {
            Thread *each = &block->threads[first + in_turn(step, count)];
            if (each->state == READY) resume(each);
        }
    } while ((release_warps(first) || release_wave(first, count)) && !gave_way);
}

static void claim_shared_memory(void) {
    if (shared_owner == block) return;
    size_t size = launch.shared_bytes + FENCE_BYTES;
    if (shared_owner) memcpy(shared_owner->shared, shared_memory, size);
    memcpy(shared_memory, block->shared, size);
    shared_owner = block;
}

/* Until the block ends or one of its threads gives way. */
static void run_block(void) {
    uint32_t waves = (block_size + launch.wave_size - 1) / launch.wave_size;
    claim_shared_memory();
    for (gave_way = false; block->live && !gave_way; block->turn++) {
        for (uint32_t step = 0; step < waves; step++)
            run_wave(in_turn(step, waves) * launch.wave_size);
        if (!gave_way) release_barrier();
    }
    if (block->live) return;
    shared_owner = NULL;
    for (uint32_t offset = 0; offset < FENCE_BYTES; offset++)
        if (shared_memory[launch.shared_bytes + offset] != (char)JUNK)
            fail(ILLEGAL_ADDRESS, "a thread wrote past the end of shared memory");
}

static void unravel(uint64_t number, const uint32_t shape[3], uint32_t index[3]) {
    for (int axis = 0; axis < 3; number /= shape[axis++]) index[axis] = number % shape[axis];
}

static void admit_block(uint64_t number) {
    Position next;
    unravel(number, launch.grid, next.block);
    for (uint32_t each = 0; each < block_size; each++) {
        unravel(each, launch.block, next.thread);
        next.lane = each % launch.wave_size;
        block->threads[each].position = next;
        block->threads[each].state = READY;
        block->threads[each].copies.count = 0;
    }
    block->live = block_size;
    block->number = block->turn = number;
    memset(block->shared, JUNK, launch.shared_bytes + FENCE_BYTES);
}

static void run_blocks(void) {
    uint64_t admitted = 0, count = (uint64_t)launch.grid[0] * launch.grid[1] * launch.grid[2];
    for (bool is_busy = true; is_busy;) {
        is_busy = false;
        for (block = blocks; block < blocks + RESIDENT; block++) {
            do {
                if (!block->live && admitted < count) admit_block(admitted++);
                if (block->live) run_block();
            } while (!block->live && admitted < count);
            is_busy |= block->live > 0;
        }
    }
    block = blocks;
}

static void discard_blocks(void) {
    for (Block *each = blocks; each < blocks + RESIDENT; each++) {
        each->live = 0;
        for (uint32_t number = 0; number < block_size; number++)
            each->threads[number].has_fibre = false;
    }
}

/* A crash or a hang becomes the status that a driver would give. */

static const int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGVTALRM};
enum { SIGNAL_COUNT = sizeof SIGNALS / sizeof *SIGNALS };

static void on_signal(int number) {
    if (block == blocks + RESIDENT) block = blocks;
    if (number == SIGVTALRM) fail(TIMED_OUT, "threads still ran after %g s", launch.seconds);
    if (number == SIGSEGV || number == SIGBUS)
        fail(ILLEGAL_ADDRESS, "a thread touched memory that is not there");
    fail(LAUNCH_FAILED, "a thread did what LLVM leaves undefined (%s)", strsignal(number));
}

static timer_t start_watchdog(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM};
    event._sigev_un._tid = gettid();
    time_t whole = launch.seconds;
    struct itimerspec limit = {.it_value = {whole, (launch.seconds - whole) * 1e9}};
    timer_t timer;
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    timer_settime(timer, 0, &limit, NULL);
    return timer;
}

/* Gives zero, or a status and the reason in `failure`. One call at a time. */
int run_grid(const Launch *wanted) {
    launch = *wanted;
    block_size = launch.block[0] * launch.block[1] * launch.block[2];
    block = blocks;
    shared_owner = NULL;
    dice = access_count = 0;

    static char signal_stack[1 << 17];
    stack_t their_stack, our_stack = {.ss_sp = signal_stack, .ss_size = sizeof signal_stack};
    struct sigaction theirs[SIGNAL_COUNT], ours = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
    sigaltstack(&our_stack, &their_stack);
    for (int each = 0; each < SIGNAL_COUNT; each++) sigaction(SIGNALS[each], &ours, &theirs[each]);

    static timer_t watchdog;
    int status = sigsetjmp(abandon, true);
    if (!status) {
        watchdog = start_watchdog();
        run_blocks();
    }
    timer_delete(watchdog);
    if (status) discard_blocks();

    for (int each = 0; each < SIGNAL_COUNT; each++) sigaction(SIGNALS[each], &theirs[each], NULL);
    sigaltstack(&their_stack, NULL);
    return status;
}
