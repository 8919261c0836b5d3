// Hands an object to its context, which destroys it at its own end.
#ifndef FORMATS_SUPPORT_KEEPER_H
#define FORMATS_SUPPORT_KEEPER_H

#include <nngrad/layer.h>

// The context owns layers, so an empty one stands in for the object: nn_layer_destroy on the keeper
// destroys both. On a failed context this destroys the object at once, and returns NULL.
static inline nn_layer *keeper_create(nn_context *nn, void *object, void (*destroy)(void *object))
{
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.user = object;
    options.destroy = destroy;
    return nn_layer_create(nn, "keeper", NULL, &options);
}

#endif
