// The table of kernels. plugin.h says what each computes, and docs/cpu-kernels.md how to add one.
#ifndef CPU_KERNELS_H
#define CPU_KERNELS_H

#include "program.h"

static inline bool takes_pools(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return launch->inputs[0]->dtype == NN_F32 || launch->inputs[0]->dtype == NN_BF16;
}

// The decompositions take a vector of rows at a time, and so are the faster on many rows that are
// shorter than a vector. They also need no room for a huge row of bf16 or f16 to be widened in.
static inline bool takes_rows(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    const nn_view *x = launch->inputs[0];
    return (x->sizes[1] >= GRAIN / 2 || x->sizes[0] < 16 * GRAIN) &&
           (!is_narrow(x->dtype) || x->sizes[1] <= 1 << 19);
}

// Large logits are better off with a map, which can store their gradient in their place.
static inline bool has_few_logits(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return count_elements(launch->inputs[0], 0, 2) <= 1 << 17;
}

enum { DOTS_BLOCK = 32 }; // numbers that share a scale, unless a weight's rows are of odd lengths

static inline bool takes_dots(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return launch->attributes[0].integer == 16 ||
           launch->inputs[2]->sizes[1] * DOTS_BLOCK == launch->inputs[0]->sizes[1];
}

static inline bool is_square(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return launch->inputs[0]->sizes[1] == launch->inputs[0]->sizes[2];
}

// Such lines are transformed in the workspace, which the plan accounts for, and not in the scratch.
static inline bool has_long_lines(const nn_launch *launch)
{
    return max(launch->inputs[0]->sizes[1], launch->outputs[0]->sizes[1]) > 1 << 13;
}

static inline int64_t measure_lines(nn_queue *queue, const nn_launch *launch)
{
    return has_long_lines(launch) ? measure_workspace(queue, launch) : 0;
}

// A kernel's row gives:
//   its name, as in plugin.h. The function plan_NAME turns a launch of it into jobs;
//   how often that function is compiled: COMPILED_ONCE in kernels/, and in vector_kernels/ for each
//     instruction set, at EACH_WIDTH or ONLY_32_BITS. The first input's dtype picks the width;
//   the version of its description in plugin.h that it follows, and any other fields of nn_kernel.
// clang-format off
#define KERNELS(ROW)                                                                               \
    ROW(map,              COMPILED_ONCE, 1)                                                        \
    ROW(reduce,           COMPILED_ONCE, 1, .workspace = measure_workspace)                        \
    ROW(scan,             COMPILED_ONCE, 1)                                                        \
    ROW(matmul,           COMPILED_ONCE, 1, .workspace = measure_workspace, .narrow_inputs = 1 | 2)\
    ROW(gather,           COMPILED_ONCE, 1)                                                        \
    ROW(scatter,          COMPILED_ONCE, 1)                                                        \
    ROW(scatter_extremes, COMPILED_ONCE, 1)                                                        \
    ROW(unfold,           COMPILED_ONCE, 1)                                                        \
    ROW(fold,             COMPILED_ONCE, 1)                                                        \
    ROW(conv,             COMPILED_ONCE, 1, .workspace = measure_workspace)                        \
    ROW(conv_input_grad,  COMPILED_ONCE, 1, .workspace = measure_workspace)                        \
    ROW(conv_weight_grad, COMPILED_ONCE, 1, .workspace = measure_workspace)                        \
    ROW(dots,             ONLY_32_BITS,  1, .supports = takes_dots)                                \
    ROW(max_pool,         ONLY_32_BITS,  1, .supports = takes_pools, .takes_epilogue = true)       \
    ROW(max_pool_grad,    ONLY_32_BITS,  1, .supports = takes_pools)                               \
    ROW(softmax,          EACH_WIDTH,    1, .supports = takes_rows, .takes_epilogue = true)        \
    ROW(softmax_grad,     EACH_WIDTH,    1, .supports = takes_rows, .takes_epilogue = true)        \
    ROW(cross_entropy,    EACH_WIDTH,    1, .supports = takes_rows, .takes_row_epilogue = true,    \
                                            .narrow_inputs = 1, .wants_epilogue = has_few_logits)  \
    ROW(layer_norm,       EACH_WIDTH,    1, .supports = takes_rows, .takes_epilogue = true,        \
                                            .narrow_inputs = 1)                                    \
    ROW(layer_norm_grad,  EACH_WIDTH,    1, .supports = takes_rows, .takes_epilogue = true,        \
                                            .narrow_inputs = 1 | 2)                                \
    ROW(complex_mul,      EACH_WIDTH,    1)                                                        \
    ROW(fft,              EACH_WIDTH,    1, .workspace = measure_lines)                            \
    ROW(rfft,             EACH_WIDTH,    1, .workspace = measure_lines)                            \
    ROW(irfft,            EACH_WIDTH,    1, .workspace = measure_lines)                            \
    ROW(solve_triangular, EACH_WIDTH,    1, .workspace = measure_workspace)                        \
    ROW(cholesky,         EACH_WIDTH,    1, .supports = is_square, .workspace = measure_workspace) \
    ROW(lu,               EACH_WIDTH,    1, .supports = is_square, .workspace = measure_workspace) \
    ROW(attention,        EACH_WIDTH,    2)                                                        \
    ROW(attention_grad,   EACH_WIDTH,    2, .workspace = measure_workspace,                        \
                                            .strided_outputs = 1 | 2 | 4)
// clang-format on

#define COMPILED_ONCE(function) function
#define EACH_WIDTH(function) NAMED(function)
#define ONLY_32_BITS(function) JOIN(function, ISA, 32)

#define DECLARE_PLANNER(name, compiled, ...) planner compiled(plan_##name);
KERNELS(DECLARE_PLANNER)

// A task's share of a domain whose elements are independent.
region share_of_domain(const task *task, int64_t rows, int64_t columns);

// The cycles that a product takes, on a core that starts two vector multiply-adds in each.
static inline double product_cost(const routines *simd, int64_t rows, int64_t columns,
                                  int64_t depth)
{
    enum { TILE_OVERHEAD = 4 }; // in steps of depth
    return 0.5 * (double)rows * (double)divide_up(columns, simd->products->lanes) *
           (double)(depth + TILE_OVERHEAD);
}

#endif
