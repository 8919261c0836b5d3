// Host ops: code of your own, such as a solver, that runs in the middle of a graph or a compiled
// step on any backend. See docs/host-ops.md.
#ifndef NNGRAD_HOST_H
#define NNGRAD_HOST_H

#include <nngrad/autograd.h>

#ifdef __cplusplus
extern "C" {
#endif

// Row-major elements in host memory, which last for one call.
typedef struct nn_host_array {
    void *data;
    nn_shape shape;
    nn_dtype dtype;
} nn_host_array;

// One run of a host op. The inputs are copies, and may be overwritten. The outputs start as zeros.
typedef struct nn_host_use {
    size_t size;
    void *user;
    nn_context *context; // for nn_fail and nn_withdraw_interrupt. Any op on it fails the run
    const nn_host_array *inputs;
    const nn_host_array *outputs;
    const double *attributes;
    int32_t input_count;
    int32_t output_count;
    int32_t attribute_count;
} nn_host_use;

typedef struct nn_host_op_description {
    size_t size;      // sizeof(nn_host_op_description)
    const char *name; // for messages; copied
    int32_t input_count;
    int32_t output_count;
    int32_t attribute_count;
    // Fills the outputs, on the thread that started the run. They must follow from the inputs and
    // attributes alone: a call may be repeated, shared with an equal one, or left out if nothing
    // needs it. After nn_fail the run fails, and changes no variable.
    void (*compute)(const nn_host_use *use);
    // Sets each output to any tensor with its dtype and shape, such as zeros, which is not
    // computed. NULL: each is like input 0.
    void (*describe)(const nn_op_use *use, nn_tensor *outputs);
    // Sets a gradient for each input that has one, with ordinary ops or other host ops. NULL: a
    // gradient that would flow through the op is an error.
    void (*gradient)(const nn_op_use *use, nn_tensor *gradients);
    void *user;
} nn_host_op_description;

// Use the op with nn_apply_op. It lives as long as the context. Returns NULL on failure.
NN_API const nn_op *nn_define_host_op(nn_context *nn, const nn_host_op_description *description);

#ifdef __cplusplus
}
#endif

#endif
