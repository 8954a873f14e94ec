/* NVIDIA's intrinsics, as the PTX manual defines them. `llvm.nvvm.a.b` is `nvvm_a_b`. */

#include <math.h>

#include "machine.h"

#define SITE __builtin_return_address(0)

#define REGISTER(name, array)                                       \
    uint32_t nvvm_read_ptx_sreg_##name##_x(void) { return array[0]; } \
    uint32_t nvvm_read_ptx_sreg_##name##_y(void) { return array[1]; } \
    uint32_t nvvm_read_ptx_sreg_##name##_z(void) { return array[2]; }

REGISTER(tid, position()->thread)
REGISTER(ctaid, position()->block)
REGISTER(ntid, launch.block)
REGISTER(nctaid, launch.grid)

void nvvm_barrier_cta_sync_aligned_all(uint32_t barrier) { meet_block(SITE, 0); }

uint32_t nvvm_barrier_cta_red_popc_aligned_all(uint32_t barrier, uint32_t vote) {
    return meet_block(SITE, vote & 1);
}

static Meeting meet(const void *site, uint32_t mask, uint32_t value) {
    if (~mask) fail(LAUNCH_FAILED, "a warp operation has a partial mask, which has no stand-in");
    return meet_warp(site, value);
}

void nvvm_bar_warp_sync(uint32_t mask) { meet(SITE, mask, 0); }

uint32_t nvvm_vote_ballot_sync(uint32_t mask, uint32_t vote) {
    Meeting meeting = meet(SITE, mask, vote & 1);
    uint32_t votes = 0;
    for (int lane = 0; lane < WARP; lane++)
        if (meeting.lanes >> lane & 1) votes |= meeting.values[lane] << lane;
    return votes;
}

/* `control` holds the bound on the source lane, and above it the lane bits that pick a segment.
   Reading a lane that has ended is undefined. */
#define SHUFFLE(mode, source_lane, is_in_range)                                              \
    uint32_t nvvm_shfl_sync_##mode##_i32(uint32_t mask, uint32_t value, uint32_t operand,    \
                                         uint32_t control) {                                 \
        Meeting meeting = meet(SITE, mask, value);                                           \
        int lane = position()->lane, b = operand & 31, segment = control >> 8 & 31;          \
        int bound = (lane & segment) | (control & 31 & ~segment), source = (source_lane);    \
        if (!(is_in_range)) return value;                                                    \
        return meeting.lanes >> source & 1 ? meeting.values[source] : JUNK * 0x01010101u;    \
    }

SHUFFLE(up, lane - b, source >= bound)
SHUFFLE(down, lane + b, source <= bound)
SHUFFLE(bfly, lane ^ b, source <= bound)
SHUFFLE(idx, (lane & segment) | (b & ~segment), source <= bound)

/* `cvt` saturates. NaN gives zero from 32 bits to 32, and otherwise only the top bit. */
#define CONVERT(name, From, To, least, greatest, from_nan)                          \
    To nvvm_##name##_rz(From x) {                                                   \
        return isnan(x) ? from_nan : x <= least ? least : x >= (From)greatest ? greatest : (To)x; \
    }

CONVERT(f2i, float, int32_t, INT32_MIN, INT32_MAX, 0)
CONVERT(f2ui, float, uint32_t, 0, UINT32_MAX, 0)
CONVERT(f2ll, float, int64_t, INT64_MIN, INT64_MAX, INT64_MIN)
CONVERT(f2ull, float, uint64_t, 0, UINT64_MAX, 1ull << 63)
CONVERT(d2i, double, int32_t, INT32_MIN, INT32_MAX, INT32_MIN)
CONVERT(d2ui, double, uint32_t, 0, UINT32_MAX, 1u << 31)
CONVERT(d2ll, double, int64_t, INT64_MIN, INT64_MAX, INT64_MIN)
CONVERT(d2ull, double, uint64_t, 0, UINT64_MAX, 1ull << 63)

float nvvm_rsqrt_approx_f(float x) { return 1 / sqrt(x); }
uint32_t ptx_mov_r(uint32_t x) { return x; }
float nvvm_sin_approx_ftz_f(float x) { return sin(x); }
float nvvm_cos_approx_ftz_f(float x) { return cos(x); }
