/* What AMD's maths library uses beyond plain LLVM. An approximate instruction gives the nearest
   value, so errors measured here are not those of a GPU. */

#include <math.h>
#include <stdint.h>

static float flush(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

float amdgcn_exp2_f32(float x) { return flush(exp2(x)); }
float amdgcn_log_f32(float x) { return log2(flush(x)); }
float amdgcn_rcp_f32(float x) { return flush(1 / flush(x)); }
float amdgcn_sqrt_f32(float x) { return sqrtf(flush(x)); }
double amdgcn_rcp_f64(double x) { return 1 / x; }
double amdgcn_rsq_f64(double x) { return 1 / sqrt(x); }

/* LLVM may split this operation in two, but on these GPUs it does not. */
float fmuladd_f32(float a, float b, float c) { return fmaf(a, b, c); }
double fmuladd_f64(double a, double b, double c) { return fma(a, b, c); }

enum { KNOWN_BITS = 1201 };

static const uint64_t TWO_OVER_PI[] = {
    0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
    0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
    0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
    0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B0000,
};

/* One stretch of 53 bits of 2/pi, counted from the first that matters to a multiple of x. */
double amdgcn_trig_preop_f64(double x, uint32_t stretch) {
    union { double number; uint64_t bits; } view = {x};
    int exponent = view.bits >> 52 & 0x7FF;
    int first = 53 * (stretch & 31) + (exponent > 1077 ? exponent - 1077 : 0);
    uint64_t bits = 0;
    for (int bit = first; bit < first + 53; bit++)
        bits = bits << 1 | (bit < KNOWN_BITS && TWO_OVER_PI[bit / 64] >> (63 - bit % 64) & 1);
    return ldexp(bits, -53 - first + (exponent >= 1968 ? 128 : 0));
}

/* These take an angle in turns. */
float amdgcn_sin_f32(float x) { return sin(2 * acos(-1) * x); }
float amdgcn_cos_f32(float x) { return cos(2 * acos(-1) * x); }
