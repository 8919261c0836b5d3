// The gradients of many small parts of one tensor, joined into one term.
#ifndef AUTOGRAD_PARTS_H
#define AUTOGRAD_PARTS_H

#include "base/table.h"
#include "graph/context.h"

// A set is the slices, or the gathers, of one node along one axis. All zeros is no set.
typedef struct part_sets {
    LIST(struct part_set) sets;
    table positions;
} part_sets;

// What is added to the start of a view; NN_NONE if only a run will tell.
int64_t known_shift(const node *view);

// Whether the node is a slice or a gather of much less than its input 0.
bool is_small_part(const node *reader);

// First, for each such node that passes a gradient on. `whole` identifies its input 0. False on
// failure.
bool parts_count(nn_context *nn, part_sets *self, const node *reader, int32_t whole);

// Then for each again, in place of its rule, with its gradient or NULL. False if the rule is to be
// applied after all. Otherwise `term` may get the gradient of input 0 for the parts so far.
bool parts_take(nn_context *nn, part_sets *self, node *reader, int32_t whole, node *gradient,
                nn_tensor *term);

void parts_free(nn_context *nn, part_sets *self);

// One index for each position along the axis, without the broadcast that nn_take adds to it; or
// NULL if the indices of this gather or scatter also vary along another axis.
node *index_line(node *indices, int32_t axis);

#endif
