// The kernels. Each is a function that plans a launch as jobs; plugin.h says what it computes.
#ifndef CPU_KERNELS_H
#define CPU_KERNELS_H

#include "program.h"

enum { KERNEL_COUNT = 20 };
extern const nn_kernel *const kernels[KERNEL_COUNT];

void plan_map(builder *builder);
void plan_reduce(builder *builder);
void plan_scan(builder *builder);
void plan_matmul(builder *builder);
void plan_gather(builder *builder);
void plan_scatter(builder *builder);
void plan_unfold(builder *builder);
void plan_fold(builder *builder);

void plan_conv(builder *builder);
void plan_conv_input_grad(builder *builder);
void plan_conv_weight_grad(builder *builder);
void plan_max_pool(builder *builder);
void plan_max_pool_grad(builder *builder);
void plan_softmax(builder *builder);
void plan_softmax_grad(builder *builder);
void plan_cross_entropy(builder *builder);
void plan_layer_norm(builder *builder);
void plan_layer_norm_grad(builder *builder);
void plan_attention(builder *builder);
void plan_attention_grad(builder *builder);

// A task's share of a domain whose elements are independent.
region share_of_domain(const task *task, int64_t rows, int64_t columns);

// The cycles that a product takes, on a core that starts two vector multiply-adds in each.
static inline double product_cost(const routines *kit, int64_t rows, int64_t columns, int64_t depth)
{
    enum { TILE_OVERHEAD = 4 }; // in steps of depth
    return 0.5 * (double)rows * (double)divide_up(columns, kit->products->lanes) *
           (double)(depth + TILE_OVERHEAD);
}

#endif
