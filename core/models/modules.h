// What the families are built from: layers that get their weights by name as they are added.
#ifndef MODELS_MODULES_H
#define MODELS_MODULES_H

#include "models/loader.h"

#include <math.h>

// A layer of the network that is being built. After a failure, adding to it does nothing.
struct site {
    loader *from;
    const settings *config;
    nn_pretrained_info *info;
    nn_layer *layer;
    short_text path;
    bool in_block;
};

// The inputs of every module: what one pass through the network hands down. All but the first may
// be left out. The first three of a decoder's body are those of its network.
enum {
    INPUT,
    POSITIONS,
    SEQUENCES,
    MASK,   // bool [N, 1, 1, T]: the keys that are no padding
    PLACES, // [T]: where the key-value cache is to hold the new tokens
    HELD,   // 0, 1, ... [room], if the cache holds earlier tokens to attend to
    COSINE, // of the rotary angles, [N or 1, 1, T, head width / 2]
    SINE,
    LOCAL_COSINE, // the same for layers with a window, where they differ
    LOCAL_SINE,
    PASS_INPUTS
};

typedef nn_tensor (*activation)(nn_tensor x);

activation setting_activation(const settings *from, const char *key, const char *fallback);

// Fails unless the heads divide the size.
void check_divides(site at, const char *heads_key, int64_t heads, int64_t size);

// What a config of timm's changes in its architecture. Any but the known ones are refused,
// and so is any other "global_pool" than `pooling`.
settings timm_arguments(site root, const char *const *known, const char *pooling);

// ---- Building -----------------------------------------------------------------------------------

// In each, a name may be a path: the layers on its way are made if they are not there.
site add_layer(site parent, const char *name, nn_layer *layer);

// A layer of our own. nn_layer_user gives its copy of the config, which may be NULL.
site add_module(site parent, const char *name, const char *kind, nn_forward_function forward,
                const void *config, size_t config_bytes);

// A list that runs its children in order, each perhaps inside nn_recompute; and its next child.
site add_blocks(site parent, const char *name);
site add_block(site blocks, nn_forward_function forward, const void *config, size_t config_bytes);
void set_recompute(nn_layer *network, bool recompute);

// Its value if it is new: `fill` everywhere, or random for NaN.
void add_parameter(site owner, const char *name, nn_shape shape, double fill);

void add_linear(site parent, const char *name, int64_t inputs, int64_t outputs, bool bias);
void add_embedding(site parent, const char *name, int64_t count, int64_t width, int64_t padding);
void add_layer_norm(site parent, const char *name, int64_t width, double epsilon);
void add_rms_norm(site parent, const char *name, int64_t width, double epsilon);
void add_batch_norm(site parent, const char *name, int64_t channels);
void add_dropout(site parent, const char *name, double probability);
void add_activation(site parent, const char *name, activation function);

// The weight is [outputs, inputs / groups, height, width].
void add_convolution(site parent, const char *name, nn_shape weight, bool bias,
                     const nn_conv_options *options);

// ---- Running ------------------------------------------------------------------------------------

// Runs the layer at a path below `self` on x; the second hands it the rest of the pass too.
nn_tensor run(nn_layer *self, const char *path, nn_tensor x);
nn_tensor run_in_pass(nn_layer *self, const char *path, nn_tensor x, const nn_tensor *pass);

// 16 bits become f32, unless they are bf16 and the context computes in that.
nn_tensor widened(nn_tensor x);

// 0, 1, ... as [1, T] for ids [N, T]. Fails if T is past the limit, unless that is 0.
nn_tensor count_positions(nn_tensor ids, int64_t limit);

#endif
