// Choosing between vectors and a matrix unit.
#include "multiplier.h"

double multiplier_cost(const multiplier *way, int64_t rows, int64_t columns, int64_t depth)
{
    enum { TILE_OVERHEAD = 100 }; // cycles, to store its sums
    if (!way->unit)
        return product_cost(way->simd, rows, columns, depth);
    return (double)divide_up(rows, UNIT_SIDE) * (double)divide_up(columns, UNIT_SIDE) *
           ((double)divide_up(depth, UNIT_SIDE) * way->unit->cycles + TILE_OVERHEAD);
}

multiplier choose_multiplier(const nn_queue *queue, nn_dtype dtype, int64_t rows, int64_t columns,
                             int64_t depth)
{
    const routines *simd = routines_for(queue, dtype);
    multiplier vectors = {
        simd, NULL, compute_type(dtype), simd->bytes, STRIP_ROWS, simd->products->panel_columns, 1};
    if (dtype != NN_BF16 || !queue->unit || rows == 0 || columns == 0 || depth == 0)
        return vectors;
    multiplier pairs = {simd,      queue->unit, dtype,    dtype_bytes(dtype),
                        UNIT_SIDE, UNIT_SIDE,   UNIT_SIDE};
    // A unit that is there only to be tested takes even the smallest products.
    bool pays = !queue->unit->isa || multiplier_cost(&pairs, rows, columns, depth) <
                                         multiplier_cost(&vectors, rows, columns, depth);
    return pays && unit_works(queue->unit) ? pairs : vectors;
}
