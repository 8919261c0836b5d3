// What all decoders share: their output layer, and generating with a key-value cache.
#include "models/decoder.h"
#include "models/attention.h"

#include <stdlib.h>

// ---- The output layer ---------------------------------------------------------------------------

static void cap_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const double *cap = nn_layer_user(self);
    outputs[0] = nn_mul_scalar(nn_tanh(nn_div_scalar(inputs[INPUT], *cap)), *cap);
}

static bool hold_the_same(nn_arrays *arrays, int32_t first, int32_t second)
{
    const nn_array *a = arrays_at(arrays, first);
    const nn_array *b = arrays_at(arrays, second);
    return a && b && a->bytes == b->bytes && memcmp(a->data, b->data, a->bytes) == 0;
}

// As in transformers, a matrix that a file holds apart, with other values, is not tied after all.
static bool is_tied(loader *from, const char *table, bool by_default)
{
    const family *of = from->model->family;
    int32_t stored = weight_file_find(&from->base, of, "lm_head.weight");
    int32_t embedding = weight_file_find(&from->base, of, table);
    if (!setting_flag(&from->model->config, "tie_word_embeddings", by_default) ||
        (stored >= 0 && embedding >= 0 && !hold_the_same(from->base.arrays, stored, embedding)))
        return false;
    if (stored >= 0)
        from->base.states[stored] = ARRAY_USED;
    return weight_file_find(&from->adapter, of, "lm_head.weight") < 0;
}

void add_output_layer(site root, const char *embedding, bool tied_by_default)
{
    short_text table = join_path(embedding, "weight");
    if (nn_failed(root.config->to.nn))
        return;
    if (!is_tied(root.from, table.text, tied_by_default)) {
        add_linear(root, "lm_head", root.info->width, root.info->vocabulary, false);
    } else if (weight_file_find(&root.from->adapter, root.from->model->family, table.text) >= 0) {
        report(&root.from->adapter.arrays->to, NN_ERROR_UNSUPPORTED,
               "holds \"%s\" without \"lm_head.weight\", which is tied to it", table.text);
    } else {
        nn_tensor matrix = nn_layer_variable(root.layer, table.text);
        site head = add_layer(root, "lm_head", nn_linear_from(matrix, NN_NO_TENSOR));
        note_weight(root.from, (model_weight){head.path, "weight", .shape = nn_shape_of(matrix)});
    }
    if (root.info->logit_cap > 0)
        add_module(root, "cap", "soft_cap", cap_forward, &root.info->logit_cap, sizeof(double));
}

nn_tensor decoder_hidden(nn_layer *network, const nn_tensor *inputs)
{
    if (is_given(inputs[SEQUENCES]) && !is_given(inputs[POSITIONS]))
        nn_fail(nn_layer_context(network), NN_ERROR_ARGUMENT,
                "sequence_ids: packed rows need position_ids too");
    nn_tensor hidden;
    nn_forward_many(nn_layer_child(network, 0), inputs, SEQUENCES + 1, &hidden, 1);
    return hidden;
}

nn_tensor decoder_logits(nn_layer *network, nn_tensor hidden)
{
    nn_tensor logits = run(network, "lm_head", hidden);
    return nn_layer_find(network, "cap") ? run(network, "cap", logits) : logits;
}

nn_tensor nn_pretrained_output_matrix(nn_pretrained *model)
{
    if (!model_is_decoder(model, "pretrained_output_matrix"))
        return (nn_tensor){.context = model ? model->to.nn : NULL};
    nn_scope scope = nn_scope_begin(model->to.nn);
    nn_tensor matrix = nn_weight(nn_layer_find(model->network, "lm_head"), 0);
    return nn_scope_return(scope, nn_reshape(widened(matrix), nn_shape_of(matrix))); // a new handle
}

// ---- The cache ----------------------------------------------------------------------------------

// It is an object of its own, made after its steps, since a context ends its newest objects first.
struct key_value_cache {
    reporter to;
    nn_pretrained *model;
    LIST(nn_tensor) variables;
    int64_t batch;
    int64_t room;
    int64_t length;
    nn_compiled *first_step; // for an empty cache
    nn_compiled *later_step;
};

static void free_cache(void *object)
{
    key_value_cache *cache = object;
    nn_compiled_destroy(cache->first_step);
    nn_compiled_destroy(cache->later_step);
    for (int32_t i = 0; i < cache->variables.count; i++)
        nn_release(cache->variables.items[i]);
    free(cache->variables.items);
    cache->model->cache = NULL;
}

static nn_tensor new_cache_variable(nn_pretrained *model, const attention *config)
{
    static const nn_dtype computed_in[] = {[NN_PRECISION_FP32] = NN_F32,
                                           [NN_PRECISION_BF16] = NN_BF16,
                                           [NN_PRECISION_F16] = NN_F16,
                                           [NN_PRECISION_TF32] = NN_F32};
    nn_context *nn = model->to.nn;
    key_value_cache *cache = model->cache;
    nn_shape shape = NN_SHAPE(cache->batch, config->key_heads, cache->room, config->head_width);
    nn_tensor variable = nn_variable(nn_zeros(nn, computed_in[nn_context_precision(nn)], shape));
    if (!PUSH(&model->to, cache->variables, variable))
        nn_release(variable);
    return variable;
}

