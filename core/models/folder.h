// Finding a model's folder, on a path or in the Hugging Face cache, and the weights in it.
#ifndef MODELS_FOLDER_H
#define MODELS_FOLDER_H

#include "formats/arrays/arrays.h"

#define CONFIG_FILE "config.json"
#define WEIGHTS_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"
#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"

bool is_folder(const char *path);
bool folder_has(const char *folder, const char *name); // a broken link counts

// The absolute path, which the caller frees; NULL on failure.
char *folder_find(nn_context *nn, const char *name);

// Fails for a file that the folder lacks, and says how to get it if `name` is one in the cache.
void folder_lacks(nn_context *nn, const char *name, const char *file);

// Maps the weights of a model or an adapter. The caller destroys them.
nn_arrays *folder_weights(nn_context *nn, const char *name, const char *folder, bool of_adapter);

#endif
