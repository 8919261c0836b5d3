// What custom ops and host ops share.
#ifndef AUTOGRAD_CUSTOM_H
#define AUTOGRAD_CUSTOM_H

#include "graph/node.h"
#include "graph/owned.h"

#include <nngrad/host.h>

struct nn_op {
    owned link;
    nn_context *nn;
    op_def definition;
    nn_op_description description; // of a host op, `decompose` only gives the types, or is NULL
    // Only of a host op.
    void (*compute)(const nn_host_use *use);
    char *staging; // its operands on the host, kept so that a replay allocates nothing
    size_t staging_bytes;
    char name[];
};

// An op with the description's gradient rule, and nothing yet that computes it. NULL on failure.
nn_op *custom_op_create(nn_context *nn, const nn_op_description *given);

static inline nn_op *custom_op_of(const op_def *definition)
{
    return (nn_op *)((const char *)definition - offsetof(nn_op, definition));
}

#endif
