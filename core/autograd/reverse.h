// The reverse pass: adds the nodes that compute gradients.
#ifndef AUTOGRAD_REVERSE_H
#define AUTOGRAD_REVERSE_H

#include <nngrad/tensor.h>

// Like nn_grads, but an x that the loss does not use gets NN_NO_TENSOR instead of zeros.
nn_status reverse_from_loss(nn_tensor loss, const nn_tensor *xs, int32_t count,
                            nn_tensor *gradients);

#endif
