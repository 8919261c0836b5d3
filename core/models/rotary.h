// Rotary positions: their frequencies from a config, and their angles in a pass.
#ifndef MODELS_ROTARY_H
#define MODELS_ROTARY_H

#include "models/settings.h"

#include <nngrad/tensor.h>

enum { MOST_ROTARY_PAIRS = 512 };

typedef struct rotary {
    int32_t pairs; // 0: none
    float frequencies[MOST_ROTARY_PAIRS];
} rotary;

// `parameters` is a config's "rope_parameters" or "rope_scaling". `base` serves if it has no
// "rope_theta".
rotary rotary_read(const settings *parameters, double base, int64_t head_width);

// The cosines and then the sines, [N, 1, T, pairs], for positions [N, T].
void rotary_angles(const rotary *table, nn_tensor positions, nn_tensor angles[2]);

#endif
