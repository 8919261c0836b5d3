// Copies of the nodes that nn_recompute marked, made when a gradient rule first needs them.
#ifndef AUTOGRAD_RECOMPUTE_H
#define AUTOGRAD_RECOMPUTE_H

#include "base/table.h"
#include "graph/context.h"

typedef struct replicas {
    table positions; // by the original's serial
    node_list copies;
    node_list stack;
} replicas;

// The node itself if it is not marked, else its copy. NULL on failure.
node *replica_of(nn_context *nn, replicas *self, node *original);
void replicas_free(nn_context *nn, replicas *self);

#endif
