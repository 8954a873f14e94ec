/* What the stand-ins for the vendors' intrinsics may ask of the machine that runs a grid. */

#include <stdbool.h>
#include <stdint.h>

enum { WARP = 32, LARGEST_WAVE = 64, JUNK = 0xA5 };
enum { ILLEGAL_ADDRESS = 700, TIMED_OUT = 702, LAUNCH_FAILED = 719 };

/* `_Launch` in machine.py has the same fields. */
typedef struct {
    void (*entry)(const char *arguments);
    const char *arguments;
    const char *hidden_arguments;
    uint32_t grid[3], block[3];
    uint32_t wave_size, shared_bytes;
    double seconds;
    bool notes_accesses;
} Launch;

typedef struct {
    uint32_t block[3], thread[3], lane;
} Position;

/* The lanes of a wave that ran one instruction together, and what each brought to it. */
typedef struct {
    uint64_t lanes;
    const uint32_t *values;
} Meeting;

/* One argument, or all the results, of an intrinsic whose types C could not pass. */
typedef union {
    uint32_t words[8];
    uint16_t shorts[16];
    _Float16 halves[16];
    int8_t bytes[32];
    void *pointer;
} Slot;

/* A thread's asynchronous copies that have not landed, and how many groups it has committed. */
enum { MOST_COPIES = 1024 };

typedef struct {
    char *to;
    uint32_t size, group;
    char bytes[16];
} Copy;

typedef struct {
    uint32_t count, groups;
    Copy *all;
} Copies;

/* `_Access.KINDS` in machine.py has the same order. */
typedef enum { LOAD, STORE, MATRIX_LOAD, COPY } AccessKind;

extern Launch launch;

const Position *position(void);
Copies *pending_copies(void);

void check_alignment(uintptr_t address, uint64_t alignment);
/* That so many bytes are aligned, and lie in the block's shared memory. */
void check_shared(const void *address, uint32_t size);
/* Adds an access to shared memory to the log, if the launch keeps one. */
void note_access(const void *site, const void *address, uint32_t size, AccessKind kind);

/* Each waits for the rest of the warp or block, less the threads that have ended. `site` tells
   one instruction from another. `meet_block` gives the number of true votes. */
Meeting meet_warp(const void *site, uint32_t value);
uint32_t meet_block(const void *site, int vote);

/* Waits for the whole wave, and has `act` run once. It gets what each lane has brought, which is
   null for one that has ended or gone another way, and what any one of them has. */
typedef void Action(void *const lanes[], void *any);
void act_as_wave(const void *site, Action *act, void *brought);

_Noreturn void fail(int status, const char *format, ...);
