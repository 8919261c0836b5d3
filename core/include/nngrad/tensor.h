// Tensors: handles and their lifetimes, data in and out, variables.
#ifndef NNGRAD_TENSOR_H
#define NNGRAD_TENSOR_H

#include <nngrad/context.h>

#ifdef __cplusplus
extern "C" {
#endif

// A handle on a value that never changes, or on a variable. Pass it by value. Using a freed handle
// is an error, not a crash, for as long as its context lives. A call that fails returns an invalid
// handle, which every call accepts.
typedef struct nn_tensor {
    nn_context *context;
    uint32_t slot;
    uint32_t generation;
} nn_tensor;

// All zeros: stands for an optional argument that is left out.
#ifdef __cplusplus
#define NN_NO_TENSOR (nn_tensor{})
#else
#define NN_NO_TENSOR ((nn_tensor){NULL, 0, 0})
#endif

// Whether the handle is alive. Never fails the context.
NN_API bool nn_is_valid(nn_tensor x);

// A freed handle fails the context. An invalid one has rank 0, no elements and dtype f32.
NN_API nn_shape nn_shape_of(nn_tensor x);
NN_API nn_dtype nn_dtype_of(nn_tensor x);
NN_API int32_t nn_rank(nn_tensor x);
NN_API int64_t nn_size(nn_tensor x, int32_t axis); // a negative axis counts from the end
NN_API int64_t nn_element_count(nn_tensor x);

// Bytes of one element, and a name such as "f32". 0 and "invalid" for what is no dtype.
NN_API size_t nn_dtype_size(nn_dtype dtype);
NN_API const char *nn_dtype_name(nn_dtype dtype);
NN_API bool nn_dtype_is_float(nn_dtype dtype);

// ---- Lifetimes ----------------------------------------------------------------------------------

// A handle belongs to the innermost open scope. With none open it lives until nn_release.
typedef struct nn_scope {
    nn_context *context;
    uint32_t depth;
    uint32_t serial;
} nn_scope;

NN_API nn_scope nn_scope_begin(nn_context *nn);

// Frees every handle made since the scope began, and ends the scopes inside it. The end of the
// outermost scope also computes pending assignments and kept tensors.
NN_API void nn_scope_end(nn_scope scope);

// Ends the scope, and hands one tensor, with its history, to the enclosing scope.
NN_API nn_tensor nn_scope_return(nn_scope scope, nn_tensor x);

// A constant with x's value that outlives every scope, until nn_release. It is computed by the end
// of the outermost scope, and then holds on to nothing else.
NN_API nn_tensor nn_keep(nn_tensor x);

// A second handle on what x stands for, which is freed apart from the first. On a value, whose
// history it shares, it belongs to the current scope. On a variable it lasts until nn_release.
NN_API nn_tensor nn_share(nn_tensor x);

// Frees one handle: a kept tensor, a variable, or any other before its scope ends.
NN_API void nn_release(nn_tensor x);

// ---- Data in ------------------------------------------------------------------------------------

// Each copies row-major host memory before it returns. Any non-zero byte is a true bool.
NN_API nn_tensor nn_from_data(nn_context *nn, const void *data, nn_dtype dtype, nn_shape shape);
NN_API nn_tensor nn_from_f32(nn_context *nn, const float *data, nn_shape shape);
NN_API nn_tensor nn_from_f64(nn_context *nn, const double *data, nn_shape shape);
NN_API nn_tensor nn_from_i32(nn_context *nn, const int32_t *data, nn_shape shape);
NN_API nn_tensor nn_from_i64(nn_context *nn, const int64_t *data, nn_shape shape);

// A copy of x's value on another context, with no history.
NN_API nn_tensor nn_copy_to(nn_tensor x, nn_context *target);

// ---- Data out -----------------------------------------------------------------------------------

// Each computes x, with all that is pending, and waits. The history stays.

// The value of a tensor with one element; NaN on failure.
NN_API double nn_item(nn_tensor x);

// Copies the elements in row-major order, as they are. `bytes` must be their exact size.
NN_API nn_status nn_to_data(nn_tensor x, void *data, size_t bytes);

// Copies them converted from any dtype. `count` must be the number of elements.
NN_API nn_status nn_to_f32(nn_tensor x, float *data, int64_t count);
NN_API nn_status nn_to_f64(nn_tensor x, double *data, int64_t count);
NN_API nn_status nn_to_i32(nn_tensor x, int32_t *data, int64_t count);
NN_API nn_status nn_to_i64(nn_tensor x, int64_t *data, int64_t count);

// Like nn_to_f32, but computes nothing else that is pending. So it also works inside a compiled
// step, for a tensor that depends on none of the step's inputs or variables.
NN_API nn_status nn_constant_to_f32(nn_tensor x, float *data, int64_t count);

// Has the next run compute x too, if a handle on it is still alive, so that a later read costs no
// second pass. Mark a model's output before nn_minimize, for example.
NN_API void nn_want(nn_tensor x);

// Starts computing these tensors and all that is pending, in one plan, and does not wait.
NN_API nn_status nn_evaluate(nn_context *nn, const nn_tensor *tensors, int32_t count);

// ---- Variables ----------------------------------------------------------------------------------

// A variable with x's value, which is computed now. It outlives every scope, until nn_release. An
// op that is given a variable reads the value that it has at that moment.
NN_API nn_tensor nn_variable(nn_tensor x);

NN_API bool nn_is_variable(nn_tensor x);

// Whether two handles stand for one variable or one value.
NN_API bool nn_is_same(nn_tensor a, nn_tensor b);

// Gives the variable a new value of its shape and dtype. Later ops see it at once. It is computed
// with the next run, or when the outermost scope begins or ends. Gradients do not flow through it.
// If that run fails, the assignment is taken back.
NN_API nn_status nn_assign(nn_tensor variable, nn_tensor value);

// Optimizers skip a frozen variable, and keep no state for it.
NN_API void nn_set_frozen(nn_tensor variable, bool frozen);
NN_API bool nn_is_frozen(nn_tensor variable);

// ---- Random state -------------------------------------------------------------------------------

// Starts the random numbers again from this seed.
NN_API void nn_seed(nn_context *nn, uint64_t seed);

// The context's own i32 [4] variable: the number of draws so far, then the seed, low halves first.
// Read it and assign to it to save and restore the generator. Do not release it.
NN_API nn_tensor nn_random_state(nn_context *nn);

#ifdef __cplusplus
}
#endif

#endif
