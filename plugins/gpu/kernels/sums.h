// What the kernels share whose epilogue yields to sums down the columns: nn_launch's `sums`.
#ifndef GPU_KERNELS_SUMS_H
#define GPU_KERNELS_SUMS_H

#include "kernels/kernels.h"

// Defines $sums and its functions, as sums.kernel describes them, unless the part has them. With
// NULL, $HAS_SUMS is 0 and they do nothing. gpu_define_epilogue calls this.
void gpu_use_sums(gpu_builder *builder, const nn_view *sums);

// Adds $join_in_subgroup, after that and gpu_use_lanes.
void gpu_use_subgroup_sums(gpu_builder *builder, const nn_view *sums);

// A map whose body yields: its `count_sums`, and its part.
int64_t gpu_count_map_sums(nn_queue *queue, const nn_launch *launch);
void gpu_add_summing_map(gpu_builder *builder, const nn_launch *launch);

// A kernel with an epilogue, which some of its ways can sum.
typedef struct gpu_summing_kernel {
    // The partial sums that the launch's way leaves for each column, or 0 if it cannot.
    int64_t (*count)(const gpu_traits *traits, const nn_launch *launch);
    int64_t (*bytes)(const gpu_traits *traits, const nn_launch *launch);
    void (*add)(gpu_builder *builder, const nn_launch *launch);
} gpu_summing_kernel;

// A driver that lacks registers may change the way after the core has fixed the sums.
// These two then have the kernel store its results, and run the epilogue in a pass of its own.
int64_t gpu_summing_bytes(const gpu_summing_kernel *kernel, const gpu_traits *traits,
                          const nn_launch *launch);
void gpu_add_summing(const gpu_summing_kernel *kernel, gpu_builder *builder,
                     const nn_launch *launch);

// Registers such a kernel. The last arguments are its gpu_summing_kernel's.
#define GPU_SUMMING_KERNEL(kernel, accepts, wants, ...)                                            \
    static const gpu_summing_kernel kernel##_ways = {__VA_ARGS__};                                 \
    static int64_t kernel##_sums(nn_queue *queue, const nn_launch *launch)                         \
    {                                                                                              \
        return kernel##_ways.count(gpu_queue_traits(queue), launch);                               \
    }                                                                                              \
    static int64_t kernel##_workspace(nn_queue *queue, const nn_launch *launch)                    \
    {                                                                                              \
        return gpu_summing_bytes(&kernel##_ways, gpu_queue_traits(queue), launch);                 \
    }                                                                                              \
    static void build_##kernel(gpu_builder *builder, const nn_launch *launch)                      \
    {                                                                                              \
        gpu_add_summing(&kernel##_ways, builder, launch);                                          \
    }                                                                                              \
    GPU_KERNEL(kernel, build_##kernel, .supports = (accepts), .workspace = kernel##_workspace,     \
               .wants_epilogue = (wants), .count_sums = kernel##_sums)

#endif
