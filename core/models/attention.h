// Self-attention, as every family has it under names of its own.
#ifndef MODELS_ATTENTION_H
#define MODELS_ATTENTION_H

#include "models/modules.h"

#define ATTENTION_KIND "self_attention"

typedef struct attention {
    // The projections' paths. Without `key` and `value`, `query` gives all three.
    const char *query, *key, *value, *output;
    bool input_bias, output_bias;
    int64_t width, heads, key_heads, head_width;
    double scale; // of the scores; 0: 1 / sqrt(head_width)
    double dropout;
    bool causal;
    int64_t window;                       // 0: none
    nn_tensor cached_keys, cached_values; // [batch, key_heads, room, head_width]; the model's
} attention;

// If the caller adds the layers "q_norm" and "k_norm" to it, each head goes through those.
site add_attention(site parent, const char *name, const attention *config);

#endif
