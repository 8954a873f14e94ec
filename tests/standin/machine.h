/* What the stand-ins for the vendors' intrinsics may ask of the machine that runs a grid. */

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
} Launch;

typedef struct {
    uint32_t block[3], thread[3], lane;
} Position;

/* The lanes of a wave that ran one instruction together, and what each brought to it. */
typedef struct {
    uint64_t lanes;
    const uint32_t *values;
} Meeting;

extern Launch launch;

const Position *position(void);

/* Each waits for the rest of the warp or block, less the threads that have ended. `site` tells
   one instruction from another. `meet_block` gives the number of true votes. */
Meeting meet_warp(const void *site, uint32_t value);
uint32_t meet_block(const void *site, int vote);

_Noreturn void fail(int status, const char *format, ...);
