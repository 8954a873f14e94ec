/* What the vendors' matrix instructions have in common. */

#include "machine.h"

typedef enum { HALF, BRAIN_FLOAT, TENSOR_FLOAT, FLOAT, BYTE, INTEGER } Type;

/* The lane that holds an element of a matrix, and the element's number among that lane's. */
typedef struct {
    int lane, element;
} Home;

/* `d = c + a @ b`, of m by k and k by n. Each function takes a row and a column. */
typedef struct {
    int m, n, k;
    Type factor;
    Home (*a)(int, int), (*b)(int, int), (*c)(int, int);
} Unit;

/* One lane's registers for each matrix, in order. */
typedef struct {
    Slot a, b, c;
} Registers;

/* Waits for the wave, and gives this lane's registers of `d`. Where an element of a factor has
   `copies` in the lanes so far on, these must agree. */
void multiply(const void *site, const Unit *unit, const Registers *own, int copies, Slot *d);
