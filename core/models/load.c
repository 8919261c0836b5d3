// Loading a model: from its name to its folder, its family, its settings and its weights.
#include "models/adapter.h"
#include "models/classifier.h"

#include <stdlib.h>

static const family *const families[] = {&llama_family,       &mistral_family,    &qwen2_family,
                                         &qwen3_family,       &gemma3_family,     &gpt2_family,
                                         &bert_family,        &distilbert_family, &roberta_family,
                                         &xlm_roberta_family, &vit_family,        &resnet_family};

static const nn_pretrained_options default_options = {.size = sizeof default_options};

void nn_pretrained_options_init(nn_pretrained_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

static void free_model(void *object)
{
    nn_pretrained *model = object;
    for (int32_t i = 0; i < model->classes.count; i++)
        free(model->classes.items[i]);
    free(model->classes.items);
    free(model->end_tokens.items);
    free(model->weights.items);
    free(model->base_name);
    free(model->folder);
    object_destroy(model->cache);
    settings_free(&model->config);
}

void nn_pretrained_destroy(nn_pretrained *model)
{
    object_destroy(model);
}

// ---- Settings -----------------------------------------------------------------------------------

static const family *find_family(const nn_pretrained *model)
{
    const settings *config = &model->config;
    if (is_timm(model))
        return has_prefix(setting_text(config, "architecture", ""), "vit_") ? &timm_vit_family
                                                                            : &timm_resnet_family;
    char supported[200] = "";
    for (int32_t i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(families[i]->name, setting_text(config, "model_type", "")) == 0)
            return families[i];
        append_text(supported, sizeof supported, "%s%s", i ? ", " : "", families[i]->name);
    }
    refuse_setting(config, "model_type", supported);
    return NULL;
}

static void read_end_tokens(nn_pretrained *model)
{
    settings generation = settings_read(model->to.nn, model->folder, "generation_config.json");
    const settings *from = setting(&generation, "eos_token_id") ? &generation : &model->config;
    const json_t *given = setting(from, "eos_token_id");
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(given) ? json_array_get(given, i) : given;
        if (!is_whole(id, 0))
            refuse_setting(from, "eos_token_id", "a token's id, or a list of them");
        else
            (void)PUSH(&model->to, model->end_tokens, (int64_t)json_number_value(id));
    }
    model->info.end_tokens = model->end_tokens.items;
    model->info.end_token_count = model->end_tokens.count;
    settings_free(&generation);
}

// Those that mean the same in every family.
static void read_common_settings(nn_pretrained *model)
{
    const settings *config = &model->config;
    require_off(config, "quantization_config");
    require_off(config, "quantization");
    require_off(config, "auto_map"); // the model is defined by code in its folder
    require_off(config, "pruned_heads");
    require_off(config, "add_cross_attention");
    model->initial_deviation = setting_positive(config, "initializer_range", 0.02);
    for (const char *const *head = model->family->heads; head && *head; head++)
        append_text(model->head.text, sizeof model->head.text, "%s%s", *model->head.text ? "," : "",
                    *head);
    model->info.kind = model->family->kind;
    model->info.family = model->family->name;
    model->info.folder = model->folder;
    model->info.head = *model->head.text ? model->head.text : NULL;
    if (model->info.kind == NN_PRETRAINED_VISION)
        return;
    bool pads = setting(config, "pad_token_id") &&
                json_number_value(setting(config, "pad_token_id")) >= 0; // some files say -1
    model->info.padding_token = pads ? setting_count(config, "pad_token_id", 0) : -1;
    read_end_tokens(model);
}

// A head for single tokens has the same names as one for whole texts.
static bool has_other_head(const nn_pretrained *model)
{
    const char *class =
        json_string_value(json_array_get(setting(&model->config, "architectures"), 0));
    return class && (strstr(class, "ForTokenClassification") || strstr(class, "ForMultipleChoice"));
}

// ---- Loading ------------------------------------------------------------------------------------

static bool open_base(nn_pretrained *model, const char *name)
{
    nn_context *nn = model->to.nn;
    model->folder = folder_find(nn, name);
    if (!model->folder)
        return false;
    model->base_name = copy_text(&model->to, is_folder(name) ? model->folder : name);
    if (!folder_has(model->folder, CONFIG_FILE))
        folder_lacks(nn, name, CONFIG_FILE);
    model->config = settings_read(nn, model->folder, CONFIG_FILE);
    model->family = nn_failed(nn) ? NULL : find_family(model);
    if (model->family)
        read_common_settings(model);
    return model->family && !nn_failed(nn);
}

static void build(loader *from, const char *name, const peft_adapter *adapter)
{
    nn_pretrained *model = from->model;
    nn_context *nn = model->to.nn;
    const family *of = model->family;
    if (!from->options.random_weights)
        weight_file_open(&from->base, folder_weights(nn, name, model->folder, false), of, false);
    if (adapter->folder)
        weight_file_open(&from->adapter, folder_weights(nn, adapter->name, adapter->folder, true),
                         of, true);
    for (int32_t i = 0; has_other_head(model) && i < from->base.names.count; i++)
        if (is_of_head(of, names_at(&from->base.names, i)))
            from->base.states[i] = ARRAY_DROPPED;
    model->network = network_create(nn, of);
    if (nn_layer_set_child(object_layer(model), "network", model->network) != NN_OK) {
        nn_layer_destroy(model->network);
        return;
    }
    from->has_dtype = from->options.convert;
    model->info.dtype = from->options.convert ? from->options.dtype : NN_F32;
    of->build((site){from, &model->config, &model->info, .layer = model->network});
    if (adapter->folder && !nn_failed(nn))
        adapter_attach(from, adapter);
    weight_file_check_used(&from->base, of);
    weight_file_check_used(&from->adapter, of);
    nn_set_training(model->network, false);
}

static void load(loader *from, const char *name)
{
    nn_context *nn = from->model->to.nn;
    char *folder = folder_find(nn, name);
    bool is_adapter =
        folder && folder_has(folder, ADAPTER_CONFIG_FILE) && !folder_has(folder, CONFIG_FILE);
    free(folder);
    if (is_adapter && from->options.adapter)
        report(&from->model->to, NN_ERROR_ARGUMENT,
               "is an adapter itself, so it takes no other: name its base model");
    peft_adapter adapter = adapter_open(nn, is_adapter ? name : from->options.adapter);
    const char *base = is_adapter ? adapter_base(&adapter) : name;
    if (!nn_failed(nn) && open_base(from->model, base))
        build(from, base, &adapter);
    weight_file_close(&from->base);
    weight_file_close(&from->adapter);
    adapter_close(&adapter);
}

nn_pretrained *nn_pretrained_load(nn_context *nn, const char *name,
                                  const nn_pretrained_options *options)
{
    loader from = {.options = default_options};
    sized_read(&from.options, sizeof from.options, options);
    if (!name || !*name)
        nn_fail(nn, NN_ERROR_ARGUMENT, "pretrained_load: the model's name is empty");
    else if (from.options.convert && !nn_dtype_is_float(from.options.dtype))
        nn_fail(nn, NN_ERROR_DTYPE, "pretrained_load: weights convert only to a float dtype");
    else
        from.model =
            object_give_to_context(object_create(nn, name, sizeof *from.model, free_model));
    if (from.model)
        load(&from, name);
    if (!nn_failed(nn))
        return from.model;
    nn_pretrained_destroy(from.model);
    return NULL;
}
