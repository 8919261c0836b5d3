// Matrix units: instructions that multiply bf16 and sum in f32. A unit only multiplies one square
// tile, from operands that simd/pairs.c has packed. A pair is a 32-bit word that holds two bf16,
// neighbours along the depth.
#ifndef CPU_UNIT_H
#define CPU_UNIT_H

#include "simd/fetch.h"

enum {
    UNIT_SIDE = 32,   // the rows and columns of a tile, and a step of its depth
    UNIT_DEPTH = 512, // at most: the rows of A then take 34 of the 48 KiB of L1
    UNIT_A_STRIDE = UNIT_DEPTH + UNIT_SIDE // an odd number of cache lines
};

// C = A B, or C += A B.
typedef struct unit_tile {
    int64_t depth;     // a multiple of UNIT_SIDE
    const uint16_t *a; // [UNIT_SIDE][UNIT_A_STRIDE]
    const uint16_t *b; // [depth / 2][UNIT_SIDE][2]
    float *c;          // [UNIT_SIDE][c_stride]
    int64_t c_stride;
    bool accumulate;
    line_fetcher ahead; // a unit fetches lines once for each step of depth
} unit_tile;

typedef struct matrix_unit {
    const char *name;
    const char *isa;          // it is the default beside this instruction set only; NULL: never
    bool (*present)(void);    // in the processor
    bool (*worthwhile)(void); // faster here than f32's instructions; NULL: wherever it is present
    bool (*request)(void);    // asks the operating system for it; NULL: no need
    double cycles;            // roughly, for a tile and a step of depth
    // A thread multiplies tiles only between these two, which may be NULL.
    void (*enter)(void), (*leave)(void);
    void (*multiply)(unit_tile *tile);
} matrix_unit;

// Those that this processor has, the fastest first and the emulation last; NULL past that.
const matrix_unit *available_unit(int position);

// The one that NN_CPU_BF16 names, or else the fastest that goes with `isa`; NULL for none.
nn_status choose_unit(const nn_host *host, const char *isa, const matrix_unit **chosen);

// Whether the operating system grants the unit, and it multiplies rightly. The first call finds
// out, for the whole process.
bool unit_works(const matrix_unit *unit);

#endif
