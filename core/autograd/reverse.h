// The reverse pass: adds the nodes that compute gradients.
#ifndef AUTOGRAD_REVERSE_H
#define AUTOGRAD_REVERSE_H

#include <nngrad/tensor.h>

// Like nn_grads, but an x that the loss does not use gets NN_NO_TENSOR instead of zeros.
nn_status reverse_from_loss(nn_tensor loss, const nn_tensor *xs, int32_t count,
                            nn_tensor *gradients);

// The gradients of the sum of ys times their cotangents. Cotangents and xs that are NN_NO_TENSOR
// are left out. So is the gradient of an unused x.
void reverse_from_many(nn_context *nn, const nn_tensor *ys, const nn_tensor *cotangents,
                       int32_t y_count, const nn_tensor *xs, int32_t count, nn_tensor *gradients);

#endif
