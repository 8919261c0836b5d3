// Saving and loading a network: its weights by name, or its layers as well.
#ifndef NNGRAD_IO_WEIGHTS_H
#define NNGRAD_IO_WEIGHTS_H

#include <nngrad/io/arrays.h>
#include <nngrad/layer.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Weights ------------------------------------------------------------------------------------

// Writes every parameter and buffer under PyTorch's names, as safetensors or npz.
NN_API nn_status nn_save_weights(nn_layer *layer, const char *path);

typedef struct nn_load_options {
    size_t size;
    const char *prefix;    // only arrays whose names start so count, and they lose it; NULL: all
    bool allow_missing;    // a variable with no array keeps its value
    bool allow_unexpected; // an array with no variable is passed over
} nn_load_options;

NN_API void nn_load_options_init(nn_load_options *options, size_t size);

// Loads by name from any file that nn_arrays_read takes. One error lists all missing, unexpected
// and mis-shaped weights, and then nothing has changed. Floats convert to the variable's dtype. A
// shared weight needs only one of its names.
NN_API nn_status nn_load_weights(nn_layer *layer, const char *path, const nn_load_options *options);

// The same for any list of variables, and a set of arrays. The prefix may be NULL.
NN_API nn_status nn_arrays_add_state(nn_arrays *arrays, const nn_state *state, const char *prefix);
NN_API nn_status nn_arrays_load_state(nn_arrays *arrays, const nn_state *state,
                                      const nn_load_options *options);

// ---- Layers with their weights ------------------------------------------------------------------

// Writes the weights as safetensors, and in its metadata how to build the layers, which must all be
// built-in ones.
NN_API nn_status nn_save_layer(nn_layer *layer, const char *path);

// Builds the network of such a file, or of a model file, in evaluation mode. What was shared is
// shared again.
NN_API nn_layer *nn_load_layer(nn_context *nn, const char *path);
NN_API nn_layer *nn_arrays_layer(nn_arrays *arrays);

#ifdef __cplusplus
}
#endif

#endif
