// LoRA adapters as PEFT has them: adding them to a model, and reading and writing their folders.
#ifndef MODELS_ADAPTER_H
#define MODELS_ADAPTER_H

#include "models/loader.h"

typedef struct peft_adapter {
    const char *name;
    char *folder; // NULL: there is no adapter
    settings config;
} peft_adapter;

// Checks its settings. The name may be NULL. Close it whatever happens.
peft_adapter adapter_open(nn_context *nn, const char *name);
void adapter_close(peft_adapter *adapter);

// The name of its base model, which must be at hand.
const char *adapter_base(const peft_adapter *adapter);

// Gives the network the adapter file's pairs of matrices, and freezes what was not trained.
void adapter_attach(loader *from, const peft_adapter *adapter);

// ---- Writing ------------------------------------------------------------------------------------

// One of the model's adapters, or NULL.
nn_layer *any_adapter(const nn_pretrained *model);

// Whether the weight may differ from the base folder's, its adapter aside.
bool is_trained(const nn_pretrained *model, const model_weight *weight);

// The weight as a file is to hold it, with its adapter added. `base` starts as zeros, and is opened
// if a quantised weight has to be read again. The caller closes it.
nn_tensor saved_value(nn_pretrained *model, const model_weight *weight, weight_file *base);

// Whether an adapter's file can hold what the model has learned.
bool adapter_check(const nn_pretrained *model, const reporter *to);
bool gguf_adapter_check(const nn_pretrained *model, const reporter *to);

// The first returns the folder's adapter_config.json, and adds the weights to the arrays.
json_t *adapter_collect(nn_pretrained *model, nn_arrays *arrays);
void gguf_adapter_write(nn_pretrained *model, const char *path);

#endif
