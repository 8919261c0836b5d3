// LoRA adapters as PEFT has them: adding them to a model, and reading and writing their folders.
#include "models/adapter.h"

#include "formats/weights/weights.h"
#include "models/classifier.h"

#include <stdlib.h>

// ---- Adding -------------------------------------------------------------------------------------

static nn_dtype adapter_dtype(const nn_pretrained *model)
{
    return model->info.dtype == NN_F64 ? NN_F64 : NN_F32;
}

static void thaw_the_rest(nn_pretrained *model)
{
    for (int32_t i = 0; i < model->weights.count; i++) {
        const model_weight *weight = &model->weights.items[i];
        short_text name = full_name(weight);
        bool thaws = weight->is_foreign || is_of_head(model->family, name.text);
        if (thaws && !weight->is_buffer && !adapter_of(model, weight))
            nn_set_frozen(nn_layer_variable(model->network, name.text), false);
    }
}

nn_status nn_pretrained_add_lora(nn_pretrained *model, const char *pattern, int32_t rank,
                                 double alpha)
{
    if (STATUS_OF(model) != NN_OK)
        return STATUS_OF(model);
    text_buffer blocks = {0};
    for (int32_t i = 0; !pattern && i < model->weights.count; i++)
        if (model->weights.items[i].in_block)
            buffer_print(&model->to, &blocks, "%s,", full_name(&model->weights.items[i]).text);
    if (!pattern && any_adapter(model))
        report(&model->to, NN_ERROR_STATE, "has adapters already");
    nn_lora_attach(model->network, pattern ? pattern : blocks.text, rank, alpha);
    free(blocks.text);
    for (int32_t i = 0; i < model->weights.count; i++) {
        const model_weight *weight = &model->weights.items[i];
        if (adapter_of(model, weight))
            nn_layer_convert(adapter_of(model, weight), adapter_dtype(model));
        if (weight->is_buffer) // a batch norm changes anyway, and so is saved whole
            nn_freeze(nn_layer_find(model->network, weight->module.text), NULL, false);
    }
    thaw_the_rest(model);
    return STATUS_OF(model);
}

// PEFT's A and B for a weight [outputs, inputs, window...].
static void peft_shapes(const model_weight *weight, int64_t rank, nn_shape shapes[2])
{
    shapes[0] = shapes[1] = weight->shape;
    shapes[0].sizes[0] = shapes[1].sizes[1] = rank;
    for (int32_t axis = 2; axis < weight->shape.rank; axis++)
        shapes[1].sizes[axis] = 1;
}

static const char *const FACTORS[] = {"A", "B"};

static short_text factor_name(const model_weight *weight, int32_t factor)
{
    return format_short("%s.lora_%s.weight", weight->module.text, FACTORS[factor]);
}

// ---- Reading ------------------------------------------------------------------------------------

// Any other setting must be off. The file's arrays, not these, tell which modules are adapted.
static const char *const known_settings[] = {"peft_type",
                                             "peft_version",
                                             "task_type",
                                             "base_model_name_or_path",
                                             "revision",
                                             "auto_mapping",
                                             "inference_mode",
                                             "r",
                                             "lora_alpha",
                                             "lora_dropout",
                                             "use_rslora",
                                             "bias",
                                             "fan_in_fan_out",
                                             "init_lora_weights",
                                             "target_modules",
                                             "exclude_modules",
                                             "modules_to_save",
                                             "layers_pattern",
                                             "layers_to_transform",
                                             "megatron_core",
                                             "qalora_group_size",
                                             "runtime_config",
                                             "eva_config",
                                             "ensure_weight_tying",
                                             NULL};

// The others, such as PiSSA, change the base's weights too.
static void check_initialization(const settings *config)
{
    static const char *const harmless[] = {"gaussian", "orthogonal", "eva"};
    const char *name = json_string_value(setting(config, "init_lora_weights"));
    if (name && !span_is_among(span_of(name), harmless, COUNT_OF(harmless)))
        refuse_setting(config, "init_lora_weights", "true, false, gaussian, orthogonal, eva");
}

peft_adapter adapter_open(nn_context *nn, const char *name)
{
    peft_adapter adapter = {name, .folder = name && !nn_failed(nn) ? folder_find(nn, name) : NULL};
    if (!adapter.folder)
        return adapter;
    if (!folder_has(adapter.folder, ADAPTER_CONFIG_FILE))
        folder_lacks(nn, name, ADAPTER_CONFIG_FILE);
    adapter.config = settings_read(nn, adapter.folder, ADAPTER_CONFIG_FILE);
    require_text(&adapter.config, "peft_type", "LORA");
    require_others_off(&adapter.config, known_settings);
    check_initialization(&adapter.config);
    if (strcmp(setting_text(&adapter.config, "task_type", ""), "TOKEN_CLS") == 0)
        refuse_setting(&adapter.config, "task_type", "CAUSAL_LM, SEQ_CLS");
    return adapter;
}

