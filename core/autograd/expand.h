// Calling an op's decomposition, for the planner and for the reverse pass.
#ifndef AUTOGRAD_EXPAND_H
#define AUTOGRAD_EXPAND_H

#include "graph/node.h"

// The arguments that a node's op gets, with these handles as its inputs.
op_args args_of(nn_context *nn, const node *self, const nn_tensor *inputs);

// Builds the node's results from `inputs`, as handles of the current level. False on failure.
bool expand_node(nn_context *nn, const node *self, const nn_tensor *inputs, nn_tensor *outputs);

#endif
