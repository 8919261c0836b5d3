// Chooses among the shapes that a device's matrix units offer.
#include "kernels/matrices.h"

#include <stdlib.h>
#include <string.h>

// The tiles in tiling.c are made for these.
#define BEST_SUMS 8 // in each lane
#define BEST_DEPTH 16
#define LONGEST_SIDE 64

// Fragments are loaded from whole vectors of shared memory.
static bool is_side(int32_t length)
{
    return length >= GPU_VECTOR_HALVES && length <= LONGEST_SIDE && (length & (length - 1)) == 0;
}

// In doublings; the sums weigh more than the depth.
static int32_t distance_from_best(gpu_fragment shape, int32_t lanes)
{
    return 4 * abs(gpu_log2_up(shape.rows * shape.columns) - gpu_log2_up(BEST_SUMS * lanes)) +
           abs(gpu_log2_up(shape.depth) - gpu_log2_up(BEST_DEPTH));
}

void gpu_offer_fragment(gpu_traits *traits, gpu_fragment shape, uint32_t dtypes)
{
    int32_t lanes = traits->subgroup_size;
    if (!dtypes || !lanes || !is_side(shape.rows) || !is_side(shape.columns) ||
        !is_side(shape.depth) || shape.rows * shape.columns < lanes)
        return;
    if (memcmp(&shape, &traits->fragment, sizeof shape) == 0) {
        traits->matrix_dtypes |= dtypes;
    } else if (!traits->matrix_dtypes ||
               distance_from_best(shape, lanes) < distance_from_best(traits->fragment, lanes)) {
        traits->fragment = shape;
        traits->matrix_dtypes = dtypes;
    }
}
