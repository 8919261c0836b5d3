// Mixed precision, as the ops see it.
#ifndef GRAPH_PRECISION_H
#define GRAPH_PRECISION_H

#include <nngrad/context.h>

// The dtype in which f32 operands are multiplied now.
nn_dtype product_dtype(nn_context *nn);

// Whether a product of f32 operands that is built now may round its factors.
bool products_are_rough(nn_context *nn);

// Between these two, which nest, products keep their operands' dtypes and all their bits.
void exact_begin(nn_context *nn);
void exact_end(nn_context *nn);

// The same around the ops that stand in for a node, or are its gradient: their products are rough
// if it is. The first returns what the second takes.
int32_t inherit_begin(nn_context *nn, bool rough);
void inherit_end(nn_context *nn, int32_t outer);

#endif
