// The node of a loop. Its attributes hold its body, as the words of subgraph.h.
//
//     the node's inputs      first states   inputs [steps, ...]   captures   the count, if any
//     the body's parameters  states         a row of each         captures
//
//     the body's roots       next states    whether to stop       a row of each output
//     the node's results     last states    the trips made        outputs [steps, ...]
//
// A capture is what the body uses from outside. The outputs include every value of the body that a
// gradient may need. That costs nothing, since a plan computes only the outputs that are used.
#ifndef AUTOGRAD_LOOPS_LOOP_H
#define AUTOGRAD_LOOPS_LOOP_H

#include "graph/subgraph.h"

// The first always makes all its trips, and so has a decomposition: the body, repeated.
extern const op_def op_fixed_loop, op_open_loop;

static inline bool is_loop(const op_def *op)
{
    return op == &op_fixed_loop || op == &op_open_loop;
}

// What the attributes say.
typedef struct loop_form {
    int64_t steps;
    int64_t weight; // the nodes that one trip adds when it is unrolled
    int32_t state_count;
    int32_t row_count;
    int32_t parameter_count;
    int32_t root_count;
    bool is_counted;
    bool stops;
    bool reverse;
    const nn_number *body;
} loop_form;

loop_form loop_form_of(const nn_number *attributes);

// Builds `trips` trips, on inputs of that many rows. Gives the roots, where those of the outputs
// are stacked if they are `wanted`, and else NN_NO_TENSOR. NULL wants all.
void unroll_loop(nn_context *nn, const loop_form *form, int32_t trips, const nn_tensor *inputs,
                 const bool *wanted, nn_tensor *results);

// A tensor as the graph around a loop sees it, and as the body does.
typedef struct loop_link {
    nn_tensor outer;
    nn_tensor inner;
    nn_tensor next; // of a state, in the body
} loop_link;

typedef LIST(loop_link) link_list;

// A loop whose body is nodes. All but `nn` and `steps` may start as zeros.
typedef struct loop_draft {
    nn_context *nn;
    int64_t steps;
    bool reverse;
    nn_tensor count; // i32 or i64, of rank 0; or NN_NO_TENSOR
    nn_tensor stop;  // in the body: bool, of rank 0; or NN_NO_TENSOR
    nn_tensor trips;
    link_list states;
    link_list rows;
    link_list captures;
    link_list outputs;
} loop_draft;

// Each returns the link's `inner`: a new placeholder.
nn_tensor add_state(loop_draft *self, nn_tensor first);
nn_tensor add_row(loop_draft *self, nn_tensor rows);

void add_link(loop_draft *self, link_list *list, loop_link added);

// Adds the loop's node. What the body uses and is not inside it becomes one more capture. Sets
// `trips`, and the `outer` of each state and output to its result.
void add_loop(loop_draft *self, node_test is_inside, void *user);

// The same, as a loop over blocks of trips, each of which the reverse pass runs again.
void add_checkpointed_loop(loop_draft *self, node_test is_inside, void *user);

// The reverse: builds the body of a loop, with these inputs, on new placeholders. Returns whether
// nn_recompute had marked any of it.
bool open_loop(loop_draft *self, const nn_number *attributes, const nn_tensor *inputs);

void loop_draft_free(loop_draft *self);

// The usual test of what is inside: all that was computed after the serial that `began` points to.
// Data, numbers and the values of variables never are, and a number's rounding always is.
bool is_built_since(void *began, node *subject);

typedef struct call_start {
    nn_context *nn;
    int64_t began;
} call_start;

// The same for what a user's function built, since a call_start. It drops a shortcut that passes by
// a node outside, which would hide that node from its gradient.
bool was_built_by_call(void *start, node *subject);

// Whether a node is only another look at its input, or a constant, and so never worth storing.
bool is_view(const node *subject);

// Identifies a value. One result of a node may have several nodes of FORM_OUTPUT.
uint64_t value_key(const node *subject);

// A row of a tensor, and the reverse, as types.
tensor_type row_type(tensor_type rows);
tensor_type stacked_type(tensor_type row, int64_t steps);

void loop_gradient(const op_args *g, nn_tensor *gradients);

#endif
