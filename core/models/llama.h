// Llama's design, which Mistral, Qwen and Gemma vary.
#ifndef MODELS_LLAMA_H
#define MODELS_LLAMA_H

#include "models/attention.h"
#include "models/decoder.h"
#include "models/rotary.h"

// A family starts it with its defaults, for what a config leaves out.
typedef struct llama {
    int64_t vocabulary, depth, hidden, max_length;
    attention attention; // `key_heads` and `head_width` may be 0: they follow from the others
    double epsilon;
    activation gate;
    bool mlp_bias;
    bool tied;
    bool head_norms;        // of queries and keys
    double embedding_scale; // 0: none
    rotary angles;
    rotary local_angles;
    // Layers from `first_local` on have the window, but for every `global_period`th, if that is
    // set.
    int64_t window, first_local, global_period;
    nn_forward_function block;
    const char *const *block_norms;
    void (*add_norm)(site parent, const char *name, int64_t width, double epsilon);
} llama;

// Reads the settings that all these families have. The second reads one table of rotary angles.
void llama_read(site root, llama *design);
void llama_read_rotary(site root, llama *design);

// A window that is left out has its default, but one that is null is none.
int64_t llama_window(const settings *config);

void llama_build(site root, const llama *design);

extern const char *const llama_dropped[];
extern const renaming llama_gguf_names[];

#define LLAMA_FAMILY                                                                               \
    DECODER_FAMILY, .body = "model", .dropped = llama_dropped, .gguf_names = llama_gguf_names

#endif
