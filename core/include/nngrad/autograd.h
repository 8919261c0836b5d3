// Derivatives of any order. Each is an ordinary tensor, and can be differentiated again.
#ifndef NNGRAD_AUTOGRAD_H
#define NNGRAD_AUTOGRAD_H

#include <nngrad/compile.h>

#ifdef __cplusplus
extern "C" {
#endif

// The gradient of y, which has one element, with respect to x: any float tensor, or a variable,
// whichever of its values y read. It has x's shape and dtype, and is zero if y does not depend on
// x. It is an error if y uses, instead of x, something that x was made of, as when x is a slice of
// y's input; and if the gradient would have to flow through nn_call.
NN_API nn_tensor nn_grad(nn_tensor y, nn_tensor x);

// The same for several x in one pass. `gradients` has room for `count` handles.
NN_API nn_status nn_grads(nn_tensor y, const nn_tensor *xs, int32_t count, nn_tensor *gradients);

// The gradients of sum(y * cotangent), for a y of any shape and a cotangent of that shape.
NN_API nn_status nn_vjp(nn_tensor y, nn_tensor cotangent, const nn_tensor *xs, int32_t count,
                        nn_tensor *gradients);

// The derivative of y along `tangent`, which has x's shape. The result has y's shape.
NN_API nn_tensor nn_jvp(nn_tensor y, nn_tensor x, nn_tensor tangent);

// Every dy/dx, with the shape [y's sizes..., x's sizes...].
NN_API nn_tensor nn_jacobian(nn_tensor y, nn_tensor x);

// For y [B, ...] and x [B, ...] where no sample affects another: each sample's own Jacobian,
// [B, y's other sizes..., x's other sizes...].
NN_API nn_tensor nn_batch_jacobian(nn_tensor y, nn_tensor x);

// The second derivatives [x's sizes..., x's sizes...] of a y with one element, and their product
// with a vector of x's shape, for which the matrix is never built.
NN_API nn_tensor nn_hessian(nn_tensor y, nn_tensor x);
NN_API nn_tensor nn_hvp(nn_tensor y, nn_tensor x, nn_tensor vector);

// Calls the function once. The backward pass computes the function's inner values again, so they
// take no memory in between. Random draws repeat, and assignments happen once.
NN_API nn_status nn_recompute(nn_function function, void *user, const nn_tensor *inputs,
                              int32_t input_count, nn_tensor *outputs, int32_t output_count);

// Runs a function of one sample for each of many. Every input has the samples along its first
// axis, and so has every output; the function sees neither axis. It is called once, and what it
// built is turned into ops on all samples together. See docs/vmap.md.
//
// Any other tensor or variable that the function uses is shared by the samples. A gradient that it
// takes is each sample's own, and gradients flow through nn_vmap too. Each sample draws its own
// random numbers. Reading a value or assigning a variable in the function is an error, and its
// handles are freed when it returns.
NN_API nn_status nn_vmap(nn_function function, void *user, const nn_tensor *inputs,
                         int32_t input_count, nn_tensor *outputs, int32_t output_count);

// Compares the gradients of a function with one output to central differences with this step, for
// every element of every float input; f64 inputs give the sharpest check. Returns the largest
// difference, divided by the larger of 1 and the gradient's size; NaN on failure.
NN_API double nn_check_gradients(nn_function function, void *user, const nn_tensor *inputs,
                                 int32_t input_count, double step);

// ---- Custom ops ---------------------------------------------------------------------------------

// One use of a custom op, as its functions see it.
typedef struct nn_op_use {
    size_t size;
    void *user;
    const nn_tensor *inputs;
    const double *attributes;
    // Only for the gradient rule. An output that nothing depends on has an upstream of zeros.
    const nn_tensor *outputs;
    const nn_tensor *upstreams;
} nn_op_use;

typedef struct nn_op_description {
    size_t size;      // sizeof(nn_op_description)
    const char *name; // a plugin may register a fast kernel under it; copied
    int32_t input_count;
    int32_t output_count;
    int32_t attribute_count;
    // Builds the outputs from ordinary ops, out of the inputs and attributes alone: it is called
    // again whenever the op is planned or differentiated.
    void (*decompose)(const nn_op_use *use, nn_tensor *outputs);
    // Sets a gradient for each input that has one. NULL: the decomposition is differentiated.
    void (*gradient)(const nn_op_use *use, nn_tensor *gradients);
    void *user;
} nn_op_description;

typedef struct nn_op nn_op;

// The op lives as long as the context. Returns NULL on failure.
NN_API const nn_op *nn_define_op(nn_context *nn, const nn_op_description *description);

// Attributes are part of a plan's identity: pass a number that changes often as an input.
NN_API nn_status nn_apply_op(const nn_op *op, const nn_tensor *inputs, const double *attributes,
                             nn_tensor *outputs);

#ifdef __cplusplus
}
#endif

#endif
