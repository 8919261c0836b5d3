// A language model's LoRA adapters, for llama.cpp.
#include "formats/weights/gguf.h"
#include "models/adapter.h"
#include "models/attention.h"

bool gguf_adapter_check(const nn_pretrained *model, const reporter *to)
{
    if (!model->family->gguf)
        return FAIL(to, NN_ERROR_UNSUPPORTED,
                    "GGUF is for a language model's adapter, and a %s is none: name a folder",
                    model->family->name);
    for (int32_t i = 0; i < model->weights.count; i++) {
        const model_weight *weight = &model->weights.items[i];
        if (is_trained(model, weight) || (adapter_of(model, weight) && !weight->in_block))
            return FAIL(to, NN_ERROR_UNSUPPORTED,
                        "GGUF holds only adapters of the blocks' linear layers, but \"%s\" is "
                        "trained too: name a folder",
                        full_name(weight).text);
    }
    return adapter_check(model, to);
}

// The heads of a projection whose results are rotated; 0 for any other.
static int64_t rotated_heads(const nn_pretrained *model, const model_weight *weight)
{
    const char *name = strrchr(weight->module.text, '.');
    short_text parent =
        format_short("%.*s", (int)(name - weight->module.text), weight->module.text);
    const nn_layer *owner = nn_layer_find(model->network, parent.text);
    if (strcmp(nn_layer_kind(owner), ATTENTION_KIND) != 0)
        return 0;
    const attention *config = nn_layer_user(owner);
    if (strcmp(name + 1, config->query) == 0)
        return config->heads;
    return strcmp(name + 1, config->key) == 0 ? config->key_heads : 0;
}

// In each head of B [outputs, rank], rows i and i + half become neighbours.
static nn_tensor interleave_halves(nn_tensor up, int64_t heads)
{
    nn_tensor halves = nn_reshape(up, NN_SHAPE(heads, 2, -1, nn_size(up, 1)));
    return nn_reshape(nn_transpose(halves, 1, 2), nn_shape_of(up));
}

static void add_pair(nn_pretrained *model, const model_weight *weight, nn_arrays *arrays)
{
    nn_layer *adapter = adapter_of(model, weight);
    short_text name = renamed(full_name(weight).text, model->family->gguf_names, false);
    int64_t heads = model->family->gguf_interleaves_pairs ? rotated_heads(model, weight) : 0;
    nn_scope scope = nn_scope_begin(model->to.nn);
    nn_tensor down = nn_cast(nn_layer_variable(adapter, "A"), NN_F32);
    nn_tensor up = nn_cast(nn_layer_variable(adapter, "B"), NN_F32);
    nn_arrays_add(arrays, join_path(name.text, "lora_a").text, down);
    nn_arrays_add(arrays, join_path(name.text, "lora_b").text,
                  heads ? interleave_halves(up, heads) : up);
    nn_scope_end(scope);
}

void gguf_adapter_write(nn_pretrained *model, const char *path)
{
    nn_arrays *arrays = arrays_create(model->to.nn, path);
    if (!arrays)
        return;
    for (int32_t i = 0; i < model->weights.count; i++)
        if (adapter_of(model, &model->weights.items[i]))
            add_pair(model, &model->weights.items[i], arrays);
    const gguf_entry entries[] = {
        {"general.architecture", .text = model->family->gguf},
        {"general.type", .text = "adapter"},
        {"adapter.type", .text = "lora"},
        {"adapter.lora.alpha", .number = (float)layer_setting(any_adapter(model), "alpha")}};
    gguf_write(arrays, entries, COUNT_OF(entries), path);
    nn_arrays_destroy(arrays);
}
