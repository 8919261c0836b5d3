// What every layer offers, and how to write one. The built-in layers are in layers.h.
#ifndef NNGRAD_LAYER_H
#define NNGRAD_LAYER_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// A function of tensors, with named variables and named child layers. A call that makes a layer
// returns NULL on failure, and every call accepts NULL.
//
// Names are PyTorch's: "features.0.weight" is the variable "weight" of the child "0" of the child
// "features". A pattern is a comma-separated list of shell patterns, such as "*.bias,head". It
// matches a variable if it matches its name or that of a layer that holds it. NULL matches all, and
// a pattern that matches nothing is an error.
typedef struct nn_layer nn_layer;

// A layer belongs to its context until it becomes a child; then it lives as long as any of its
// parents, and this call does nothing to it. Optimizers keep the variables that they use.
NN_API void nn_layer_destroy(nn_layer *layer);

// For languages that count references. Until it has been released as often as it was retained, a
// layer outlives nn_layer_destroy and its last parent, though not its context.
NN_API void nn_layer_retain(nn_layer *layer);
NN_API void nn_layer_release(nn_layer *layer);

NN_API nn_context *nn_layer_context(const nn_layer *layer);

// ---- Running ------------------------------------------------------------------------------------

// The layer's first output, for its first input.
NN_API nn_tensor nn_forward(nn_layer *layer, nn_tensor x);

// The first `output_count` outputs. An optional input may be NN_NO_TENSOR, or left off the end.
NN_API nn_status nn_forward_many(nn_layer *layer, const nn_tensor *inputs, int32_t input_count,
                                 nn_tensor *outputs, int32_t output_count);

// nn_forward with other values in the place of the layer's variables, which stay as they are: one
// for each entry of nn_layer_state, or NN_NO_TENSOR to keep that one. Gradients flow to the values.
// It is an error if the layer assigns to a variable that is replaced.
NN_API nn_tensor nn_forward_with(nn_layer *layer, const nn_tensor *values, int32_t count,
                                 nn_tensor x);

// Runs all children of `members` on x at once, by nn_vmap, and gives [children, ...]. They differ
// only in their variables' values, as clones do; the modes are the first one's.
NN_API nn_tensor nn_forward_ensemble(nn_layer *members, nn_tensor x);

// A name is NULL if the index is out of range.
NN_API int32_t nn_layer_input_count(const nn_layer *layer);
NN_API int32_t nn_layer_output_count(const nn_layer *layer);
NN_API const char *nn_layer_input_name(const nn_layer *layer, int32_t index);
NN_API const char *nn_layer_output_name(const nn_layer *layer, int32_t index);

// Sets the mode of the layer and all inside it. A new layer is in training mode.
NN_API void nn_set_training(nn_layer *layer, bool training);
NN_API bool nn_is_training(nn_layer *layer);

// ---- Variables by name --------------------------------------------------------------------------

// A list of named variables: read them to save a state, and assign to them to load one. It keeps
// its variables alive, and lasts until it or its context is destroyed.
typedef struct nn_state nn_state;

// Every parameter and buffer, as in PyTorch's state_dict: a shared one is listed under each name.
NN_API nn_state *nn_layer_state(nn_layer *layer);

// The parameters that match the pattern, frozen ones too. A shared one is listed once.
NN_API nn_state *nn_layer_parameters(nn_layer *layer, const char *pattern);

// Names and handles belong to the list: do not release them.
NN_API int32_t nn_state_count(const nn_state *state);
NN_API const char *nn_state_name(const nn_state *state, int32_t index);
NN_API nn_tensor nn_state_variable(const nn_state *state, int32_t index);
NN_API bool nn_state_is_parameter(const nn_state *state, int32_t index);
NN_API int32_t nn_state_find(const nn_state *state, const char *name); // -1 if it is not there
NN_API void nn_state_destroy(nn_state *state);

// The parameter or buffer of this name, which must exist. The handle belongs to the layer.
NN_API nn_tensor nn_layer_variable(nn_layer *layer, const char *name);

// Puts another variable of the same shape in the place of this name. That ties two weights.
NN_API nn_status nn_layer_set_variable(nn_layer *layer, const char *name, nn_tensor variable);

// The number of elements in all parameters, or in those that are not frozen.
NN_API int64_t nn_layer_parameter_count(nn_layer *layer, bool trainable_only);

// Freezes or thaws the parameters that match the pattern.
NN_API nn_status nn_freeze(nn_layer *layer, const char *pattern, bool frozen);

// ---- Children -----------------------------------------------------------------------------------

// In the order in which they were added. NULL if the index is out of range.
NN_API int32_t nn_layer_child_count(const nn_layer *layer);
NN_API nn_layer *nn_layer_child(const nn_layer *layer, int32_t index);
NN_API const char *nn_layer_child_name(const nn_layer *layer, int32_t index);

// The layer at a path such as "blocks.3.linear1"; NULL, with no error, if there is none.
NN_API nn_layer *nn_layer_find(nn_layer *layer, const char *path);

// Replaces the layer at the path, or adds a last child there. The replaced one is destroyed unless
// it has another parent. One layer may be a child several times, but never inside itself.
NN_API nn_status nn_layer_set_child(nn_layer *layer, const char *path, nn_layer *child);

// Adds a last child that is named by its position: "0", "1" and so on.
NN_API nn_status nn_append(nn_layer *layer, nn_layer *child);

// ---- Whole models -------------------------------------------------------------------------------

// A copy with variables of its own. What was shared inside the model is shared inside the copy.
NN_API nn_layer *nn_layer_clone(nn_layer *layer);

// Copies every parameter and buffer. The models may be on different contexts and of different
// dtypes, but must have the same names and shapes; if not, nothing changes.
NN_API nn_status nn_copy_weights(nn_layer *target, nn_layer *source);

