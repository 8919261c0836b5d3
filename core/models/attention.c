// Self-attention, as every family has it under names of its own.
#include "models/attention.h"

enum { QUERY, KEY, VALUE, PARTS };

// Each is [N, heads, T, head width].
static void project(nn_layer *self, nn_tensor x, nn_tensor parts[PARTS])
{
    const attention *config = nn_layer_user(self);
    const char *const paths[] = {config->query, config->key, config->value};
    nn_layer *norms[PARTS] = {nn_layer_find(self, "q_norm"), nn_layer_find(self, "k_norm")};
    if (!config->key)
        nn_split(run(self, config->query, x), -1, NULL, PARTS, parts);
    for (int32_t i = 0; i < PARTS; i++) {
        int64_t count = i == QUERY ? config->heads : config->key_heads;
        nn_tensor heads =
            nn_reshape(config->key ? run(self, paths[i], x) : parts[i],
                       NN_SHAPE(nn_size(x, 0), nn_size(x, 1), count, config->head_width));
        if (norms[i])
            heads = nn_cast(nn_forward(norms[i], heads), nn_dtype_of(heads));
        parts[i] = nn_transpose(heads, 1, 2);
    }
}

// Stores x [N, heads, T, D] at these T places of a cache [N, heads, room, D].
static void write_cache(nn_tensor cache, nn_tensor x, nn_tensor places)
{
    nn_tensor indices = nn_broadcast(nn_unsqueeze(places, 1), nn_shape_of(x));
    nn_assign(cache, nn_scatter(cache, 2, indices, nn_cast(x, nn_dtype_of(cache))));
}

// [T, room]: which of the cache's keys each new token sees.
static nn_tensor visible_keys(const nn_tensor *pass, int64_t window)
{
    nn_context *nn = pass[HELD].context;
    nn_tensor age = nn_sub(nn_unsqueeze(pass[PLACES], 1), pass[HELD]);
    nn_tensor visible = nn_greater_equal(age, nn_integer(nn, 0));
    return window ? nn_and(visible, nn_less(age, nn_integer(nn, window))) : visible;
}

static void attention_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    const attention *config = nn_layer_user(self);
    nn_tensor parts[PARTS] = {{0}};
    project(self, pass[INPUT], parts);

    const nn_tensor *angles =
        config->window && is_given(pass[LOCAL_COSINE]) ? &pass[LOCAL_COSINE] : &pass[COSINE];
    for (int32_t i = QUERY; i <= KEY && is_given(angles[0]); i++)
        parts[i] = nn_rotate_pairs(parts[i], angles[0], angles[1], false);

    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.scale = config->scale > 0 ? config->scale : NAN;
    options.dropout = config->dropout > 0 && nn_is_training(self) ? config->dropout : 0;
    if (is_given(pass[PLACES])) {
        write_cache(config->cached_keys, parts[KEY], pass[PLACES]);
        write_cache(config->cached_values, parts[VALUE], pass[PLACES]);
    }
    if (is_given(pass[HELD])) {
        parts[KEY] = nn_cast(config->cached_keys, nn_dtype_of(parts[KEY]));
        parts[VALUE] = nn_cast(config->cached_values, nn_dtype_of(parts[VALUE]));
        options.mask = visible_keys(pass, config->window);
    } else {
        options.causal = config->causal;
        options.window = config->window < nn_size(pass[INPUT], 1) ? config->window : 0;
        options.mask = pass[MASK];
        options.sequences = pass[SEQUENCES];
    }
    nn_tensor mixed = nn_attention(parts[QUERY], parts[KEY], parts[VALUE], &options);
    outputs[0] = run(self, config->output, nn_flatten(nn_transpose(mixed, 1, 2), 2, 3));
}

site add_attention(site parent, const char *name, const attention *config)
{
    site at = add_module(parent, name, ATTENTION_KIND, attention_forward, config, sizeof *config);
    int64_t queries = config->heads * config->head_width;
    int64_t keys = config->key_heads * config->head_width;
    add_linear(at, config->query, config->width, config->key ? queries : PARTS * queries,
               config->input_bias);
    if (config->key) {
        add_linear(at, config->key, config->width, keys, config->input_bias);
        add_linear(at, config->value, config->width, keys, config->input_bias);
    }
    add_linear(at, config->output, queries, config->width, config->output_bias);
    return at;
}
