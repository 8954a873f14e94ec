/* AMD's intrinsics, as its ISA manuals define them. `llvm.amdgcn.a.b` is `amdgcn_a_b`. */

#include "machine.h"

#define SITE __builtin_return_address(0)

#define REGISTER(name, array)                             \
    uint32_t amdgcn_##name##_x(void) { return array[0]; } \
    uint32_t amdgcn_##name##_y(void) { return array[1]; } \
    uint32_t amdgcn_##name##_z(void) { return array[2]; }

REGISTER(workitem_id, position()->thread)
REGISTER(workgroup_id, position()->block)

const char *amdgcn_implicitarg_ptr(void) { return launch.hidden_arguments; }

void amdgcn_s_barrier(void) { meet_block(SITE, 0); }

/* A wave runs in lockstep, so the hardware has nothing to do here. Fibres have to wait. */
void amdgcn_wave_barrier(void) { meet_warp(SITE, 0); }

static uint64_t lanes_below(void) { return (1ull << position()->lane) - 1; }

uint32_t amdgcn_mbcnt_lo(uint32_t mask, uint32_t base) {
    return base + __builtin_popcount(mask & lanes_below());
}

uint32_t amdgcn_mbcnt_hi(uint32_t mask, uint32_t base) {
    return base + __builtin_popcount(mask & lanes_below() >> 32);
}

static uint64_t ballot(const void *site, uint32_t vote, uint32_t bits) {
    if (bits < launch.wave_size) fail(LAUNCH_FAILED, "a ballot is narrower than the wave");
    Meeting meeting = meet_warp(site, vote & 1);
    uint64_t votes = 0;
    for (int lane = 0; lane < LARGEST_WAVE; lane++)
        if (meeting.lanes >> lane & 1) votes |= (uint64_t)meeting.values[lane] << lane;
    return votes;
}

uint32_t amdgcn_ballot_i32(uint32_t vote) { return ballot(SITE, vote, 32); }
uint64_t amdgcn_ballot_i64(uint32_t vote) { return ballot(SITE, vote, 64); }

uint32_t amdgcn_ds_bpermute(uint32_t byte_offset, uint32_t value) {
    Meeting meeting = meet_warp(SITE, value);
    uint32_t source = byte_offset / 4 % launch.wave_size;
    return meeting.lanes >> source & 1 ? meeting.values[source] : 0;
}
