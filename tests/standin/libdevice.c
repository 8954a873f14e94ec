/* What NVIDIA's maths library uses beyond plain LLVM. An approximate instruction gives the nearest
   value that its result can hold, so errors measured here are not those of a GPU. */

#include <fenv.h>
#include <math.h>
#include <stdint.h>

typedef union {
    double number;
    uint64_t bits;
} Double;

static float flush(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

/* The approximate instructions on doubles read and write only the upper word. */
static double upper_word(double x) {
    if (fpclassify(x) == FP_SUBNORMAL) return copysign(0, x);
    return isnan(x) ? x : (Double){.bits = (Double){x}.bits >> 32 << 32}.number;
}

static float fma_rounding(int mode, volatile float a, float b, float c) {
    fesetround(mode);
    volatile float result = fmaf(a, b, c);
    fesetround(FE_TONEAREST);
    return result;
}

int32_t nvvm_f2i_rz(float), nvvm_d2i_rz(double);

float nvvm_add_rn_f(float a, float b) { return a + b; }
float nvvm_add_rz_f(float a, float b) { return fma_rounding(FE_TOWARDZERO, a, 1, b); }
float nvvm_mul_rn_f(float a, float b) { return a * b; }
float nvvm_div_rn_f(float a, float b) { return a / b; }
float nvvm_fma_rm_f(float a, float b, float c) { return fma_rounding(FE_DOWNWARD, a, b, c); }
float nvvm_fma_rz_f(float a, float b, float c) { return fma_rounding(FE_TOWARDZERO, a, b, c); }
float nvvm_fabs_f32(float x) { return fabsf(x); }
float nvvm_round_f(float x) { return rintf(x); }
float nvvm_saturate_f(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }
int32_t nvvm_f2i_rn(float x) { return nvvm_f2i_rz(rintf(x)); }

float nvvm_div_approx_f(float a, float b) { return a / b; }
float nvvm_div_approx_ftz_f(float a, float b) { return flush(flush(a) / flush(b)); }
float nvvm_ex2_approx_f32(float x) { return exp2(x); }
float nvvm_ex2_approx_ftz_f32(float x) { return flush(exp2(x)); }
float nvvm_lg2_approx_f(float x) { return log2(x); }
float nvvm_lg2_approx_ftz_f(float x) { return log2(flush(x)); }
float nvvm_rsqrt_approx_ftz_f(float x) { return 1 / sqrt(flush(x)); }

double nvvm_add_rn_d(double a, double b) { return a + b; }
double nvvm_mul_rn_d(double a, double b) { return a * b; }
double nvvm_fabs_f64(double x) { return fabs(x); }
double nvvm_round_d(double x) { return rint(x); }
double nvvm_rcp_approx_ftz_d(double x) { return upper_word(1 / upper_word(x)); }
int32_t nvvm_d2i_rn(double x) { return nvvm_d2i_rz(rint(x)); }
uint32_t nvvm_d2i_hi(double x) { return (Double){x}.bits >> 32; }
uint32_t nvvm_d2i_lo(double x) { return (Double){x}.bits; }

double nvvm_lohi_i2d(uint32_t low, uint32_t high) {
    return (Double){.bits = (uint64_t)high << 32 | low}.number;
}

/* Inline PTX, named by its first instruction that is no move and by its first constraint. Two
   results come back in two registers, as the halves of a `Wide` do. */

typedef unsigned __int128 Wide;

static Wide join(uint64_t low, uint64_t high) { return (Wide)high << 64 | low; }

float ptx_rcp_approx_ftz_f32_f(float x) { return flush(1 / flush(x)); }
double ptx_rsqrt_approx_ftz_f64_d(double x) { return upper_word(1 / sqrt(upper_word(x))); }
Wide ptx_mul_lo_u32_l(uint64_t a, uint64_t b) { return (Wide)a * b; }
Wide ptx_mad_lo_cc_u32_l(uint64_t a, uint64_t b, uint64_t c) { return (Wide)a * b + c; }

Wide ptx_mad_lo_cc_u32_r(uint32_t a, uint32_t b, uint32_t c) {
    uint64_t sum = (uint64_t)a * b + c;
    return join((uint32_t)sum, sum >> 32);
}

Wide ptx_add_cc_u32_l(uint64_t a_low, uint64_t a_high, uint64_t b_low, uint64_t b_high) {
    return join(a_low, a_high) + join(b_low, b_high);
}

Wide ptx_sub_cc_u32_l(uint64_t a_low, uint64_t a_high, uint64_t b_low, uint64_t b_high) {
    return join(a_low, a_high) - join(b_low, b_high);
}

double ptx_setp_equ_f64_d(double a, double b, double if_equal, double otherwise) {
    return islessgreater(a, b) ? otherwise : if_equal;
}
