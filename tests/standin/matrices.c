/* A wave's matrix product, from each lane's registers. */

#include "matrices.h"

#include <string.h>

enum { LARGEST_SIDE = 32 };

typedef union {
    uint32_t bits;
    int32_t integer;
    float number;
} Word;

static double element_of(const Slot *slot, int number, Type type) {
    switch (type) {
    case HALF: return slot->halves[number];
    case BRAIN_FLOAT: return (Word){(uint32_t)slot->shorts[number] << 16}.number;
    case TENSOR_FLOAT: return (Word){slot->words[number] & ~0x1FFFu}.number;
    case FLOAT: return (Word){slot->words[number]}.number;
    case BYTE: return slot->bytes[number];
    default: return (Word){slot->words[number]}.integer;
    }
}

typedef struct {
    const Unit *unit;
    Registers own;
    int copies;
    Slot *d;
} Product;

/* The hardware reads the registers of a lane that has ended, whatever they hold. */
static const Registers *registers_of(void *const lanes[], int lane) {
    static Registers unknown;
    if (lanes[lane]) return &((const Product *)lanes[lane])->own;
    return memset(&unknown, 0xFF, sizeof unknown);
}

static void require_copies(void *const lanes[], int copies) {
    for (int lane = 0; lane < copies; lane++)
        if (lanes[lane] && lanes[lane + copies] &&
            memcmp(registers_of(lanes, lane), registers_of(lanes, lane + copies), 2 * sizeof(Slot)))
            fail(LAUNCH_FAILED, "lanes %d and %d hold different factors", lane, lane + copies);
}

static void multiply_for_all(void *const lanes[], void *any) {
    const Unit *unit = ((const Product *)any)->unit;
    require_copies(lanes, ((const Product *)any)->copies);
    static double a[LARGEST_SIDE][LARGEST_SIDE], b[LARGEST_SIDE][LARGEST_SIDE];
    for (int k = 0; k < unit->k; k++) {
        for (int i = 0; i < unit->m; i++) {
            Home home = unit->a(i, k);
            a[i][k] = element_of(&registers_of(lanes, home.lane)->a, home.element, unit->factor);
        }
        for (int j = 0; j < unit->n; j++) {
            Home home = unit->b(k, j);
            b[k][j] = element_of(&registers_of(lanes, home.lane)->b, home.element, unit->factor);
        }
    }
    Type total = unit->factor == BYTE ? INTEGER : FLOAT;
    for (int i = 0; i < unit->m; i++)
        for (int j = 0; j < unit->n; j++) {
            Home home = unit->c(i, j);
            Product *holder = lanes[home.lane];
            if (!holder) continue;
            double sum = element_of(&holder->own.c, home.element, total);
            for (int k = 0; k < unit->k; k++) sum += a[i][k] * b[k][j];
            holder->d->words[home.element] =
                total == INTEGER ? (uint32_t)(int64_t)sum : (Word){.number = sum}.bits;
        }
}

void multiply(const void *site, const Unit *unit, const Registers *own, int copies, Slot *d) {
    act_as_wave(site, multiply_for_all, &(Product){unit, *own, copies, d});
}
