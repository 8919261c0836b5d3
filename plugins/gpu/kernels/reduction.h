// Reduces each row of a matrix whose terms the caller defines. Besides the reduce primitive, this
// does thin matrix products, and adds up the partial sums of split-K ones.
#ifndef GPU_KERNELS_REDUCTION_H
#define GPU_KERNELS_REDUCTION_H

#include "kernels/kernels.h"

#define GPU_MAX_ACCUMULATORS 128

typedef struct gpu_reduction {
    const char *name;
    const nn_launch *launch;
    int64_t rows;
    int64_t length;
    bool along;        // neighbours in memory are terms of one row, not of neighbouring rows
    bool single_pass;  // must be one part, with no workspace
    bool term_stores;  // so it must not be taken twice where that takes atomics
    bool vectorized;   // $term can take four neighbours in memory; define_term is told if it does
    int32_t term_cost; // in instructions
    int32_t accumulator_count;
    struct {
        nn_reduction kind;
        nn_dtype type;
    } accumulators[GPU_MAX_ACCUMULATORS];

    // The struct $totals has a field valueN for accumulator N, and positionN if that finds one.
    // Defines `$totals $term(int row, int position)`, which sets the values. If vectorized, that
    // returns $vectors, and unless `along` it takes the position first.
    void (*define_term)(gpu_builder *builder, const struct gpu_reduction *reduction);
    // Defines `void $finish(int row, $totals totals)`.
    void (*define_finish)(gpu_builder *builder, const struct gpu_reduction *reduction);
    const void *problem; // the caller's own
} gpu_reduction;

static inline bool gpu_finds_position(nn_reduction kind)
{
    return kind == NN_REDUCE_ARGMIN || kind == NN_REDUCE_ARGMAX;
}

// The sum over the first axis of [splits, rows], which lies at the start of the launch's workspace.
// The caller adds `define_finish` and `problem`.
gpu_reduction gpu_sum_of_splits(const char *name, const nn_launch *launch, nn_dtype type,
                                int64_t splits, int64_t rows);

// It uses this many bytes at the start of the launch's workspace.
int64_t gpu_reduction_bytes(const gpu_traits *traits, const gpu_reduction *reduction);
void gpu_add_reduction(gpu_builder *builder, const gpu_reduction *reduction);

#endif
