// Saving a model: the choice of a format, and whole folders for transformers and timm.
#include "models/adapter.h"
#include "models/classifier.h"
#include "models/staging.h"

static const nn_pretrained_save_options default_options = {.size = sizeof default_options,
                                                           .shard_bytes = 2000000000};

void nn_pretrained_save_options_init(nn_pretrained_save_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

// ---- Weights ------------------------------------------------------------------------------------

static nn_tensor variable_of(const nn_pretrained *model, const model_weight *weight)
{
    return nn_layer_variable(model->network, full_name(weight).text);
}

// Quantising has rounded it, so the base folder's is read again.
static nn_tensor original_value(nn_pretrained *model, const model_weight *weight, weight_file *base)
{
    short_text name = full_name(weight);
    if (!base->arrays)
        weight_file_open(base, folder_weights(model->to.nn, model->folder, model->folder, false),
                         model->family, false);
    int32_t index = weight_file_find(base, model->family, name.text);
    if (index < 0 || weight->is_foreign)
        report(&model->to, NN_ERROR_UNSUPPORTED,
               "\"%s\" is quantised, and the folder does not hold what it was before", name.text);
    nn_tensor value =
        weight_file_take(base, index, weight->shape, is_transposed(model->family, weight));
    return nn_cast(value, nn_dtype_of(variable_of(model, weight)));
}

// W + alpha / rank B A, rounded only at the end.
static nn_tensor with_adapter(nn_tensor weight, nn_layer *adapter)
{
    nn_precision precision = nn_context_precision(weight.context);
    nn_set_precision(weight.context, NN_PRECISION_FP32);
    nn_tensor change = nn_matmul(nn_layer_variable(adapter, "B"), nn_layer_variable(adapter, "A"));
    nn_set_precision(weight.context, precision);
    double scale = layer_setting(adapter, "alpha") / layer_setting(adapter, "rank");
    change = nn_reshape(nn_mul_scalar(change, scale), nn_shape_of(weight));
    return nn_cast(nn_add(weight, change), nn_dtype_of(weight));
}

nn_tensor saved_value(nn_pretrained *model, const model_weight *weight, weight_file *base)
{
    nn_tensor value = variable_of(model, weight);
    if (nn_layer_find(model->network, format_short("%s_blocks", full_name(weight).text).text))
        value = original_value(model, weight, base);
    if (adapter_of(model, weight))
        value = with_adapter(value, adapter_of(model, weight));
    return is_transposed(model->family, weight) ? nn_transpose(value, 0, 1) : value;
}

// A decoder's first weight is its embedding, and its last is its output matrix.
static bool is_tied(const nn_pretrained *model)
{
    const model_weight *first = &model->weights.items[0];
    const model_weight *last = &model->weights.items[model->weights.count - 1];
    return nn_is_same(variable_of(model, first), variable_of(model, last)) &&
           adapter_of(model, first) == adapter_of(model, last);
}

static int64_t weight_bytes(const nn_pretrained *model, int32_t index)
{
    const model_weight *weight = &model->weights.items[index];
    size_t element = nn_dtype_size(nn_dtype_of(variable_of(model, weight)));
    return shape_elements(weight->shape) * (int64_t)element;
}

static int32_t shard_end(const nn_pretrained *model, int32_t first, int32_t count, int64_t limit)
{
    int64_t bytes = weight_bytes(model, first);
    int32_t end = first + 1;
    while (end < count && bytes + weight_bytes(model, end) <= limit)
        bytes += weight_bytes(model, end++);
    return end;
}

// Adds each weight to the index's map, which it returns.
static json_t *stage_shard(nn_pretrained *model, staging *stage, const char *file, int32_t first,
                           int32_t end, json_t *map)
{
    nn_arrays *arrays = arrays_create(model->to.nn, stage->to.subject);
    weight_file base = {0};
    for (int32_t i = first; arrays && i < end; i++) {
        const model_weight *weight = &model->weights.items[i];
        short_text name = renamed(full_name(weight).text, model->family->file_names, false);
        nn_scope scope = nn_scope_begin(model->to.nn);
        nn_arrays_add(arrays, name.text, saved_value(model, weight, &base));
        nn_scope_end(scope);
        map = json_with_member(map, name.text, json_string(file));
    }
    stage_arrays(stage, file, arrays);
    weight_file_close(&base);
    nn_arrays_destroy(arrays);
    return map;
}

// Only one shard at a time is in host memory.
static void stage_weights(nn_pretrained *model, staging *stage, int64_t limit)
{
    int32_t count = model->weights.count - is_tied(model);
    int32_t shards = 0;
    json_int_t total = 0;
    for (int32_t first = 0; first < count; shards++)
        first = shard_end(model, first, count, limit);
    for (int32_t i = 0; i < count; i++)
        total += weight_bytes(model, i);
    json_t *map = json_object();
    for (int32_t i = 0, first = 0; i < shards && !nn_failed(model->to.nn); i++) {
        int32_t end = shard_end(model, first, count, limit);
        short_text part = format_short("model-%05d-of-%05d.safetensors", i + 1, shards);
        map = stage_shard(model, stage, shards > 1 ? part.text : WEIGHTS_FILE, first, end, map);
        first = end;
    }
    if (shards > 1)
        stage_json(stage, INDEX_FILE,
                   json_pack("{s:{s:I}, s:O}", "metadata", "total_size", total, "weight_map", map));
    json_decref(map);
}

// ---- The config ---------------------------------------------------------------------------------

static json_t *with_labels(json_t *config, const nn_pretrained *model)
{
    json_t *labels = json_object();
    json_t *numbers = json_object();
    for (int32_t i = 0; i < model->classes.count; i++) {
        const char *name = model->classes.items[i];
        labels = json_with_member(labels, format_short("%d", i).text, json_string(name));
        numbers = json_with_member(numbers, name, json_integer(i));
    }
    json_object_del(config, "num_labels");
    json_object_del(config, "problem_type");
    return json_with_member(json_with_member(config, "id2label", labels), "label2id", numbers);
}

static json_t *with_timm_labels(json_t *config, const nn_pretrained *model)
{
    json_t *places[] = {config, json_object_get(config, "pretrained_cfg"),
                        json_object_get(config, "model_args")};
    for (int32_t i = 0; i < COUNT_OF(places); i++) {
        json_integer_set(json_object_get(places[i], "num_classes"), model->classes.count);
        json_object_del(places[i], "label_names");
        json_object_del(places[i], "label_descriptions");
    }
    config = json_with_member(config, "num_classes", json_integer(model->classes.count));
    return json_with_member(config, "label_names", classes_to_json(model));
}

static json_t *saved_config(const nn_pretrained *model)
{
    static const char *const dtypes[NN_DTYPE_COUNT] = {
        [NN_F32] = "float32", [NN_F64] = "float64", [NN_BF16] = "bfloat16", [NN_F16] = "float16"};
    json_t *config = json_deep_copy(model->config.json);
    if (is_timm(model))
        return model->has_new_classes ? with_timm_labels(config, model) : config;
    if (model->has_new_classes)
        config = with_labels(config, model);
    if (model->family->kind == NN_PRETRAINED_DECODER)
        config = json_with_member(config, "tie_word_embeddings", json_boolean(is_tied(model)));
    const char *dtype = dtypes[nn_dtype_of(variable_of(model, &model->weights.items[0]))];
    if (json_object_get(config, "torch_dtype")) // transformers 4's spelling
        config = json_with_member(config, "torch_dtype", json_string(dtype));
    config = json_with_member(config, "dtype", json_string(dtype));
    return json_with_member(config, "architectures", json_pack("[s]", model->family->architecture));
}

// ---- Formats ------------------------------------------------------------------------------------

static void save_gguf(nn_pretrained *model, const reporter *to, bool is_adapter, bool writes)
{
    if (!is_adapter)
        report(to, NN_ERROR_UNSUPPORTED,
               "GGUF is written only for an adapter. For a whole model, name a folder, and convert "
               "that with llama.cpp's convert_hf_to_gguf.py");
    else if (gguf_adapter_check(model, to) && writes)
        gguf_adapter_write(model, to->subject);
    else
        nn_check_writable(to->nn, to->subject);
}

static void stage_adapter(nn_pretrained *model, staging *stage)
{
    nn_arrays *arrays = arrays_create(model->to.nn, stage->to.subject);
    json_t *config = arrays ? adapter_collect(model, arrays) : NULL;
    stage_arrays(stage, ADAPTER_WEIGHTS_FILE, arrays);
    stage_json(stage, ADAPTER_CONFIG_FILE, config);
    nn_arrays_destroy(arrays);
}

static nn_status save(nn_pretrained *model, const char *path,
                      const nn_pretrained_save_options *options, bool writes)
{
    nn_pretrained_save_options chosen = default_options;
    sized_read(&chosen, sizeof chosen, options);
    if (STATUS_OF(model) != NN_OK)
        return STATUS_OF(model);
    if (!path || !*path || chosen.shard_bytes <= 0)
        return nn_fail(model->to.nn, NN_ERROR_ARGUMENT,
                       "pretrained_save: needs a path and a positive shard size");
    const reporter *to = &(reporter){.nn = model->to.nn, .subject = path};
    bool is_adapter = !chosen.merge && any_adapter(model);
    if (has_suffix(path, ".gguf")) {
        save_gguf(model, to, is_adapter, writes);
        return STATUS_OF(model);
    }
    if (is_adapter && !adapter_check(model, to))
        return STATUS_OF(model);
    staging stage;
    if (staging_begin(model, path, is_adapter, &stage) && writes) {
        stage_companions(&stage, model->folder);
        if (is_adapter) {
            stage_adapter(model, &stage);
        } else { // timm reads no shards
            stage_weights(model, &stage, is_timm(model) ? INT64_MAX : chosen.shard_bytes);
            stage_json(&stage, CONFIG_FILE, saved_config(model));
        }
    }
    return staging_end(&stage, writes);
}

nn_status nn_pretrained_save(nn_pretrained *model, const char *path,
                             const nn_pretrained_save_options *options)
{
    return save(model, path, options, true);
}

nn_status nn_pretrained_check_save(nn_pretrained *model, const char *path,
                                   const nn_pretrained_save_options *options)
{
    return save(model, path, options, false);
}
