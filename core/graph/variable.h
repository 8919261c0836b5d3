// Variables, their pending assignments, and the host-side state that a trace depends on.
#ifndef GRAPH_VARIABLE_H
#define GRAPH_VARIABLE_H

#include "graph/node.h"

typedef struct variable {
    int64_t identity; // a node serial, below those of all its values
    int32_t references;
    int32_t frozen; // a mode
    tensor_type type;
    trail *trail;      // shared with all its values
    nn_tensor average; // of a bf16 or f16 one that is blended: an f32 variable with more digits
    node *stored;      // the value as of the last run
    node *assigned;    // the pending value, or NULL
    node *placeholder; // stands for `stored` in the trace that is being made, or NULL
    node *substitute;  // what it reads as during nn_forward_with, or NULL; no reference
    bool listed;       // in the context's list of touched variables
    bool is_trained;   // some optimizer has taken it
    bool has_gradient; // the trace that is being made asks for it
} variable;

// The variable behind a handle. NULL, with an error, if it is none.
variable *variable_of(nn_context *nn, nn_tensor x);

// A handle that outlives every scope, on a new variable that starts as `value`. Unlike
// nn_variable this computes nothing, so zeros take no memory until an assignment is stored.
nn_tensor variable_create(nn_context *nn, nn_tensor value);

// Another such handle on the same variable, which lives until its last handle is released.
nn_tensor variable_share(nn_tensor x);

// Frees an optional variable, and leaves NN_NO_TENSOR in its place.
void release_variable(nn_tensor *place);

// Assigns a setting that was just uploaded, with the variable's type. Outside a trace that takes no
// run, so it changes no plan, and no failure takes it back.
void variable_set(nn_tensor x, nn_tensor uploaded);

// Forgets the variable's pending assignment, if any. Ops that already read it are unaffected.
void variable_cancel(nn_tensor x);

// Forgets every pending assignment: for an update that failed halfway through.
void variables_cancel_all(nn_context *nn);

node *variable_value(nn_context *nn, variable *self);
node *variable_placeholder(nn_context *nn, variable *self);
void variable_adopt(nn_context *nn, variable *self); // its pending value, which has been computed
void variable_release(nn_context *nn, variable *self);

// A mode is host-side state that decides which graph gets built: training or evaluation, frozen,
// whether a gradient has been accumulated. A trace is replayed only while the modes that it read
// have the same values, and a replay repeats what it wrote.
int32_t mode_read(nn_context *nn, int32_t *mode);
void mode_write(nn_context *nn, int32_t *mode, int32_t value);

// Makes every compiled step trace again. Call it before freeing a mode, and after any other change
// to what a function would build, such as replacing a sublayer.
void traces_invalidate(nn_context *nn);

#endif
