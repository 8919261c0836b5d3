// Loading variables in two steps, so that a failure changes none; and layers as metadata.
#ifndef FORMATS_WEIGHTS_WEIGHTS_H
#define FORMATS_WEIGHTS_WEIGHTS_H

#include "formats/arrays/arrays.h"

#include <nngrad/io/weights.h>
#include <nngrad/train.h>

// The version of every format of ours that is stored in safetensors metadata.
#define FORMAT_KEY "nngrad.format"
#define FORMAT_VERSION "2"
#define LAYERS_KEY "nngrad.layers"
#define CHECKPOINT_KEY "nngrad.checkpoint"

typedef struct assignment {
    nn_tensor variable;
    nn_tensor value;
} assignment;

// Values that are checked and on the device, but not yet assigned.
typedef struct staged {
    nn_scope scope;
    LIST(assignment) values;
    LIST(nn_state *) lists;
} staged;

staged stage_begin(nn_context *nn);

// Takes a list over, to keep its handles alive until the stage ends.
bool stage_hold(staged *stage, const reporter *to, nn_state *list);
bool stage_value(staged *stage, const reporter *to, nn_tensor variable, nn_tensor value);
bool stage_variable(staged *stage, nn_arrays *arrays, const char *name, nn_tensor variable);
bool stage_state(staged *stage, nn_arrays *arrays, const nn_state *state,
                 const nn_load_options *options);

// Assigns them all, unless the context has failed.
nn_status stage_end(staged *stage);

// The first entry of the list that is the same variable as this one.
int32_t first_alias(const nn_state *state, int32_t index);

// nn_arrays_add_state and nn_arrays_load_state, for a layer's variables.
void arrays_add_layer(nn_arrays *arrays, nn_layer *layer);
void arrays_load_layer(nn_arrays *arrays, nn_layer *layer, const nn_load_options *options);

void format_stamp(nn_arrays *arrays);

// A version may be NULL.
bool format_check_version(const reporter *to, const char *version);

// `what` is the kind of file that was expected.
bool format_check(nn_arrays *arrays, const char *key, const char *what);

// A path for a file that needs metadata.
bool check_safetensors_path(nn_context *nn, const char *path);

// Stores a JSON value, which it takes over, as metadata; and parses it back.
void metadata_set_json(nn_arrays *arrays, const char *key, json_t *value);
json_t *metadata_json(nn_arrays *arrays, const char *key);

// Whether the layer and all inside it are built in.
bool layers_can_be_described(const nn_layer *layer);
json_t *layers_to_json(const reporter *to, nn_layer *layer);

// Builds the layers of the metadata, and loads the arrays with this prefix.
nn_layer *layers_from_arrays(nn_arrays *arrays, const char *prefix);

void store_frozen_flags(nn_optimizer *optimizer, const char *name, nn_arrays *arrays);

typedef enum gradient_move { STORE_GRADIENTS, CHECK_GRADIENTS, RESTORE_GRADIENTS } gradient_move;
bool move_gradients(nn_optimizer *optimizer, const char *name, nn_arrays *arrays,
                    gradient_move way);

// Stages the state, whichever variables are frozen now. `frozen` gets a flag for each variable,
// to be set once the load has succeeded. The caller frees it.
bool stage_optimizer(staged *stage, nn_arrays *arrays, const char *name, nn_optimizer *optimizer,
                     bool **frozen);

// Sets the flags, and leaves the earlier ones in their place. Does nothing on a failed context.
void exchange_frozen_flags(nn_optimizer *optimizer, bool *frozen);

#endif
