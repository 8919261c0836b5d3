// The inside of a pretrained model, and the row that defines a family.
#ifndef MODELS_MODEL_H
#define MODELS_MODEL_H

#include "formats/support/names.h"
#include "models/folder.h"
#include "models/settings.h"

#include <nngrad/io/pretrained.h>
#include <nngrad/nn.h>

typedef struct site site;

// Two spellings of a part of a name. A list of them ends with NULLs.
typedef struct renaming {
    const char *ours;
    const char *theirs;
} renaming;

// Lists of names end with NULL, and may be NULL.
typedef struct family {
    const char *name; // config.json's "model_type"
    nn_pretrained_kind kind;
    void (*build)(site root); // reads the settings, and adds the layers
    // The network without its head, from the network's inputs.
    nn_tensor (*hidden)(nn_layer *network, const nn_tensor *inputs);
    nn_tensor (*logits)(nn_layer *network, nn_tensor hidden);
    const char *body;            // the module whose name a file without a head leaves out
    const char *const *heads;    // the modules of a classifier's head
    const char *last_layer;      // the linear layer that gives the logits
    const char *const *dropped;  // patterns for stored arrays that are of no use here
    const renaming *file_names;  // where files differ from the modules
    const char *architecture;    // transformers' class with that head
    bool learns_positions;       // so a decoder has none past its `max_length`
    bool transposed;             // files hold the blocks' matrices as [inputs, outputs]
    const char *gguf;            // llama.cpp's name for the architecture
    const renaming *gguf_names;  // and for the blocks' linear layers
    bool gguf_interleaves_pairs; // it pairs neighbours for rotary positions, not halves
} family;

extern const family llama_family, mistral_family, qwen2_family, qwen3_family, gemma3_family,
    gpt2_family, bert_family, distilbert_family, roberta_family, xlm_roberta_family, vit_family,
    resnet_family, timm_vit_family, timm_resnet_family;

// A variable of the network, as its file has it.
typedef struct model_weight {
    short_text module;
    const char *name; // in the module
    nn_shape shape;
    bool is_buffer;
    bool in_block;   // the matrix of a block's layer: LoRA's default target
    bool is_foreign; // its value is not the base folder's: it is new, or came with an adapter
} model_weight;

typedef struct key_value_cache key_value_cache;

struct nn_pretrained {
    reporter to;
    const family *family;
    char *base_name; // what an adapter calls the base model: its name in the cache, or its folder
    char *folder;
    settings config;
    nn_layer *network;
    nn_pretrained_info info;
    LIST(model_weight) weights;
    LIST(int64_t) end_tokens;
    LIST(char *) classes;
    bool has_new_classes;
    short_text head;          // the info's pattern
    double initial_deviation; // of new weights
    key_value_cache *cache;   // or NULL
};

static inline bool is_timm(const nn_pretrained *model)
{
    return setting(&model->config, "architecture") != NULL;
}

static inline bool is_given(nn_tensor x)
{
    return x.context != NULL;
}

static inline bool is_transposed(const family *of, const model_weight *weight)
{
    return of->transposed && weight->in_block;
}

// The network's root, with no layers in it yet.
nn_layer *network_create(nn_context *nn, const family *of);

// Whether the model exists, is of a kind that `function` is for, and its context has not failed.
bool model_is_decoder(const nn_pretrained *model, const char *function);

short_text join_path(const char *path, const char *name);
bool is_inside(const char *path, const char *module); // or is that module
short_text full_name(const model_weight *weight);

// Replaces each part of the name that the list has, in the list's order.
short_text renamed(const char *name, const renaming *list, bool to_ours);

// The adapter of a weight, or NULL.
nn_layer *adapter_of(const nn_pretrained *model, const model_weight *weight);
double layer_setting(const nn_layer *layer, const char *name);

#endif
