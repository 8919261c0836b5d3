// Writing GGUF, llama.cpp's format: typed metadata, then tensors.
#ifndef FORMATS_WEIGHTS_GGUF_H
#define FORMATS_WEIGHTS_GGUF_H

#include "formats/arrays/arrays.h"

// A text, or if that is NULL an f32.
typedef struct gguf_entry {
    const char *key;
    const char *text;
    float number;
} gguf_entry;

// The arrays must be f32.
nn_status gguf_write(nn_arrays *arrays, const gguf_entry *entries, int32_t entry_count,
                     const char *path);

#endif
