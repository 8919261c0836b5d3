// Parts of the graph: finding one, writing it down as words, and building it again from those.
//
// The words hold no node. So as a node's attributes they need no owner, and two of them are equal
// just when they compute the same.
#ifndef GRAPH_SUBGRAPH_H
#define GRAPH_SUBGRAPH_H

#include "base/table.h"
#include "graph/context.h"

// All zeros is an empty one. It holds no references.
typedef struct subgraph {
    // Its parameters, from which it starts, and then the nodes inside it, oldest first.
    node_list nodes;
    int32_t parameter_count;
    table positions; // a serial to its position in `nodes`
} subgraph;

typedef bool (*node_test)(void *user, node *subject);

// Before the search: makes a node the next parameter, whether or not the roots use it.
bool subgraph_add_parameter(nn_context *nn, subgraph *self, node *subject);

// Walks back from the roots, by way of shortcuts. Where a node is not inside, the walk ends and the
// node becomes a parameter.
bool subgraph_find(nn_context *nn, subgraph *self, const node_list *roots, node_test is_inside,
                   void *user);

// NN_NONE for a node that the search did not meet.
static inline int32_t subgraph_position(const subgraph *self, const node *subject)
{
    return table_get(&self->positions, (uint64_t)subject->serial);
}

// For each node, whether it is computed from one of the first `count` parameters, or is one. The
// caller frees the array. NULL on failure.
bool *subgraph_dependents(nn_context *nn, const subgraph *self, int32_t count);

void subgraph_free(nn_context *nn, subgraph *self);

typedef LIST(nn_number) word_list;

// Appends to `words`.
bool subgraph_write(nn_context *nn, const subgraph *self, const node_list *roots, word_list *words);

int32_t written_parameter_count(const nn_number *words);
int32_t written_root_count(const nn_number *words);

// Builds the nodes again on other parameters, of the same types, and gives handles on the roots.
// Returns whether nn_recompute had marked any node.
bool subgraph_build(nn_context *nn, const nn_number *words, const nn_tensor *parameters,
                    nn_tensor *roots);

#endif