// The same with target += weight * (source - target), as for a moving average or a target network.
// Integer buffers are copied.
NN_API nn_status nn_blend_weights(nn_layer *target, nn_layer *source, double weight);

// Replaces every float parameter and buffer by one of this float dtype. Layers start in f32.
// Convert a model before making its optimizer.
NN_API nn_status nn_layer_convert(nn_layer *layer, nn_dtype dtype);

typedef enum nn_initializer {
    NN_INIT_DEFAULT = 0,        // PyTorch's for linear and convolution: uniform, ±1/sqrt(fan in)
    NN_INIT_GLOROT_UNIFORM = 1, // variance 2 / (fan in + fan out)
    NN_INIT_GLOROT_NORMAL = 2,
    NN_INIT_HE_UNIFORM = 3, // variance 2 / fan in
    NN_INIT_HE_NORMAL = 4
} nn_initializer;

// Random starting values for a weight [outputs, inputs, window...].
NN_API nn_tensor nn_initial_weight(nn_context *nn, nn_initializer scheme, nn_dtype dtype,
                                   nn_shape shape);

// Draws new values for those parameters that match the pattern and have two axes or more.
NN_API nn_status nn_initialize(nn_layer *layer, const char *pattern, nn_initializer scheme);

// A table of the layers, their settings and their parameter counts, as text to print. It is valid
// until the next summary of this layer, and "" on failure.
NN_API const char *nn_layer_summary(nn_layer *layer);

// ---- Describing and rebuilding ------------------------------------------------------------------

// A number that a layer was made with. A bool is 0 or 1, and an enum is its value.
typedef struct nn_setting {
    const char *name;
    double value;
} nn_setting;

// Such as "linear" or "relu".
NN_API const char *nn_layer_kind(const nn_layer *layer);

// The name is NULL if the index is out of range.
NN_API int32_t nn_layer_setting_count(const nn_layer *layer);
NN_API nn_setting nn_layer_setting(const nn_layer *layer, int32_t index);

// Whether nn_layer_build knows this layer's kind. It says nothing of the children.
NN_API bool nn_layer_is_builtin(const nn_layer *layer);

// A built-in layer with fresh variables. A setting that is left out has its default; an unknown
// kind or setting is an error. To rebuild a model, build each layer from its kind and settings,
// give it each of its rebuilt children with nn_layer_set_child, and then load the state.
NN_API nn_layer *nn_layer_build(nn_context *nn, const char *kind, const nn_setting *settings,
                                int32_t setting_count);

// ---- A layer of your own ------------------------------------------------------------------------

// Strings and arrays are copied.
typedef struct nn_layer_options {
    size_t size;
    const nn_setting *settings;
    int32_t setting_count;
    int32_t input_count;             // default 1
    int32_t optional_input_count;    // how many of the last inputs may be left out
    int32_t output_count;            // default 1
    const char *const *input_names;  // NULL: "input", "input1" and so on
    const char *const *output_names; // NULL: "output", "output1" and so on
    void *user;
    void (*destroy)(void *user); // runs when the layer ends, or at once if it cannot be made
    // The `user` of a clone, or NULL on failure. Without this function a clone gets the same
    // pointer, and a layer that has `destroy` cannot be cloned.
    void *(*copy)(void *user);
} nn_layer_options;

NN_API void nn_layer_options_init(nn_layer_options *options, size_t size);

// Sets every output, and reports a failure through the context. It must reach variables and
// children through `self`, so that cloning, converting and replacing work.
typedef void (*nn_forward_function)(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs);

// With a NULL function, the layer only holds variables and children.
NN_API nn_layer *nn_layer_create(nn_context *nn, const char *kind, nn_forward_function forward,
                                 const nn_layer_options *options);

NN_API void *nn_layer_user(const nn_layer *layer);

// Each adds a variable that starts as `value`; if that is a variable, the layer shares it. A
// parameter is a float and is trained, a buffer is only saved. The name may hold dots. Returns the
// index for nn_weight, counting parameters and buffers together from 0; -1 on failure.
NN_API int32_t nn_add_parameter(nn_layer *layer, const char *name, nn_tensor value);
NN_API int32_t nn_add_buffer(nn_layer *layer, const char *name, nn_tensor value);

// What a forward function computes with: the layer's own variable, or its sum with a LoRA adapter
// if it has one. Do not release the handle.
NN_API nn_tensor nn_weight(nn_layer *layer, int32_t index);

// ---- LoRA ---------------------------------------------------------------------------------------

// Gives an adapter to each matching parameter W that has two axes or more, in any kind of layer,
// and freezes every parameter that is no adapter. The layer then computes with W + alpha/rank B A,
// where A is [rank, W's other sizes multiplied] and B, at first zero, is [W's first size, rank].
// The adapter of "0.weight" is the child "0.weight_lora", with the parameters "A" and "B".
NN_API nn_status nn_lora_attach(nn_layer *model, const char *pattern, int32_t rank, double alpha);

// The adapters' variables alone, to save or load.
NN_API nn_state *nn_lora_state(nn_layer *model);

// Adds each adapter to its weight, and removes it. The weights stay frozen.
NN_API nn_status nn_lora_merge(nn_layer *model);

// ---- Quantising ---------------------------------------------------------------------------------

// Freezes each matching parameter that has two axes or more and is no adapter, and holds it in 8 or
// 4 bits from then on. nn_weight
// unpacks it. "0.weight" is left with no rows, so it counts as no parameters, and the child
// "0.weight_blocks" has the buffers "codes", "scales" and "minima". Adapters can be attached before
// or after, but not merged.
NN_API nn_status nn_quantize(nn_layer *model, const char *pattern, int32_t bits);

#ifdef __cplusplus
}
#endif

#endif
