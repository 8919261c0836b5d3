// What the losses share: their options, and reducing to one number.
#ifndef OPS_LOSSES_H
#define OPS_LOSSES_H

#include "ops/pointwise.h"

// The options that only some losses take.
enum { TAKES_POSITIVE_WEIGHT = 1, TAKES_IGNORE_INDEX = 2, TAKES_SMOOTHING = 4, TAKES_DELTA = 8 };

bool read_loss_options(nn_context *nn, const nn_loss_options *given, uint32_t taken,
                       nn_loss_options *options);

nn_tensor reduced_loss(nn_tensor losses, nn_loss_reduction reduction);

#endif
