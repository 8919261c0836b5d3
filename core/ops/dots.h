// Weights that are stored in fewer bits than they are used in.
#ifndef OPS_DOTS_H
#define OPS_DOTS_H

#include "ops/internal.h"

// A weight [N, K] as the kernel "dots" of plugin.h takes it: with 16 bits one part, and with 8 or 4
// codes, scales and minima.
enum { CODES, SCALES, MINIMA, PART_COUNT };
typedef struct stored_weight {
    int32_t bits;
    nn_tensor parts[PART_COUNT];
} stored_weight;

// [N, K], in f32 or f64.
nn_tensor unpacked(const stored_weight *weight);

// Whether x [..., columns] has so few rows that a product would wait for the weight's bytes.
bool has_few_rows(nn_tensor x, int64_t columns);

// nn_affine for such an x. Each number is unpacked as it is used, and none is stored.
nn_tensor affine_by_dots(nn_tensor x, const stored_weight *weight, nn_tensor bias);

#endif
