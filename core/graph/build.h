// What an op's builder uses: checking handles, adding nodes, failing with the op's name.
#ifndef GRAPH_BUILD_H
#define GRAPH_BUILD_H

#include "base/error.h"
#include "graph/node.h"

// The span of a library call. Handles made in it die at its end, and messages name the outermost
// call. `nn` is NULL if the first handle had no context.
//
//     call c = call_begin(x.context, "softmax");
//     const node *input = node_of(c.nn, x);
//     if (!input)
//         return call_abandon(c);
//     if (...)
//         return call_fail(c, NN_ERROR_SHAPE, "...");
//     return call_return(c, nn_div(...));
typedef struct call {
    nn_context *nn;
    int32_t level;
    int32_t outer_level;
    const char *outer_name;
} call;

// The name lives as long as the context. NULL lets the calls inside name themselves.
call call_begin(nn_context *nn, const char *name);
nn_tensor call_return(call c, nn_tensor result); // an invalid handle if the context has failed
nn_tensor call_abandon(call c);                  // an invalid handle
nn_tensor call_fail(call c, nn_status code, const char *format, ...) PRINTF_LIKE(3, 4);
// Ends the call, and replaces each result by a handle that outlives it. NN_NO_TENSOR stays.
nn_status call_return_all(call c, nn_tensor *results, int32_t count);
nn_status call_end(call c);

// Fails the context with "name of the call: ...". Returns its code.
nn_status fail(nn_context *nn, nn_status code, const char *format, ...) PRINTF_LIKE(3, 4);

// The node behind a handle (a variable's current value), valid while the handle is. NULL if the
// context has failed, or fails now because the handle is missing, freed or another context's.
node *node_of(nn_context *nn, nn_tensor x);

// Whether a compiled step's function, or a loop's body, is being called.
bool is_tracing(const nn_context *nn);

// Whether an optional argument was given.
static inline bool is_given(nn_tensor x)
{
    return x.context != NULL;
}

static inline nn_tensor invalid_tensor(nn_context *nn)
{
    return (nn_tensor){nn, 0, 0};
}

// A handle in the current scope, with a reference of its own. NULL gives an invalid handle.
nn_tensor handle_of(nn_context *nn, node *value);

// Adds a node. Checks the handles, that the shape is sane and that the device has the dtype;
// everything else is the builder's job.
nn_tensor add_node(nn_context *nn, const op_def *op, tensor_type type, const nn_tensor *inputs,
                   int32_t input_count, const nn_number *attributes, int32_t attribute_count);

// A handle on one result of a node. NULL gives an invalid handle.
nn_tensor result_of(nn_context *nn, node *producer, int32_t index);

// A node of FORM_ALIAS on x.
nn_tensor add_alias(nn_context *nn, const op_def *op, nn_tensor x);

// Like add_node, for an op with any number of results. On failure the outputs are invalid handles.
void add_node_with_results(nn_context *nn, const op_def *op, const tensor_type *results,
                           int32_t result_count, const nn_tensor *inputs, int32_t input_count,
                           const nn_number *attributes, int32_t attribute_count,
                           nn_tensor *outputs);

// Rank-0 tensors. A scalar is data: use it for every number that a user passes. A literal is part
// of the plan, where it is simplified and merged: use it for the constants of a formula. A weak one
// is f32 or an index dtype until it is cast, and the cast starts from the unrounded number.
nn_tensor add_scalar(nn_context *nn, nn_dtype dtype, nn_number value, bool weak);
nn_tensor add_literal(nn_context *nn, nn_dtype dtype, nn_number value, bool weak);

// Takes the next draw's counter. Returns a value of the i32 [4] random state, and the number of
// draws that were taken since that value, which is to be added to its 64-bit count. The planner's
// caller advances the state. Inside nn_vmap this takes a draw for each sample.
nn_tensor take_draw(nn_context *nn, nn_tensor *earlier_draws);

// Inside nn_vmap: the i32 number of the sample, from 0. Else NN_NO_TENSOR.
nn_tensor sample_number(const nn_context *nn);

#endif
