// Trails: what a tensor was computed from, without the values.
//
// A compiled step's outputs hold no history, so that a chain of calls takes no memory. Their trails
// tell the reverse pass whether a gradient is lost there. A node gets a trail only when it, or
// something that it passes a gradient to, goes into such a step.
#ifndef GRAPH_TRAIL_H
#define GRAPH_TRAIL_H

#include "base/memory.h"
#include "graph/node.h"

struct trail {
    int32_t owners;            // the nodes, variable or trace that it stands for
    int32_t references;        // those, and the trails of which it is a source
    bool is_cut;               // it stands for a compiled step's output
    struct variable *variable; // that it stands for, while that lives
    LIST(trail *) sources;
    int64_t serial; // of what it stands for, and so above those of its sources
    int64_t mark;
    trail *next; // on a stack, or a free list
};

// A trail with no source, and the caller as its owner. NULL on failure, which all others accept.
trail *trail_create(nn_context *nn, int64_t serial);
trail *trail_own(trail *self);
void trail_disown(nn_context *nn, trail *self);
void trail_free_spares(nn_context *nn);

// The node's own, which is made if need be. NULL for a node that takes no gradient.
trail *trail_of(nn_context *nn, node *subject);

void trail_add(nn_context *nn, trail *self, trail *source);

// Replaces each source that has no owner left by its own sources: nobody can ask about it.
void trail_shorten(nn_context *nn, trail *self);

// Marks all that lies behind a trail, back to the `oldest` serial. A mark holds until a tensor is
// freed, or another is set.
int64_t trail_new_mark(nn_context *nn);
void trail_mark_sources(trail *self, int64_t mark, bool crosses_cuts, int64_t oldest);

static inline bool trail_is_marked(const trail *self, int64_t mark)
{
    return self && self->mark == mark;
}

#endif
