// What the rest of the core needs from the ops, beyond the public API.
#ifndef OPS_INTERNAL_H
#define OPS_INTERNAL_H

#include "graph/build.h"

// A broadcast literal.
nn_tensor constant_full(nn_context *nn, tensor_type type, double value);

// The i32 [4] random state with its 64-bit count raised by `draws`.
nn_tensor advance_random_state(nn_tensor state, int32_t draws);

#endif
