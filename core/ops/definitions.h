// The ops that the patterns of rewrites, and the planner, look for.
#ifndef OPS_DEFINITIONS_H
#define OPS_DEFINITIONS_H

#include "ops/pointwise.h"

extern const pointwise_op op_add, op_sub, op_neg, op_mul, op_div, op_square, op_sqrt, op_rsqrt,
    op_pow, op_exp, op_erf, op_tanh, op_sigmoid, op_relu, op_not_equal;
extern const op_def op_cast, op_where, op_broadcast, op_permute, op_slice, op_assemble, op_split,
    op_reduce, op_matmul, op_gather, op_scatter, op_softmax, op_max_pool, op_max_pool_grad;
extern const op_def op_cross_entropy, op_bernoulli, op_unfold, op_conv, op_rfft, op_matmul_pair;

#endif
