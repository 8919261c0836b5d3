// The table of kernels. plugin.h says what each computes, and docs/cpu-kernels.md how to add one.
#ifndef CPU_KERNELS_H
#define CPU_KERNELS_H

#include "program.h"

static inline bool takes_pools(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return launch->inputs[0]->dtype == NN_F32 || launch->inputs[0]->dtype == NN_BF16;
}

// The decompositions convert bf16 and f16 as they load them, and lose little. On many rows that are
// shorter than a vector they are the faster, since they take a vector of rows at a time.
static inline bool takes_rows(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    const nn_view *x = launch->inputs[0];
    return !is_narrow(x->dtype) && (x->sizes[1] >= GRAIN / 2 || x->sizes[0] < 16 * GRAIN);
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
//   the nn_kernel's `supports`, `workspace` and `takes_epilogue`.
// clang-format off
#define KERNELS(ROW)                                                                               \
    ROW(map,              COMPILED_ONCE, NULL,        NULL,              false)                    \
    ROW(reduce,           COMPILED_ONCE, NULL,        measure_workspace, false)                    \
    ROW(scan,             COMPILED_ONCE, NULL,        NULL,              false)                    \
    ROW(matmul,           COMPILED_ONCE, NULL,        measure_workspace, false)                    \
    ROW(gather,           COMPILED_ONCE, NULL,        NULL,              false)                    \
    ROW(scatter,          COMPILED_ONCE, NULL,        NULL,              false)                    \
    ROW(unfold,           COMPILED_ONCE, NULL,        NULL,              false)                    \
    ROW(fold,             COMPILED_ONCE, NULL,        NULL,              false)                    \
    ROW(conv,             COMPILED_ONCE, NULL,        measure_workspace, false)                    \
    ROW(conv_input_grad,  COMPILED_ONCE, NULL,        measure_workspace, false)                    \
    ROW(conv_weight_grad, COMPILED_ONCE, NULL,        measure_workspace, false)                    \
    ROW(dots,             ONLY_32_BITS,  takes_dots,  NULL,              false)                    \
    ROW(max_pool,         ONLY_32_BITS,  takes_pools, NULL,              true)                     \
    ROW(max_pool_grad,    ONLY_32_BITS,  takes_pools, NULL,              false)                    \
    ROW(softmax,          EACH_WIDTH,    takes_rows,  NULL,              true)                     \
    ROW(softmax_grad,     EACH_WIDTH,    takes_rows,  NULL,              true)                     \
    ROW(cross_entropy,    EACH_WIDTH,    takes_rows,  NULL,              false)                    \
    ROW(layer_norm,       EACH_WIDTH,    takes_rows,  NULL,              true)                     \
    ROW(layer_norm_grad,  EACH_WIDTH,    takes_rows,  NULL,              true)                     \
    ROW(fft,              EACH_WIDTH,    NULL,        measure_lines,     false)                    \
    ROW(rfft,             EACH_WIDTH,    NULL,        measure_lines,     false)                    \
    ROW(irfft,            EACH_WIDTH,    NULL,        measure_lines,     false)                    \
    ROW(solve_triangular, EACH_WIDTH,    NULL,        measure_workspace, false)                    \
    ROW(cholesky,         EACH_WIDTH,    is_square,   measure_workspace, false)                    \
    ROW(lu,               EACH_WIDTH,    is_square,   measure_workspace, false)                    \
    ROW(attention,        EACH_WIDTH,    NULL,        NULL,              false)                    \
    ROW(attention_grad,   EACH_WIDTH,    NULL,        NULL,              false)
// clang-format on

// Of a kernel's description in plugin.h.
#define VERSION_OF(name)                                                                           \
    (KERNEL_##name == KERNEL_attention || KERNEL_##name == KERNEL_attention_grad ? 2 : 1)
#define NUMBER_KERNEL(name, ...) KERNEL_##name,
enum { KERNELS(NUMBER_KERNEL) };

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
