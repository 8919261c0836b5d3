// Chooses how a product is cut up.
#ifndef GPU_KERNELS_TILING_H
#define GPU_KERNELS_TILING_H

#include "kernels/product.h"

// A group computes rows x columns results, `depth` at a step. A thread holds blocks of 4 x 4 sums.
typedef struct gpu_tile {
    int32_t rows;
    int32_t columns;
    int32_t depth;
    int32_t row_blocks;
    int32_t column_blocks;
    int32_t slices; // teams of threads, each with all the sums but only part of every step
    bool matrices;  // on the matrix units, where a subgroup holds the blocks, each one fragment
} gpu_tile;

typedef struct gpu_tiling {
    const gpu_tile *tile; // NULL: the product is too thin for tiles, and is a plain reduction
    int32_t stages;       // steps that shared memory holds at once: 1 or 2
    int32_t planes; // of each factor on the matrix units: 1, or for f32 those of planes.kernel
    int64_t splits; // of the depth, each with groups of its own
    int64_t split_depth;
} gpu_tiling;

extern const int32_t gpu_tile_count;

int32_t gpu_tile_threads(const gpu_traits *traits, const gpu_tile *tile);
int64_t gpu_tile_shared_words(const gpu_traits *traits, gpu_tiling tiling, nn_dtype dtype);
bool gpu_has_tile(const gpu_traits *traits, const gpu_product *product);
gpu_tiling gpu_choose_tiling(const gpu_traits *traits, const gpu_product *product);
void gpu_add_tiles(gpu_builder *builder, const gpu_product *product, gpu_tiling tiling);

#endif
