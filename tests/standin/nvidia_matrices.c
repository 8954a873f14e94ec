/* `mma`, `ldmatrix` and `cp.async`, as the PTX manual defines them. */

#include <string.h>

#include "matrices.h"

/* The manual counts lanes in eight groups of four. */
static int lane_of(int group, int member) { return 4 * group + member; }

static Home total(int row, int column) {
    return (Home){lane_of(row % 8, column / 2), (row >= 8 ? 2 : 0) + column % 2};
}

/* a0 and a1 are in the top left quarter, a2 and a3 below them, and a4 to a7 on the right. */
static Home a_of_halves(int row, int column) {
    int element = (column >= 8 ? 4 : 0) + (row >= 8 ? 2 : 0) + column % 2;
    return (Home){lane_of(row % 8, column % 8 / 2), element};
}

static Home b_of_halves(int row, int column) {
    return (Home){lane_of(column, row % 8 / 2), (row >= 8 ? 2 : 0) + row % 2};
}

static Home a_of_bytes(int row, int column) {
    int element = (column >= 16 ? 8 : 0) + (row >= 8 ? 4 : 0) + column % 4;
    return (Home){lane_of(row % 8, column % 16 / 4), element};
}

static Home b_of_bytes(int row, int column) {
    return (Home){lane_of(column, row % 16 / 4), (row >= 16 ? 4 : 0) + row % 4};
}

static Home a_of_floats(int row, int column) {
    return (Home){lane_of(row % 8, column % 4), (column >= 4 ? 2 : 0) + (row >= 8)};
}

static Home b_of_floats(int row, int column) { return (Home){lane_of(column, row % 4), row >= 4}; }

static const Slot *gather(Slot *to, const Slot *arguments, int count) {
    for (int each = 0; each < count; each++) to->words[each] = arguments[each].words[0];
    return arguments + count;
}

/* Each argument is one register. */
#define MMA(name, depth, factor, kind, a_registers, b_registers)                          \
    void nvvm_mma_m16n8k##depth##_row_col_##name(const void *site, const Slot *x, Slot *d) { \
        static const Unit unit = {16, 8, depth, factor, a_of_##kind, b_of_##kind, total}; \
        Registers own;                                                                    \
        gather(&own.c, gather(&own.b, gather(&own.a, x, a_registers), b_registers), 4);   \
        multiply(site, &unit, &own, 0, d);                                                \
    }

MMA(f32_f32, 8, HALF, halves, 2, 1)
MMA(f32_f32, 16, HALF, halves, 4, 2)
MMA(bf16, 16, BRAIN_FLOAT, halves, 4, 2)
MMA(s8, 32, BYTE, bytes, 4, 2)
MMA(tf32, 8, TENSOR_FLOAT, floats, 4, 2)

typedef struct {
    const uint16_t *row;
    int count;
    bool is_transposed;
    Slot *result;
} MatrixLoad;

static void load_for_all(void *const lanes[], void *any) {
    const MatrixLoad *load = any;
    for (int matrix = 0; matrix < load->count; matrix++)
        for (int row = 0; row < 8; row++) {
            const MatrixLoad *giver = lanes[8 * matrix + row];
            for (int column = 0; column < 8; column++) {
                int i = load->is_transposed ? column : row, j = load->is_transposed ? row : column;
                MatrixLoad *taker = lanes[lane_of(i, j / 2)];
                if (taker) taker->result->shorts[2 * matrix + j % 2] = giver ? giver->row[column] : ~0;
            }
        }
}

static void load_matrices(const void *site, MatrixLoad load) {
    check_shared(load.row, 16);
    if (position()->lane < 8 * load.count) note_access(site, load.row, 16, MATRIX_LOAD);
    act_as_wave(site, load_for_all, &load);
}

#define LDMATRIX(count, name, is_transposed)                                                  \
    void nvvm_ldmatrix_sync_aligned_m8n8_x##count##_##name##_p3(const void *site, const Slot *x, \
                                                                Slot *result) {               \
        load_matrices(site, (MatrixLoad){x->pointer, count, is_transposed, result});          \
    }

LDMATRIX(1, b16, false)
LDMATRIX(2, b16, false)
LDMATRIX(4, b16, false)
LDMATRIX(1, trans_b16, true)
LDMATRIX(2, trans_b16, true)
LDMATRIX(4, trans_b16, true)

/* A copy lands as late as it may. It spoils its destination at once, as it might land then. */
static void start_copy(const void *site, char *to, const char *from, uint32_t size, uint32_t read) {
    check_shared(to, size);
    if (read > size) fail(LAUNCH_FAILED, "a copy of %u bytes reads %u", size, read);
    check_alignment((uintptr_t)from, size);
    note_access(site, to, size, COPY);
    Copies *copies = pending_copies();
    if (copies->count == MOST_COPIES) fail(LAUNCH_FAILED, "a thread has too many pending copies");
    Copy *copy = &copies->all[copies->count++];
    *copy = (Copy){to, size, copies->groups};
    if (read) memcpy(copy->bytes, from, read);
    memset(to, JUNK, size);
}

#define CP_ASYNC(level, size)                                                                    \
    void nvvm_cp_async_##level##_shared_global_##size##_s(char *to, const char *from, uint32_t read) { \
        start_copy(__builtin_return_address(0), to, from, size, read);                           \
    }

CP_ASYNC(ca, 4)
CP_ASYNC(ca, 8)
CP_ASYNC(cg, 16)

void nvvm_cp_async_commit_group(void) { pending_copies()->groups++; }

void nvvm_cp_async_wait_group(uint32_t left) {
    Copies *copies = pending_copies();
    uint32_t kept = 0;
    for (Copy *copy = copies->all; copy < copies->all + copies->count; copy++)
        if (copy->group + left < copies->groups)
            memcpy(copy->to, copy->bytes, copy->size);
        else
            copies->all[kept++] = *copy;
    copies->count = kept;
}
