// Random tensors, from the context's counter-based generator (see nn_seed).
//
// Each call is one draw: its tensor keeps its value however often it is used or computed, and two
// calls are independent. Uniform and integer draws have the same bits on every backend. No gradient
// flows into a draw.
#ifndef NNGRAD_RANDOM_H
#define NNGRAD_RANDOM_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// These take a float dtype.

// In [low, high).
NN_API nn_tensor nn_random_uniform(nn_context *nn, nn_dtype dtype, nn_shape shape, double low,
                                   double high);
NN_API nn_tensor nn_random_normal(nn_context *nn, nn_dtype dtype, nn_shape shape, double mean,
                                  double deviation);

// The exponential of a normal draw with this mean and deviation.
NN_API nn_tensor nn_random_log_normal(nn_context *nn, nn_dtype dtype, nn_shape shape, double mean,
                                      double deviation);

// With mean 1 / rate.
NN_API nn_tensor nn_random_exponential(nn_context *nn, nn_dtype dtype, nn_shape shape, double rate);

// With mean concentration / rate.
NN_API nn_tensor nn_random_gamma(nn_context *nn, nn_dtype dtype, nn_shape shape,
                                 double concentration, double rate);

// 1 with this probability, else 0, in any dtype.
NN_API nn_tensor nn_random_bernoulli(nn_context *nn, nn_dtype dtype, nn_shape shape,
                                     double probability);

// Whole numbers in [low, high), in any dtype that holds them.
NN_API nn_tensor nn_random_integers(nn_context *nn, nn_dtype dtype, nn_shape shape, int64_t low,
                                    int64_t high);

// The indices 0 to count - 1, shuffled.
NN_API nn_tensor nn_random_permutation(nn_context *nn, int64_t count);

// For logits [..., classes]: indices [...], each drawn from the softmax of its row.
NN_API nn_tensor nn_random_categorical(nn_tensor logits);

#ifdef __cplusplus
}
#endif

#endif
