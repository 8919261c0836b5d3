// Chooses how hopper_product.cl cuts a product up.
#ifndef OPENCL_HOPPER_TILING_H
#define OPENCL_HOPPER_TILING_H

#include "hopper/hopper.h"

#define HOPPER_SIDE 64 // of a block, and so the depth of a step
#define HOPPER_TILE_COUNT 8

typedef struct hopper_tile {
    int32_t rows;
    int32_t columns;
    bool turns; // the two teams have a tile each, and not half of one
} hopper_tile;

typedef struct hopper_tiling {
    const hopper_tile *tile; // NULL, with no splits: the product is for the shared kernels
    int64_t splits;
    int64_t split_depth;
} hopper_tiling;

// 1 for 16-bit factors, which then take no bytes of the workspace.
int32_t hopper_plane_count(const gpu_product *product);
int64_t hopper_plane_bytes(const gpu_product *product);

int32_t hopper_stage_bytes(const gpu_product *product, const hopper_tile *tile);
int32_t hopper_stage_count(const gpu_product *product, const hopper_tile *tile);
int32_t hopper_sum_count(const gpu_product *product, const hopper_tile *tile); // in a thread

// How many vectors of results a lane hands to the epilogue at once.
int32_t hopper_burst(const gpu_product *product, hopper_tiling tiling);

hopper_tiling hopper_choose_tiling(const gpu_traits *traits, const gpu_product *product);

#endif
