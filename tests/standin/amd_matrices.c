/* MFMA and WMMA of 16 by 16, as the ISA manuals of CDNA, RDNA 3 and RDNA 4 define them. */

#include "matrices.h"

/* On all of them a lane has one row of A, and the same column of B. */
#define FACTORS(name, lane_group, element)                                                  \
    static Home name##_a(int i, int k) { return (Home){i + 16 * (lane_group), (element)}; } \
    static Home name##_b(int k, int j) { return name##_a(j, k); }

/* CDNA's four groups of lanes share out K, so many elements to each. */
FACTORS(cdna_by_1, k, 0)
FACTORS(cdna_by_4, k / 4, k % 4)
FACTORS(cdna_by_8, k / 8, k % 8)
FACTORS(rdna3, 0, k)
FACTORS(rdna4_halves, k / 4 % 2, k / 8 * 4 + k % 4)
FACTORS(rdna4_bytes, k / 8, k % 8)

static Home cdna_c(int i, int j) { return (Home){j + 16 * (i / 4), i % 4}; }
static Home rdna3_c(int i, int j) { return (Home){j + 16 * (i % 2), i / 2}; }
static Home rdna4_c(int i, int j) { return (Home){j + 16 * (i / 8), i % 8}; }

static void require(bool holds, const char *what) {
    if (!holds) fail(LAUNCH_FAILED, "a matrix instruction %s", what);
}

#define MFMA(name, depth, factor, kind)                                               \
    void amdgcn_mfma_##name(const void *site, const Slot *x, Slot *d) {               \
        static const Unit unit = {16, 16, depth, factor, kind##_a, kind##_b, cdna_c}; \
        require(launch.wave_size == 64, "needs a wave of 64");                        \
        require(!(x[3].words[0] | x[4].words[0] | x[5].words[0]), "has a modifier");  \
        multiply(site, &unit, &(Registers){x[0], x[1], x[2]}, 0, d);                  \
    }

MFMA(f32_16x16x4f32, 4, FLOAT, cdna_by_1)
MFMA(f32_16x16x16f16, 16, HALF, cdna_by_4)
MFMA(f32_16x16x16bf16_1k, 16, BRAIN_FLOAT, cdna_by_4)
MFMA(i32_16x16x16i8, 16, BYTE, cdna_by_4)
MFMA(i32_16x16x32_i8, 32, BYTE, cdna_by_8)

static void wmma(const void *site, const Unit *unit, const Slot *x, int copies, Slot *d) {
    require(launch.wave_size == 32, "needs a wave of 32");
    if (unit->factor != BYTE) return multiply(site, unit, &(Registers){x[0], x[1], x[2]}, copies, d);
    require(x[0].bytes[0] && x[2].bytes[0] && !x[5].bytes[0], "is unsigned, or saturates");
    multiply(site, unit, &(Registers){x[1], x[3], x[4]}, copies, d);
}

#define WMMA(name, factor, kind, c, copies)                                   \
    void amdgcn_wmma_##name(const void *site, const Slot *x, Slot *d) {       \
        static const Unit unit = {16, 16, 16, factor, kind##_a, kind##_b, c}; \
        wmma(site, &unit, x, copies, d);                                      \
    }

WMMA(f32_16x16x16_f16_v8f32_v16f16, HALF, rdna3, rdna3_c, 16)
WMMA(f32_16x16x16_bf16_v8f32_v16i16, BRAIN_FLOAT, rdna3, rdna3_c, 16)
WMMA(i32_16x16x16_iu8_v8i32_v4i32, BYTE, rdna3, rdna3_c, 16)
WMMA(f32_16x16x16_f16_v8f32_v8f16, HALF, rdna4_halves, rdna4_c, 0)
WMMA(f32_16x16x16_bf16_v8f32_v8i16, BRAIN_FLOAT, rdna4_halves, rdna4_c, 0)
WMMA(i32_16x16x16_iu8_v8i32_v2i32, BYTE, rdna4_bytes, rdna4_c, 0)
