// 3x3 convolution by Winograd's F(4x4, 3x3): 36 products, one for each point of a transformed tile,
// do the work of 144. Only f32 and bf16 take this way, and only where it is clearly the faster.
#ifndef CPU_WINOGRAD_H
#define CPU_WINOGRAD_H

#include "window.h"

// Each returns false, having planned nothing, if the direct way suits the launch better.
bool plan_winograd(builder *builder, const geometry *shape, bool backward);
bool plan_winograd_weight_grad(builder *builder, const geometry *shape);

// Images cut into tiles of 4x4 results, in row-major order.
typedef struct tile_grid {
    int64_t images, down, across, count;
} tile_grid;

// An operand that tiles read squares of.
typedef struct tiled_image {
    int32_t input;
    int64_t height, width, channels;
    int64_t top, left; // how far a square starts before its tile
    int side;
} tiled_image;

// [points][rows][stride]
typedef struct point_layout {
    int64_t stride, point_stride;
} point_layout;

// Returns false unless Winograd's way pays for this geometry, with results of this size.
bool cut_into_tiles(tile_grid *tiles, const builder *builder, const geometry *shape, int64_t height,
                    int64_t width, int64_t outputs);

point_layout lay_out_points(int64_t rows, int64_t channels);

// Transforms these tiles' squares to rows 0 on of `points`.
void transform_tiles(const tile_grid *tiles, const tiled_image *image, const task *task,
                     float *points, point_layout layout, span range, span channels);

// Roughly the memory that transform_tiles reads.
lookahead area_of_tiles(const tile_grid *tiles, const tiled_image *image, const task *task,
                        span range, span channels);

// Runs the product for each point, whose A, B and C lie `point_strides` apart, and meanwhile
// fetches the `later` areas.
void multiply_points(const task *task, product p, const int64_t point_strides[3],
                     const lookahead *later, int32_t later_count);

enum {
    FILTER_TAPS = WINOGRAD_TAPS * WINOGRAD_TAPS,
    WINOGRAD_DEPTH = 512, // the most channels that transform_tiles takes at once
    TRANSFORM_COST = 120  // cycles, for a vector of channels
};

#endif
