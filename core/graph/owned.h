// Objects that a context frees when it is destroyed: layers, optimizers, compiled steps, ops.
#ifndef GRAPH_OWNED_H
#define GRAPH_OWNED_H

#include "base/memory.h"

#include <nngrad/context.h>

// The first member of such an object.
typedef struct owned {
    struct owned *previous;
    struct owned *next;
    // Calls owned_remove and frees the object. The context calls it, newest object first, while
    // handles still work. It may destroy other objects.
    void (*destroy)(struct owned *self);
} owned;

void owned_add(nn_context *nn, owned *object, void (*destroy)(owned *self));
void owned_remove(nn_context *nn, owned *object);

// All of the core's host memory comes from here.
heap *heap_of(nn_context *nn);

#endif
