// Refusing a gradient that would be zero, or too small, because y's history misses x.
#ifndef AUTOGRAD_CUTS_H
#define AUTOGRAD_CUTS_H

#include "graph/context.h"

// The serial before which no trail can be that of an x.
int64_t oldest_trail(const nn_tensor *xs, int32_t count);

// The first is for each node that a reverse pass reaches, and the second then for each x. It fails
// if a compiled step lies between the two.
void mark_behind_cut(node *reached, int64_t mark, int64_t oldest);
void check_not_behind_cut(nn_tensor x, int64_t mark);

// Fails if an x has no gradient, and was computed from something that y uses instead of it.
void check_unreached(nn_tensor y, const nn_tensor *xs, const nn_tensor *gradients, int32_t count);

#endif
