// Complex tensors, whose last axis holds the real and the imaginary part.
#ifndef OPS_COMPLEX_H
#define OPS_COMPLEX_H

#include "ops/pointwise.h"

#include <nngrad/fft.h>

// As read_float_type. The type has the axis of the parts.
bool read_complex_type(nn_context *nn, nn_tensor z, const char *role, tensor_type *type);

// Part 0 or 1, without its axis.
nn_tensor complex_part(nn_tensor z, int64_t part);

// bool [2]: false, true.
nn_tensor is_imaginary(nn_context *nn);

#endif