void adapter_close(peft_adapter *adapter)
{
    settings_free(&adapter->config);
    free(adapter->folder);
}

const char *adapter_base(const peft_adapter *adapter)
{
    const char *base = setting_text(&adapter->config, "base_model_name_or_path", "");
    if (adapter->folder && !nn_pretrained_recognize(base))
        report(&adapter->config.to, NN_ERROR_FILE,
               "its \"base_model_name_or_path\", \"%s\", is not here: name the base model, and "
               "give this folder as its adapter",
               base);
    return base;
}

// It is built apart, since nn_lora_attach would adapt a tied weight under both of its names.
static void attach_stored(loader *from, const model_weight *weight, int64_t rank, double alpha)
{
    nn_pretrained *model = from->model;
    nn_context *nn = model->to.nn;
    int64_t rows = weight->shape.sizes[0];
    int64_t columns = shape_elements(weight->shape) / rows;
    nn_shape shapes[2];
    nn_tensor factors[2];
    peft_shapes(weight, rank, shapes);
    nn_scope scope = nn_scope_begin(nn);
    for (int32_t i = 0; i < 2; i++) {
        int32_t index =
            weight_file_find(&from->adapter, model->family, factor_name(weight, i).text);
        if (index < 0)
            report(&from->adapter.arrays->to, NN_ERROR_FORMAT, "the weight \"%s\" is missing",
                   factor_name(weight, i).text);
        factors[i] = nn_flatten(weight_file_take(&from->adapter, index, shapes[i], false), 1, -1);
    }
    nn_setting sizes[] = {{"rows", (double)rows},
                          {"columns", (double)columns},
                          {"rank", (double)rank},
                          {"alpha", alpha}};
    nn_layer *adapter = nn_layer_build(nn, "lora", sizes, COUNT_OF(sizes));
    nn_layer_convert(adapter, adapter_dtype(model));
    for (int32_t i = 0; i < 2; i++)
        nn_assign(nn_layer_variable(adapter, FACTORS[i]),
                  nn_cast(factors[i], adapter_dtype(model)));
    nn_layer_set_child(model->network, format_short("%s_lora", full_name(weight).text).text,
                       adapter);
    nn_layer_destroy(adapter); // if it found no parent
    nn_scope_end(scope);
}

void adapter_attach(loader *from, const peft_adapter *adapter)
{
    nn_pretrained *model = from->model;
    int64_t rank = setting_size(&adapter->config, "r", 8);
    double alpha = setting_positive(&adapter->config, "lora_alpha", 8);
    if (setting_flag(&adapter->config, "use_rslora", false)) // it divides by the rank's root
        alpha *= sqrt((double)rank);
    nn_freeze(model->network, NULL, true);
    for (int32_t i = 0; i < model->weights.count && !nn_failed(model->to.nn); i++) {
        const model_weight *weight = &model->weights.items[i];
        if (weight->shape.rank >= 2 && strcmp(weight->name, "weight") == 0 &&
            weight_file_find(&from->adapter, model->family, factor_name(weight, 0).text) >= 0)
            attach_stored(from, weight, rank, alpha);
    }
    thaw_the_rest(model);
}

// ---- Writing ------------------------------------------------------------------------------------

nn_layer *any_adapter(const nn_pretrained *model)
{
    nn_layer *found = NULL;
    for (int32_t i = 0; i < model->weights.count && !found; i++)
        found = adapter_of(model, &model->weights.items[i]);
    return found;
}

// A batch norm's statistics move in training, frozen or not.
bool is_trained(const nn_pretrained *model, const model_weight *weight)
{
    short_text name = full_name(weight);
    return weight->is_foreign || weight->is_buffer || is_of_head(model->family, name.text) ||
           !nn_is_frozen(nn_layer_variable(model->network, name.text));
}

// The modules that the file holds whole. A head counts as one, as it does for PEFT.
static names saved_modules(const nn_pretrained *model)
{
    names saved = {0};
    for (int32_t i = 0; i < model->weights.count; i++) {
        const model_weight *weight = &model->weights.items[i];
        span module = span_of(weight->module.text);
        if (is_of_head(model->family, module.text))
            module.length = strcspn(module.text, ".");
        if (is_trained(model, weight))
            names_add(&model->to, &saved, module);
    }
    return saved;
}

static bool is_saved(const names *saved, const model_weight *weight)
{
    for (int32_t i = 0; i < saved->count; i++)
        if (is_inside(weight->module.text, names_at(saved, i)))
            return true;
    return false;
}

static bool peft_can_adapt(const nn_pretrained *model, const model_weight *weight)
{
    const char *kind = nn_layer_kind(nn_layer_find(model->network, weight->module.text));
    return weight->in_block || strcmp(kind, "linear") == 0;
}

