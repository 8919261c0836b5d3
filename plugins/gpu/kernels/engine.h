// An engine is a faster way to some products that only one API has. It lives in that API's plugin,
// which names it in the traits. The shared kernels do whatever it declines.
#ifndef GPU_KERNELS_ENGINE_H
#define GPU_KERNELS_ENGINE_H

#include "kernels/product.h"

// From this forced_tile on, an engine takes all that it can, however small, with that of its tiles.
#define GPU_FIRST_ENGINE_TILE 101

typedef struct gpu_product_engine {
    const char *name; // for nnprobe
    int32_t tile_count;
    // Into how many splits it cuts the depth; 0 if it declines. The runs decide only the latter.
    int64_t (*count_splits)(const gpu_traits *traits, const gpu_product *product);
    // What it then needs of the workspace after gpu_split_bytes, whatever the runs: a multiple
    // of 16.
    int64_t (*own_bytes)(const gpu_product *product);
    // Adds parts, the last of which hands every tile to the $deliver of gpu_define_cut.
    void (*add)(gpu_builder *builder, const gpu_product *product);
    // The partial sums that `add` leaves for each column, as in sums.kernel. Asked only about a
    // product in one split that delivers vectors. NULL or 0: it cannot.
    int64_t (*count_sums)(const gpu_traits *traits, const gpu_product *product);
} gpu_product_engine;

#endif
