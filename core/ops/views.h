// Slicing and assembling, each of which is the other's gradient.
#ifndef OPS_VIEWS_H
#define OPS_VIEWS_H

#include "ops/definitions.h"

// `shift` is NN_NO_TENSOR, or an integer scalar that is added to the start.
nn_tensor shifted_slice(nn_tensor x, int32_t axis, int64_t start, int64_t count, int64_t step,
                        nn_tensor shift);

#endif
