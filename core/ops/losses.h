// What the losses share: their options, and reducing to one number.
#ifndef OPS_LOSSES_H
#define OPS_LOSSES_H

#include "ops/pointwise.h"

// The options that only some losses take.
enum { TAKES_POSITIVE_WEIGHT = 1, TAKES_IGNORE_INDEX = 2, TAKES_SMOOTHING = 4, TAKES_DELTA = 8 };

bool read_loss_options(nn_context *nn, const nn_loss_options *given, uint32_t taken,
                       nn_loss_options *options);

nn_tensor reduced_loss(nn_tensor losses, nn_loss_reduction reduction);

// ---- cross_entropy.c, for logits [rows, classes] and targets [rows]

nn_tensor is_counted(nn_tensor targets, int64_t ignored);

// The two outputs are each row's loss and logsumexp.
void add_cross_entropy(nn_tensor logits, nn_tensor targets, int64_t ignored, nn_tensor *outputs);

// From those of the outputs: `of_loss` is zero in rows that do not count, and `of_logsumexp` is
// optional. It is a map, since the softmax is exp(logits - logsumexp).
nn_tensor gradient_of_logits(nn_tensor logits, nn_tensor targets, nn_tensor logsumexp,
                             nn_tensor of_loss, nn_tensor of_logsumexp);

#endif