static void add_caches(nn_pretrained *model, nn_layer *layer)
{
    if (strcmp(nn_layer_kind(layer), ATTENTION_KIND) == 0) {
        attention *config = nn_layer_user(layer);
        config->cached_keys = new_cache_variable(model, config);
        config->cached_values = new_cache_variable(model, config);
    }
    for (int32_t i = 0; i < nn_layer_child_count(layer); i++)
        add_caches(model, nn_layer_child(layer, i));
}

// The inputs are ids [batch, T], and the position of the first of them.
static nn_tensor next_logits(nn_pretrained *model, const nn_tensor *inputs, nn_tensor held)
{
    nn_tensor positions = nn_add(count_positions(inputs[0], 0), inputs[1]);
    nn_tensor pass[PASS_INPUTS] = {
        [POSITIONS] = positions, [PLACES] = nn_select(positions, 0, 0), [HELD] = held};
    nn_tensor hidden = run_in_pass(model->network, model->family->body, inputs[0], pass);
    return nn_cast(decoder_logits(model->network, nn_select(hidden, 1, -1)), NN_F32);
}

// A prompt attends only to itself, which skips the hidden keys and the cache's empty room.
static void first_step(void *model, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = next_logits(model, inputs, NN_NO_TENSOR);
}

static void later_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_pretrained *model = user;
    nn_tensor held = nn_arange(model->to.nn, NN_I32, 0, (double)model->cache->room, 1);
    outputs[0] = next_logits(model, inputs, held);
}

nn_status nn_pretrained_set_cache(nn_pretrained *model, int64_t batch, int64_t room)
{
    if (!model_is_decoder(model, "pretrained_set_cache"))
        return STATUS_OF(model);
    nn_context *nn = model->to.nn;
    if (room < 0 || room > INT32_MAX || (room > 0 && batch < 1)) {
        report(&model->to, NN_ERROR_ARGUMENT, "no cache has a batch of %lld and room for %lld",
               (long long)batch, (long long)room);
        return STATUS_OF(model);
    }
    object_destroy(model->cache);
    key_value_cache *cache = room ? object_create(nn, "cache", sizeof *cache, free_cache) : NULL;
    if (!cache)
        return STATUS_OF(model);
    *cache = (key_value_cache){cache->to,
                               model,
                               .batch = batch,
                               .room = room,
                               .first_step = nn_compile(nn, first_step, model, 2, 1),
                               .later_step = nn_compile(nn, later_step, model, 2, 1)};
    model->cache = object_give_to_context(cache);
    if (!model->cache)
        return STATUS_OF(model);
    nn_scope scope = nn_scope_begin(nn);
    add_caches(model, model->network);
    nn_scope_end(scope);
    if (nn_failed(nn))
        object_destroy(model->cache);
    return STATUS_OF(model);
}

static bool check_next(const nn_pretrained *model, nn_shape ids)
{
    const key_value_cache *cache = model->cache;
    if (!cache)
        return FAIL(&model->to, NN_ERROR_STATE, "has no cache: call nn_pretrained_set_cache");
    if (ids.rank != 2 || ids.sizes[0] != cache->batch || ids.sizes[1] < 1)
        return FAIL(&model->to, NN_ERROR_SHAPE, "the cache takes ids [%lld, tokens], not %s",
                    (long long)cache->batch, shape_text(ids).text);
    if (ids.sizes[1] > cache->room - cache->length)
        return BAD_ARGUMENT(
            &model->to, "the cache has room for %lld tokens and holds %lld, so not %lld more",
            (long long)cache->room, (long long)cache->length, (long long)ids.sizes[1]);
    int64_t length = cache->length + ids.sizes[1];
    if (model->family->learns_positions && length > model->info.max_length)
        return FAIL(&model->to, NN_ERROR_SHAPE, "%lld tokens are more than its %lld positions",
                    (long long)length, (long long)model->info.max_length);
    return true;
}

nn_tensor nn_pretrained_next(nn_pretrained *model, nn_tensor ids)
{
    nn_tensor logits = {.context = model ? model->to.nn : ids.context};
    if (!model_is_decoder(model, "pretrained_next") || !check_next(model, nn_shape_of(ids)))
        return logits;
    key_value_cache *cache = model->cache;
    nn_tensor start =
        nn_from_i32(model->to.nn, &(int32_t){(int32_t)cache->length}, NN_SCALAR_SHAPE);
    nn_compiled *step = cache->length ? cache->later_step : cache->first_step;
    if (nn_call(step, (nn_tensor[]){ids, start}, &logits) == NN_OK)
        cache->length += nn_size(ids, 1);
    nn_release(start);
    return logits;
}

nn_status nn_pretrained_rewind(nn_pretrained *model, int64_t length)
{
    if (!model_is_decoder(model, "pretrained_rewind"))
        return STATUS_OF(model);
    int64_t held = model->cache ? model->cache->length : 0;
    if (length < 0 || length > held)
        report(&model->to, NN_ERROR_ARGUMENT, "the cache holds %lld tokens, so cannot keep %lld",
               (long long)held, (long long)length);
    else if (model->cache)
        model->cache->length = length;
    return STATUS_OF(model);
}
