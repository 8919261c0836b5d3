// How one side of attention is cut into tiles. attention_tiles.kernel explains the names.
#ifndef GPU_KERNELS_ATTENTION_TILING_H
#define GPU_KERNELS_ATTENTION_TILING_H

#include "kernels/attention.h"

#define GPU_ROW_THREADS 8          // that share a row in attention_plain.kernel
#define GPU_UNROLLED_REGISTERS 100 // the inner loops of attention_plain.kernel then load far ahead

// Each has a file attention_NAME.kernel with its products.
typedef enum gpu_attention_method {
    GPU_ATTENTION_PLAIN,
    GPU_ATTENTION_MATRIX,
    GPU_ATTENTION_REGISTERS
} gpu_attention_method;

typedef struct gpu_attention_tiling {
    gpu_attention_method method;
    int64_t threads; // 0 if no tile fits
    int64_t own;
    int64_t step;
    int64_t strips;
    int64_t stages;
    bool holds;
    bool prefetches;
    bool skips; // a subgroup branches around work that changes nothing
    int64_t planes;
    int64_t depth;
    int64_t chunks;
    int64_t slices; // the chunks that the results have
    int64_t bits;
    // Shared memory, in vectors.
    int64_t vectors;
    int64_t result_vectors;
    int64_t pitch;
    int64_t weight_pitch;
    int64_t own_second;
    int64_t streamed_first;
    int64_t streamed_second;
    int64_t statistics;
    int64_t kept;
    int64_t stage;
    int64_t weights;
    int64_t shared;
} gpu_attention_tiling;

gpu_attention_tiling gpu_tile_attention(const gpu_traits *traits, const gpu_attention *work,
                                        gpu_attention_side side);

// Without the matrix units, which ask more of the operands' strides.
gpu_attention_tiling gpu_tile_attention_plainly(const gpu_traits *traits, const gpu_attention *work,
                                                gpu_attention_side side);

// The sizes of the rows that the side's groups own. Batches that add to one ds count as one.
nn_shape gpu_attention_own_sizes(const gpu_attention *work, gpu_attention_side side);

#endif
