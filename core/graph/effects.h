// The assignments that computing a loss makes on the way, so that a skipped step can undo them.
//
// The value that such an assignment replaces hangs on a node of the computation, and dies with it.
// Nothing is recorded unless some optimizer of the context may skip a step.
#ifndef GRAPH_EFFECTS_H
#define GRAPH_EFFECTS_H

#include "graph/context.h"

// Around a layer's forward function. Whatever it assigns is an effect of the outermost outputs,
// whose handles may be replaced.
void effects_begin(nn_context *nn);
void effects_end(nn_context *nn, nn_tensor *outputs, int32_t count);

// Before an assignment. One that the user makes outside a layer is an effect of the last kernels
// and reductions behind its value, such as a batch's statistics or the loss.
void effects_note(nn_context *nn, variable *target, node *source, bool is_users);

// Lists, oldest first and with no reference, the values that were replaced in computing the loss.
// Nodes up to serial `since` are left out.
void effects_behind(nn_context *nn, node *loss, int64_t since, node_list *replaced);

#endif
