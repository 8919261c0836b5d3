// The way to a device's matrix units (tensor cores). They multiply fragments: small matrices that
// a subgroup holds in its registers. The left factor is [$ROWS, $INNER], the right one [$INNER,
// $COLUMNS], and each lane has an equal share of their [$ROWS, $COLUMNS] sums. The traits'
// matrix_dialect defines the words below. Every lane must reach them together.
//
//   LEFT_TILE(dtype), RIGHT_TILE(dtype)
//       The types of the two factors' fragments. `dtype` is $DTYPE: bf16 or f16.
//   SUM_TILE
//       The type of a fragment of f32 sums. sum[i] is the lane's element i.
//   clear_tile(sum)
//       Sets it to zero.
//   load_left(tile, at, pitch, order), load_right(tile, at, pitch, order)
//       Load a fragment from SHARED4(at). Its lines lie `pitch` vectors apart, and are its rows if
//       `order` is BY_ROWS, or its columns if BY_COLUMNS.
//   multiply_add(dtype, sum, left, right)
//       sum += left x right.
//   store_sums(sum, at, pitch), store_narrowed(dtype, sum, at, pitch)
//       Store a fragment by rows at SHARED4(at): as f32, or rounded to the dtype.
//   find_positions(sum)
//       Sets each element to its row * $COLUMNS + column. All the group's threads call it, and it
//       may overwrite the start of shared memory.
//   subgroup_any(condition)
//       Whether it holds in any lane.
//   SUBGROUP_BARRIER
//       Lets the lanes see each other's stores to shared memory.
//
// The traits have a register_dialect only if the fragments are 16 x 16 x 16 on 32 lanes, as NVIDIA
// lays them out. Element i of a lane's sums then lies in a quarter of the fragment, and there in
// row lane / 4 and column 2 (lane % 4) + i % 2. That dialect adds:
//
//   is_lower(i), is_right(i)
//       Which quarter that is: 0 or 1.
//   round_to_left(dtype, left, sum)
//       Makes a left factor of the sums, rounded to nearest. Beyond 2^111 they may become NaN.
//   cut_to_left(dtype, left, sum)
//       The same for any sums, where truncating them will do.
//   quick_exp2(x)
//       2^x by one instruction, with no subnormal results.
#ifndef GPU_KERNELS_MATRICES_H
#define GPU_KERNELS_MATRICES_H

#include "kernels/kernels.h"

#define GPU_VECTOR_HALVES 8 // 16-bit elements in a uvec4

static inline bool gpu_has_matrices(const gpu_traits *traits, nn_dtype dtype)
{
    return traits->matrix_dtypes & 1U << dtype;
}

// The registers that a lane needs for a fragment of sums, and for a left one with some right ones.
static inline int32_t gpu_sum_registers(const gpu_traits *traits)
{
    return traits->fragment.rows * traits->fragment.columns / traits->subgroup_size;
}

static inline int32_t gpu_factor_registers(const gpu_traits *traits, int32_t right_fragments)
{
    gpu_fragment shape = traits->fragment;
    return (shape.rows + right_fragments * shape.columns) * shape.depth / 2 / traits->subgroup_size;
}

// Call it after gpu_set_threads.
static inline void gpu_use_matrices(gpu_builder *builder, nn_dtype dtype)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    gpu_use_lanes(builder);
    gpu_use_shared(builder, (int64_t)traits->fragment.rows * traits->fragment.columns);
    gpu_constant(builder, "ROWS", traits->fragment.rows);
    gpu_constant(builder, "COLUMNS", traits->fragment.columns);
    gpu_constant(builder, "INNER", traits->fragment.depth);
    gpu_define(builder, "DTYPE", gpu_dtype_name(dtype));
    gpu_paste(builder, traits->matrix_dialect);
}

#endif
