// The way to a device's matrix units. A subgroup holds square tiles of $SIDE rows, 8 elements in
// each lane. These words are macros, and every lane of the subgroup must reach them together:
//
//   LEFT_TILE($DTYPE), RIGHT_TILE($DTYPE)   the types of 16-bit operands
//   SUM_TILE                                the type of f32 sums; sum[i] is the lane's element i
//   clear_tile(sum)
//   load_left(tile, at, pitch, order)       from SHARED4(at), with lines `pitch` vectors apart that
//   load_right(tile, at, pitch, order)      are the tile's rows (BY_ROWS) or its columns
//   (BY_COLUMNS) multiply_add($DTYPE, sum, left, right) store_sums(sum, at, pitch)              by
//   rows, as f32 store_narrowed($DTYPE, sum, at, pitch)  by rows, as that dtype find_positions(sum)
//   sets each element to row * $SIDE + column. The whole
//                                           group calls it, and it overwrites shared memory
//   subgroup_any(condition), SUBGROUP_BARRIER
#ifndef GPU_KERNELS_MATRICES_H
#define GPU_KERNELS_MATRICES_H

#include "kernels/kernels.h"

#define GPU_VECTOR_HALVES 8 // 16-bit elements in a uvec4

static inline bool gpu_has_matrices(const gpu_traits *traits, nn_dtype dtype)
{
    return traits->matrix_dtypes & 1U << dtype;
}

// Call it after gpu_set_threads.
static inline void gpu_use_matrices(gpu_builder *builder, nn_dtype dtype)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    gpu_use_lanes(builder);
    gpu_use_shared(builder, (int64_t)traits->matrix_side * traits->matrix_side);
    gpu_constant(builder, "SIDE", traits->matrix_side);
    gpu_define(builder, "DTYPE", dtype == NN_BF16 ? "bf16" : "f16");
    gpu_paste(builder, traits->matrix_dialect);
}

#endif
