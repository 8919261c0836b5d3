// Computing nodes, together with the pending assignments.
#ifndef RUNTIME_EVALUATE_H
#define RUNTIME_EVALUATE_H

#include "plan/legs.h"

// Lists that are reused from run to run.
typedef struct evaluator {
    struct journal *journal; // the innermost, or NULL
    outline wanted;
    LIST(nn_number) scalars;
    families known;
} evaluator;

// Starts all that is pending, as one plan: what an update ends with. In a trace it does nothing.
nn_status evaluate_pending(nn_context *nn);

// Starts computing these tensors and all that is pending. In a trace this is an error.
bool evaluate(nn_context *nn, const nn_tensor *tensors, int32_t count);

// Computes the first values, which may be lazy, of a list's variables. `pick` gives NULL to skip
// one.
typedef const variable *(*variable_at)(nn_context *nn, const void *list, int32_t index);
bool store_first_values(nn_context *nn, variable_at pick, const void *list, int32_t count);

// Starts computing these nodes and nothing else, and makes them plain data. It works in a trace,
// for what does not depend on the trace.
bool evaluate_apart(nn_context *nn, node *const *nodes, int32_t count);

// constants.c: computes those parts of a trace's outline that replays need not repeat. If there
// were any it returns true, and the outline must be built anew, targets and all.
bool store_constants(nn_context *nn);

// Assigns the draws that have been taken to the random state.
void settle_draws(nn_context *nn);

#endif
