// Mixed precision, as the ops see it.
#ifndef GRAPH_PRECISION_H
#define GRAPH_PRECISION_H

#include <nngrad/context.h>

// The dtype in which f32 operands are multiplied now.
nn_dtype product_dtype(nn_context *nn);

// Between these two, which nest, products keep their operands' dtypes.
void exact_begin(nn_context *nn);
void exact_end(nn_context *nn);

#endif