bool adapter_check(const nn_pretrained *model, const reporter *to)
{
    const nn_layer *first = any_adapter(model);
    names saved = saved_modules(model);
    for (int32_t i = 0; i < model->weights.count; i++) {
        const model_weight *weight = &model->weights.items[i];
        const nn_layer *adapter = adapter_of(model, weight);
        const char *obstacle = NULL;
        if (adapter && !peft_can_adapt(model, weight))
            obstacle = "has an adapter, but is no linear layer's matrix";
        else if (adapter && is_saved(&saved, weight))
            obstacle = "has an adapter, and its module is trained as a whole too";
        else if (adapter && (layer_setting(adapter, "rank") != layer_setting(first, "rank") ||
                             layer_setting(adapter, "alpha") != layer_setting(first, "alpha")))
            obstacle = "has another rank or alpha than the first adapter";
        else if (!*weight->module.text && is_trained(model, weight))
            obstacle = "is trained, but is in no module";
        if (obstacle)
            report(to, NN_ERROR_UNSUPPORTED,
                   "an adapter cannot hold this model: \"%s\" %s. Save it merged",
                   full_name(weight).text, obstacle);
    }
    names_free(&saved);
    return !nn_failed(to->nn);
}

static json_t *names_to_json(const names *set)
{
    json_t *list = json_array();
    for (int32_t i = 0; i < set->count; i++)
        list = json_with_item(list, json_string(names_at(set, i)));
    return list;
}

static span last_part(const char *path)
{
    return span_of(strrchr(path, '.') ? strrchr(path, '.') + 1 : path);
}

// Short names such as "q_proj", which more programs understand, if they pick just the adapted.
static json_t *target_modules(const nn_pretrained *model)
{
    names whole = {0};
    names last = {0};
    for (int32_t i = 0; i < model->weights.count; i++) {
        const char *module = model->weights.items[i].module.text;
        if (adapter_of(model, &model->weights.items[i])) {
            names_add(&model->to, &whole, span_of(module));
            names_add(&model->to, &last, last_part(module));
        }
    }
    bool are_exact = model->family->kind == NN_PRETRAINED_DECODER;
    for (int32_t i = 0; are_exact && i < model->weights.count; i++) {
        const char *module = model->weights.items[i].module.text;
        are_exact =
            names_find(&last, last_part(module)) < 0 || names_find(&whole, span_of(module)) >= 0;
    }
    json_t *list = names_to_json(are_exact ? &last : &whole);
    names_free(&whole);
    names_free(&last);
    return list;
}

static void add_array(nn_arrays *arrays, short_text name, nn_tensor value)
{
    nn_arrays_add(arrays, join_path("base_model.model", name.text).text, value);
}

json_t *adapter_collect(nn_pretrained *model, nn_arrays *arrays)
{
    static const char *const tasks[] = {[NN_PRETRAINED_DECODER] = "CAUSAL_LM",
                                        [NN_PRETRAINED_ENCODER] = "SEQ_CLS",
                                        [NN_PRETRAINED_VISION] = NULL};
    const nn_layer *first = any_adapter(model);
    int64_t rank = (int64_t)layer_setting(first, "rank");
    double alpha = layer_setting(first, "alpha");
    names saved = saved_modules(model);
    weight_file base = {0};
    for (int32_t i = 0; i < model->weights.count; i++) {
        const model_weight *weight = &model->weights.items[i];
        nn_layer *adapter = adapter_of(model, weight);
        nn_scope scope = nn_scope_begin(model->to.nn);
        nn_shape shapes[2];
        peft_shapes(weight, rank, shapes);
        for (int32_t factor = 0; adapter && factor < 2; factor++)
            add_array(arrays, factor_name(weight, factor),
                      nn_reshape(nn_layer_variable(adapter, FACTORS[factor]), shapes[factor]));
        if (is_saved(&saved, weight))
            add_array(arrays, full_name(weight), saved_value(model, weight, &base));
        nn_scope_end(scope);
    }
    weight_file_close(&base);
    if (model->classes.count)
        metadata_set_json(arrays, CLASSES_KEY, classes_to_json(model));
    json_t *config = json_pack(
        "{s:s, s:s?, s:s, s:I, s:o, s:f, s:s, s:b, s:o, s:o, s:b}", "peft_type", "LORA",
        "task_type", tasks[model->family->kind], "base_model_name_or_path", model->base_name, "r",
        (json_int_t)rank, "lora_alpha",
        alpha == (double)(int32_t)alpha ? json_integer((json_int_t)alpha) : json_real(alpha),
        "lora_dropout", 0.0, "bias", "none", "fan_in_fan_out", model->family->transposed,
        "target_modules", target_modules(model), "modules_to_save",
        saved.count ? names_to_json(&saved) : json_null(), "inference_mode", true);
    names_free(&saved);
    return config;
}
