// The kernels of linear algebra, on batches [B, rows, columns] in f32 or f64. Nothing is checked.
#ifndef OPS_FACTORS_H
#define OPS_FACTORS_H

#include "ops/pointwise.h"

// A matrix after elimination, as plugin.h describes the outputs of `lu`.
typedef struct lu_factors {
    nn_tensor both;
    nn_tensor order;
} lu_factors;

nn_tensor triangle_solved(nn_tensor a, nn_tensor b, bool upper, bool unit);
nn_tensor cholesky_factor(nn_tensor a);
lu_factors lu_factored(nn_tensor a);

// Row i of the result is row order[i] of x, for an order [B, rows].
nn_tensor rows_in_order(nn_tensor x, nn_tensor order);

// i32 [rows, columns]: the column minus the row, for a batch of this shape.
nn_tensor diagonals_of(nn_tensor x);

#endif
