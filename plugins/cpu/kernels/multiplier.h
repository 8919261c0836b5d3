// The two ways to multiply: with vectors of the compute type (simd/products.c), or with bf16 as it
// is, on a matrix unit (simd/pairs.c). A kernel that goes through these calls takes either.
#ifndef CPU_MULTIPLIER_H
#define CPU_MULTIPLIER_H

#include "kernels.h"

typedef struct multiplier {
    const routines *simd;
    const matrix_unit *unit; // or NULL
    nn_dtype type;           // of A and of B's panels, as a product reads them
    int64_t bytes;           // of that type
    int64_t strip_rows, panel_columns;
    int64_t step; // a panel's depth is padded to a multiple of this
} multiplier;

// The faster way for products of about this size. A launch with no use for a unit gives zeros.
multiplier choose_multiplier(const nn_queue *queue, nn_dtype dtype, int64_t rows, int64_t columns,
                             int64_t depth);

// The cycles that a product takes.
double multiplier_cost(const multiplier *way, int64_t rows, int64_t columns, int64_t depth);

// The elements of the panels that hold a block of B.
static inline int64_t panels_size(const multiplier *way, int64_t depth, int64_t columns)
{
    return round_up(depth, way->step) * round_up(columns, way->panel_columns);
}

// Says that a product's B is these panels, which were packed with this depth.
static inline void use_panels(const multiplier *way, product *p, const char *panels, int64_t depth)
{
    p->b = panels;
    p->b_panel = panels_size(way, depth, 1);
    p->b_stride = way->panel_columns;
}

static inline void pack_panels(const multiplier *way, const nn_queue *queue, nn_dtype dtype,
                               char *panels, matrix from, int64_t depth, int64_t columns)
{
    if (way->unit)
        way->simd->pairs->pack(panels, &from, depth, columns);
    else
        pack_block(queue, dtype, panels, from, depth, columns);
}

static inline void multiply_panels(const multiplier *way, const product *p)
{
    if (way->unit)
        way->simd->pairs->multiply(way->unit, p);
    else
        way->simd->products->multiply(p);
}

#endif
