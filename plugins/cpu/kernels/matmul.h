// The plan of a matmul.
#ifndef CPU_MATMUL_H
#define CPU_MATMUL_H

#include "multiplier.h"
#include "writeback.h"

enum { ALIGNED_ROWS = 96 }; // rows: whole strips, and whole cache lines when transposed

typedef struct factor {
    int32_t input;
    nn_dtype dtype;
    int64_t size, stride; // of the axis that the result keeps
    int64_t depth_stride;
    axis_run batches;
} factor;

typedef struct tiling {
    bool swapped;
    bool dots;
    bool packs_a, packs_b;
    int64_t height, width, depth; // of a block
    int64_t parts;                // of the whole depth
    double cost, time;            // in all, and on all threads
} tiling;

typedef struct matmul {
    const routines *simd;
    multiplier way;
    factor a, b;
    int64_t batches, depth;
    int64_t threads; // that it is large enough for
    tiling tiling;
    int64_t row_blocks, column_blocks, blocks;
    int64_t chunk; // rows from one visit to the epilogue to the next
    const int64_t *a_steps;
    int64_t a_stride, c_stride;    // in the scratch
    const program_view *direct;    // the output, if the tiles can write to it themselves
    bool far_a, far_b, far_result; // too large to be near the core
    writeback writeback;
    int64_t last_packed, a_offset, b_offset, c_offset; // in the scratch
} matmul;

// The cheapest by a rough model, given the factors, the epilogue and the threads.
tiling choose_tiling(const builder *builder, const matmul *plan);

#endif
