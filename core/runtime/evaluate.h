// Computing nodes, together with the pending assignments.
#ifndef RUNTIME_EVALUATE_H
#define RUNTIME_EVALUATE_H

#include "graph/node.h"

// Starts all that is pending, as one plan: what an update ends with. In a trace it does nothing.
nn_status evaluate_pending(nn_context *nn);

#endif
