// Sharing arrays with the program and with other libraries: wrapped host memory, and DLPack.
#ifndef NNGRAD_EXCHANGE_H
#define NNGRAD_EXCHANGE_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void (*nn_release_function)(void *user);

// A tensor on the caller's row-major array. On the CPU nothing is copied, unless the array is bool
// or not aligned to its elements. The library never writes to it, and the caller must keep it
// unchanged until `release` is called: when no tensor, variable or compiled step needs it any more,
// or at once if it was copied or the call failed. `release` must not use the context. If it is
// NULL, the array must last as long as the context.
NN_API nn_tensor nn_wrap_data(nn_context *nn, const void *data, nn_dtype dtype, nn_shape shape,
                              nn_release_function release, void *user);

// From <dlpack/dlpack.h>. In a build without that header, the two calls below are unsupported.
struct DLManagedTensor;

// Takes over a tensor in host memory, even on failure, and calls its deleter when nn_wrap_data
// would call `release`. One that is not row-major is copied.
NN_API nn_tensor nn_from_dlpack(nn_context *nn, struct DLManagedTensor *tensor);

// A copy of x's value in host memory, which the receiver may change. It outlives the context, until
// its deleter is called, from any thread. NULL on failure.
NN_API struct DLManagedTensor *nn_to_dlpack(nn_tensor x);

#ifdef __cplusplus
}
#endif

#endif
