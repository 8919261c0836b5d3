// The objects that this library hands out. Each starts with a reporter, and may belong to its
// context, which then destroys it at its own end.
#ifndef FORMATS_SUPPORT_OBJECT_H
#define FORMATS_SUPPORT_OBJECT_H

#include "formats/support/report.h"

#include <nngrad/layer.h>

// Zeroed, but for a reporter with its own copy of the subject. NULL on a failed context.
void *object_create(nn_context *nn, const char *subject, size_t bytes,
                    void (*free_members)(void *object));

// Hands the object to its context, and returns it. A failed context destroys it at once, and this
// gives NULL.
void *object_give_to_context(void *object);

// A context owns layers, so an empty one stands in for the object. Its children end with it.
nn_layer *object_layer(void *object);

// Accepts NULL.
void object_destroy(void *object);

#endif
