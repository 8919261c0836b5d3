// What the tests of the GPU plugins share.
#ifndef TESTS_GPU_COMMON_H
#define TESTS_GPU_COMMON_H

#include "support/support.h"

// Uploaded from host memory, so that the planner cannot fold them away.
nn_tensor uploaded_ones(nn_context *nn, nn_shape shape);
nn_tensor uploaded_noise(nn_context *nn, nn_shape shape, uint32_t seed); // from -2 to 2

// A number from nn_context_device_details.
int64_t device_counter(nn_context *nn, const char *name);

// Computes 2 x + 1 for a few numbers, and tells whether that came out right.
bool computes(nn_context *nn);

#endif
