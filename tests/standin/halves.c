/* The conversions of 16-bit floats that LLVM calls on a processor without instructions for them.
   `host_x` stands for `__x`. */

#include <math.h>
#include <stdint.h>

typedef union {
    float number;
    uint32_t bits;
} Float;

float host_extendhfsf2(_Float16 x) { return x; }
double host_extendhfdf2(_Float16 x) { return x; }
_Float16 host_truncsfhf2(float x) { return x; }
_Float16 host_truncdfhf2(double x) { return x; }

/* Older C compilers have no bfloat16. It is returned in the low half of a float's register. */
float host_truncsfbf2(float x) {
    uint32_t bits = (Float){x}.bits;
    return (Float){.bits = isnan(x) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16}.number;
}

/* Rounding to odd first keeps the second rounding right. */
float host_truncdfbf2(double x) {
    Float near = {x};
    if (near.number != x && !isnan(x)) near.bits = (near.bits - (fabs(near.number) > fabs(x))) | 1;
    return host_truncsfbf2(near.number);
}
