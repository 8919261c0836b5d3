// What a layer is made of, and how the folder's files walk a model.
#ifndef LAYERS_LAYER_H
#define LAYERS_LAYER_H

#include "graph/build.h"
#include "graph/owned.h"

#include <nngrad/layer.h>

typedef struct layer_kind layer_kind;

// A named handle on a variable. It owns both.
typedef struct named_variable {
    char *name;
    nn_tensor variable;
    bool is_parameter;
} named_variable;

typedef struct named_layer {
    char *name;
    nn_layer *layer;
} named_layer;

typedef LIST(char *) name_list;
typedef LIST(named_layer) layer_list;

enum { LAYER_SCRATCH_COUNT = 3 };

struct nn_layer {
    owned link; // in the context's list only while the layer has no parent
    nn_context *nn;
    int32_t parents;
    int32_t holds;    // by nn_layer_retain
    bool is_orphan;   // only holds keep it alive while it has no parent
    int32_t training; // a mode
    char *kind;
    nn_forward_function forward;
    name_list inputs;
    name_list outputs;
    int32_t optional_inputs;
    LIST(nn_setting) settings;
    LIST(named_variable) variables;
    layer_list children;
    nn_tensor scratch[LAYER_SCRATCH_COUNT]; // variables that are neither saved nor cloned
    char *summary;
    nn_layer **watcher; // an optimizer's pointer to this layer, which is cleared when it ends

    const layer_kind *builtin; // or NULL
    void *config;              // of a built-in layer: the struct that its kind describes

    void *user;
    void (*destroy_user)(void *user);
    void *(*copy_user)(void *user);
};

// The code for a call that was given NULL: that of the context, if there is one to ask.
nn_status missing_object(nn_context *nn, const char *what);

// Ends the call that made the layer; if that failed, destroys the layer and returns NULL.
nn_layer *finish_layer(call c, nn_layer *layer);

// Whether the layer exists and its context has not failed.
bool layer_is_usable(const nn_layer *layer);

// Adds a last child, whatever its name.
nn_status layer_adopt(nn_layer *layer, const char *name, nn_layer *child);
void layer_remove_child(nn_layer *layer, int32_t index);

// Frees the scratch variables.
void layer_clear_scratch(nn_layer *layer);

// "first.second", or whichever of the two is not empty. The caller frees it.
char *join_names(nn_context *nn, const char *first, const char *second);

// If the path is `name` or starts with "name.", what follows; else NULL.
const char *path_after(const char *path, const char *name);

// The root, named "", and every layer inside it by its path, parents first.
layer_list list_layers(nn_layer *root);
void free_layer_list(nn_context *nn, layer_list *list);

bool pattern_matches(nn_context *nn, const char *pattern, const char *name);

// Puts another variable in a layer's place for one.
void replace_variable(named_variable *place, nn_tensor variable);

#endif
