// A low-rank adapter adds a product of depth 16 or so to a deep one, and so does its gradient. On
// its own the thin product only moves memory: it reads and writes the whole result again. As a few
// more steps of the deep one, it is nearly free.
#include "rewrite/pairs.h"

#include "backend/contract.h"

enum { A = 1, B, C, D, DEEP, THIN, OTHER };
enum { SCALE = 1 };

enum { LEAST_DEPTH_RATIO = 4, MOST_THIN_DEPTH = 128 };

static bool is_narrow_matrix(match *m, const node *found)
{
    return nn_dtype_size(found->type.dtype) == 2 && found->type.shape.rank == 2 &&
           !found->shortcut && !found->storage &&
           contract_find_kernel(&m->nn->device.plugin, op_matmul_pair.kernel) != NN_NONE;
}

DEFINE(deep, OP_IF(DEEP, matmul, is_narrow_matrix, ANY(A), ANY(B)));
DEFINE(thin, SCALED(SCALE, OP_IF(THIN, matmul, is_narrow_matrix, ANY(C), ANY(D))));

static bool is_unpaired(match *m, const node *found)
{
    (void)m;
    return !found->shortcut;
}

// The other term is a bias, or the gradients that a shared input has had so far.
#define PLUS_OTHER(product) OP_IF(0, add, is_unpaired, product, ANY(OTHER))

const pattern deep_plus_thin = {IS_EITHER,
                                .parts = {OP(add, &deep, &thin), OP(add, PLUS_OTHER(&deep), &thin),
                                          OP(add, &deep, PLUS_OTHER(&thin))}};

bool is_pair(const match *m)
{
    const node *first = node_named(m, DEEP);
    const node *second = node_named(m, THIN);
    int64_t thin_depth = input_shape(second, 0)->sizes[1];
    return first->type.dtype == second->type.dtype &&
           shape_equal(&first->type.shape, &second->type.shape) &&
           input_shape(first, 0)->sizes[1] >= LEAST_DEPTH_RATIO * thin_depth &&
           thin_depth <= MOST_THIN_DEPTH;
}

nn_tensor as_pair(match *m)
{
    double scale = m->found.numbers[SCALE];
    nn_tensor c = tensor_named(m, C);
    nn_tensor factors[] = {tensor_named(m, A), tensor_named(m, B), scale == 1 ? c : times(c, scale),
                           transposed(tensor_named(m, D))};
    tensor_type type = node_named(m, DEEP)->type;
    nn_tensor sum = add_node(m->nn, &op_matmul_pair, type, factors, COUNT_OF(factors), NULL, 0);
    if (!node_named(m, OTHER))
        return sum;
    return nn_add(nn_cast(sum, m->root->type.dtype), reshaped(tensor_named(m, OTHER), type.shape));
}
