// What the rest of the core needs from the ops, beyond the public API.
#ifndef OPS_INTERNAL_H
#define OPS_INTERNAL_H

#include "graph/build.h"

// A broadcast literal.
nn_tensor constant_full(nn_context *nn, tensor_type type, double value);

// A plain number with the value of a rank-0 tensor, unrounded until it meets another.
nn_tensor as_number(nn_tensor unrounded);

// Under mixed precision: an f32 tensor as a product's 16-bit operand, and the reverse. Any other
// tensor stays as it is.
nn_tensor autocast(nn_tensor x);
nn_tensor unmixed(nn_tensor x);

// nn_matmul, whatever the precision.
nn_tensor exact_matmul(nn_tensor a, nn_tensor b);

// The dtype of a loss that is computed from this one.
nn_dtype unmixed_dtype(nn_context *nn, nn_dtype dtype);

// The i32 [4] random state with its 64-bit count raised by `draws`.
nn_tensor advance_random_state(nn_tensor state, int32_t draws);

// A stream is one draw's i32 counter and key, for a kernel that makes the numbers itself.
enum { STREAM_WORDS = 4 };
nn_tensor draw_stream(nn_context *nn);
nn_tensor random_stream(const nn_tensor *words); // each of rank 0
// The f32 numbers in [0, 1) with which nn_dropout would compare its probability.
nn_tensor stream_units(nn_tensor stream, nn_shape shape);

#endif
