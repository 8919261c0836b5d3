// Lists of named variables, for layers and optimizers to fill.
#ifndef LAYERS_STATE_H
#define LAYERS_STATE_H

#include "layers/layer.h"

struct nn_state {
    owned link;
    nn_context *nn;
    LIST(named_variable) entries;
};

// NULL on a failed context, which the others accept.
nn_state *state_create(nn_context *nn);

// Shares the variable under the name "prefix.name".
void state_add(nn_state *state, const char *prefix, const char *name, nn_tensor variable,
               bool is_parameter);

// The variables of a model's layers of this kind, or with NULL of all its layers.
nn_state *state_of_layers(nn_layer *root, const layer_kind *kind);

// Forgets the pending assignments of the listed variables.
void state_cancel(const nn_state *state);

// Whether the variable is listed under any name.
bool state_holds(const nn_state *state, nn_tensor variable);

// The list, or NULL in its place if the context has failed.
nn_state *state_finish(nn_state *state);

#endif
