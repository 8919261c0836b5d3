// A trace: one call of a compiled step's function, recorded as a plan with what to bind to it.
#ifndef RUNTIME_TRACE_H
#define RUNTIME_TRACE_H

#include "plan/plan.h"

#include <nngrad/compile.h>

typedef struct traced_function {
    nn_function function;
    void *user;
    int32_t input_count;
    int32_t output_count;
    int32_t updated_count; // see nn_compile_update
} traced_function;

typedef struct traced_input {
    tensor_type type;
    bool is_number; // a plain number, which reaches the plan as a scalar
    bool weak;
    int32_t ordinal;   // among the plan's leaves or scalars; NN_NONE if it is not used
    bool has_gradient; // a reverse pass of the step gets as far as this
} traced_input;

typedef struct traced_variable {
    variable *subject;
    int32_t leaf; // NN_NONE if its value is not used
    bool is_assigned;
    bool has_gradient;
} traced_variable;

typedef struct traced_output {
    tensor_type type;
    int32_t target; // NN_NONE if it is empty
    trail *sources; // the variables and captured tensors that its gradient would reach
    bool *reaches;  // whether that would reach each input
} traced_output;

typedef struct trace {
    region memory;
    int64_t epoch;
    int64_t held_bytes; // with its plan, and the constants that it alone holds
    plan *work;         // NULL if there is nothing to compute
    traced_input *inputs;
    traced_output *outputs;
    int32_t output_count;
    traced_variable *variables; // each holds a reference
    int32_t variable_count;
    mode_use *modes;
    int32_t mode_count;
    storage **constants; // by leaf, with a reference; NULL for an input or variable
    int32_t leaf_count;
    nn_number *scalars;
} trace;

static inline bool is_plain_number(const node *subject)
{
    return subject->op->form == FORM_SCALAR;
}

// Calls the function, with nothing pending, and leaves variables and modes as they were.
trace *trace_create(nn_context *nn, const traced_function *step, const nn_tensor *inputs);
void trace_destroy(nn_context *nn, trace *self);

#endif
