// What the kernels of linear algebra share: taking solved rows out of the others, by products.
//
// A product can only add. So a solved row is kept negated, and whoever copies it out turns it back.
#ifndef CPU_ELIMINATION_H
#define CPU_ELIMINATION_H

#include "kernels/kernels.h"
#include "simd/vector.h"

// Rows that are solved before they are taken out of the rest. As the depth of a product this hides
// the loading and storing of its sums, and it is whole panels of every instruction set.
enum { BLOCK = 64 };

// t x = b, where x is at first b.
typedef struct equations {
    const product_routines *products;
    const real *t;
    int64_t t_row, t_column; // strides
    const int64_t *steps;    // k * t_column, up to BLOCK
    bool upper, unit;
    real *x; // its rows have room for whole vectors
    int64_t stride, columns;
} equations;

// x[rows] += t[rows, solved] x[solved], for at most a BLOCK of solved rows.
void NAMED(take_out)(const equations *self, span rows, span solved);

// Solves at most a BLOCK of rows, from which all earlier ones have been taken out.
void NAMED(substitute)(const equations *self, span rows);

// Plans a launch of any of the three kernels, if its matrices are many and small.
bool NAMED(plan_small_matrices)(builder *builder);

INLINE span from_to(int64_t first, int64_t end)
{
    return (span){first, end - first};
}

INLINE int64_t end_of(span range)
{
    return range.first + range.count;
}

// Matrix `which` of the input [B, rows, columns].
INLINE matrix input_matrix(const task *task, int32_t input, int64_t which)
{
    const nn_view *view = task->launch->inputs[input];
    return (matrix){input_of(task, input) + which * view->strides[0] * (int64_t)sizeof(real),
                    view->strides[1], view->strides[2]};
}

// Copies a block into rows of this stride, and fills their last vector with zeros.
INLINE void load_rows(const task *task, real *to, int64_t stride, matrix from, int64_t rows,
                      int64_t columns)
{
    for (int64_t i = 0; columns % LANES != 0 && i < rows; i++)
        store(to + i * stride + columns / LANES * LANES, splat(0));
    copy_block(task->queue, sizeof(real), (matrix){(char *)to, stride, 1}, from, rows, columns);
}

// to = 0 - from, which leaves no negative zeros.
INLINE void copy_negated(real *to, const real *from, int64_t count)
{
    for (int64_t j = 0; j < count; j += LANES)
        store_some(to + j, count - j, 0 - load_some(from + j, count - j, 0));
}

#endif
