// A tile by AMX, whose eight registers each hold 16 rows of 64 bytes. Registers 0 to 3 are the
// quarters of C, 4 and 5 the halves of A, and 6 and 7 those of B, so each load feeds two products.
//
// The file that includes this defines the instructions, real or emulated: TILE_ZERO(register),
// TILE_LOAD, TILE_STREAM and TILE_STORE(register, address, stride in bytes), and TILE_DOT(c, a, b).
// TILE_STREAM is a load that spares L1, where A is to stay.
#ifndef CPU_AMX_TILE_H
#define CPU_AMX_TILE_H

#include "unit.h"

enum {
    HALF = UNIT_SIDE / 2,
    AMX_CYCLES = 96 // four products of 16 cycles, and some waiting for L2
};

static inline void multiply_quarters(unit_tile *tile)
{
    const int64_t a_bytes = UNIT_A_STRIDE * sizeof(uint16_t);
    const int64_t b_bytes = UNIT_SIDE * sizeof(uint32_t);
    const int64_t c_bytes = tile->c_stride * (int64_t)sizeof(float);
    float *upper = tile->c;
    float *lower = upper + HALF * tile->c_stride;
    if (tile->accumulate) {
        TILE_LOAD(0, upper, c_bytes);
        TILE_LOAD(1, upper + HALF, c_bytes);
        TILE_LOAD(2, lower, c_bytes);
        TILE_LOAD(3, lower + HALF, c_bytes);
    } else {
        TILE_ZERO(0);
        TILE_ZERO(1);
        TILE_ZERO(2);
        TILE_ZERO(3);
    }
    line_fetcher ahead = tile->ahead;
    const uint16_t *b = tile->b;
    const uint16_t *end = tile->a + tile->depth;
    for (const uint16_t *a = tile->a; a < end; a += UNIT_SIDE, b += UNIT_SIDE * UNIT_SIDE) {
        TILE_STREAM(6, b, b_bytes);
        TILE_LOAD(4, a, a_bytes);
        TILE_DOT(0, 4, 6);
        TILE_LOAD(5, a + HALF * UNIT_A_STRIDE, a_bytes);
        TILE_DOT(2, 5, 6);
        TILE_STREAM(7, b + 2 * HALF, b_bytes);
        TILE_DOT(1, 4, 7);
        TILE_DOT(3, 5, 7);
        fetch_lines(&ahead);
    }
    tile->ahead = ahead;
    TILE_STORE(0, upper, c_bytes);
    TILE_STORE(2, lower, c_bytes);
    TILE_STORE(1, upper + HALF, c_bytes);
    TILE_STORE(3, lower + HALF, c_bytes);
}

#endif
