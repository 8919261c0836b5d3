// Opening a folder as a model, readying it for training, and saving it.
#include "fit/tuning/tuning.h"
#include "models/adapter.h"

#include <stdlib.h>
#include <zlib.h>

enum { USUAL_RANK = 16 };

static const nn_open_options default_options = {
    .size = sizeof default_options, .lora_rank = NN_FIT_CHOOSE, .choose_precision = true};

void nn_open_options_init(nn_open_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

void tuning_free(tuning *tuned)
{
    if (!tuned)
        return;
    free(tuned->answer.text);
    free(tuned);
}

nn_pretrained *nn_model_pretrained(const nn_model *model)
{
    return model && model->tuned ? model->tuned->pretrained : NULL;
}

// Has one of this library's objects end with the model, and returns it.
static void *keep_with(nn_model *model, void *object)
{
    if (object)
        nn_append(object_layer(model), object_layer(object));
    return object;
}

nn_tokenizer *tokenizer_of(nn_model *model)
{
    tuning *tuned = model->tuned;
    if (!tuned->tokenizer)
        tuned->tokenizer = keep_with(model, nn_tokenizer_read(model->to.nn, tuned->info.folder));
    return tuned->tokenizer;
}

nn_chat *chat_of(nn_model *model)
{
    tuning *tuned = model->tuned;
    if (!tuned->chat)
        tuned->chat = keep_with(model, nn_chat_read(model->to.nn, tuned->info.folder));
    return tuned->chat;
}

// ---- The device ---------------------------------------------------------------------------------

// Any published model has products as large as this one. It is shown before the weights are loaded,
// so that they need not move.
static void suit_device(nn_context *nn)
{
    enum { TOKENS = 2048, WIDTH = 1024 };
    nn_scope scope = nn_scope_begin(nn);
    nn_suit_device(nn_matmul(nn_ones(nn, NN_F32, NN_SHAPE(TOKENS, WIDTH)),
                             nn_ones(nn, NN_F32, NN_SHAPE(WIDTH, WIDTH))));
    nn_scope_end(scope);
}

// Of a CPU's units, only AMX is known to make a step faster.
static bool multiplies_bf16(nn_context *nn)
{
    json_t *details = json_loads(nn_context_device_details(nn), 0, NULL);
    const char *units = json_string_value(json_object_get(details, "matrix_units"));
    const char *cpu_unit = json_string_value(json_object_get(details, "bf16"));
    bool found = (units && has_prefix(units, "bf16")) || (cpu_unit && has_prefix(cpu_unit, "amx"));
    json_decref(details);
    return found;
}

// ---- Loading ------------------------------------------------------------------------------------

static void quantize_linear(void *user, const char *path, nn_layer *linear)
{
    (void)path;
    nn_quantize(linear, "weight", ((const nn_open_options *)user)->bits);
}

// An embedding unpacks only the rows that it needs, so 8 bits cost no time. That does not hold if
// it is the output layer too. It is a language model's first weight.
static void quantize_embedding(nn_model *model)
{
    const model_weight *table = model->tuned->pretrained->weights.items;
    short_text name = full_name(table);
    if (!table->is_foreign && !nn_is_same(nn_layer_variable(model->network, name.text),
                                          nn_layer_variable(model->network, "lm_head.weight")))
        nn_quantize(model->network, name.text, 8);
}

// Tells models of one size apart, by their first and last vectors.
static uint32_t fingerprint(nn_model *model)
{
    nn_state *parameters = nn_layer_parameters(model->network, NULL);
    nn_tensor ends[2] = {{0}};
    for (int32_t i = 0; i < nn_state_count(parameters); i++)
        if (nn_rank(nn_state_variable(parameters, i)) == 1)
            ends[is_given(ends[0])] = nn_state_variable(parameters, i);
    uLong checksum = 0;
    for (int32_t i = 0; i < COUNT_OF(ends) && is_given(ends[i]); i++) {
        size_t bytes = (size_t)nn_element_count(ends[i]) * nn_dtype_size(nn_dtype_of(ends[i]));
        Bytef *values = allocate(&model->to, bytes, 1);
        if (values && nn_to_data(ends[i], values, bytes) == NN_OK)
            checksum = crc32_z(checksum, values, bytes);
        free(values);
    }
    nn_state_destroy(parameters);
    return (uint32_t)checksum;
}

static bool check_options(const reporter *to, const nn_open_options *given)
{
    if (given->bits != 0 && given->bits != 4 && given->bits != 8)
        return BAD_ARGUMENT(to, "weights are quantised to 8 or 4 bits, not %d", given->bits);
    if (given->lora_rank < NN_FIT_CHOOSE || !(given->lora_alpha >= 0) || given->length < 0)
        return BAD_ARGUMENT(to, "the rank, alpha or length is out of range");
    return !given->bits || given->lora_rank != 0 ||
           BAD_ARGUMENT(to, "quantised weights cannot be trained, so they need a rank above 0");
}

static bool load(nn_model *model, const char *name)
{
    nn_context *nn = model->to.nn;
    tuning *tuned = model->tuned;
    nn_pretrained_options options;
    nn_pretrained_options_init(&options, sizeof options);
    options.adapter = tuned->options.adapter;
    options.on_linear = tuned->options.bits ? quantize_linear : NULL;
    options.user = &tuned->options;
    options.random_weights = options.convert = tuned->options.random_weights;
    options.dtype = nn_context_precision(nn) == NN_PRECISION_BF16 ? NN_BF16 : NN_F32;
    tuned->pretrained = keep_with(model, nn_pretrained_load(nn, name, &options));
    tuned->options.adapter = NULL; // the caller's
    model->network = nn_pretrained_network(tuned->pretrained);
    return nn_pretrained_describe(tuned->pretrained, &tuned->info, sizeof tuned->info) == NN_OK;
}

static void choose_what_trains(nn_model *model)
{
    tuning *tuned = model->tuned;
    const nn_open_options *given = &tuned->options;
    const nn_layer *loaded = any_adapter(tuned->pretrained);
    int32_t rank = given->lora_rank;
    if (rank == NN_FIT_CHOOSE && loaded)
        rank = (int32_t)layer_setting(loaded, "rank");
    else if (rank == NN_FIT_CHOOSE)
        rank = tuned->info.kind == NN_PRETRAINED_DECODER || given->bits ? USUAL_RANK : 0;
    if (!rank) {
        if (loaded)
            nn_lora_merge(model->network);
        nn_freeze(model->network, NULL, false);
    } else if (!loaded) {
        nn_pretrained_add_lora(tuned->pretrained, NULL, rank,
                               given->lora_alpha > 0 ? given->lora_alpha : 2.0 * rank);
    } else if (rank != layer_setting(loaded, "rank") ||
               (given->lora_alpha > 0 && given->lora_alpha != layer_setting(loaded, "alpha"))) {
        report(&model->to, NN_ERROR_ARGUMENT,
               "its adapter has rank %g and alpha %g, which training cannot change",
               layer_setting(loaded, "rank"), layer_setting(loaded, "alpha"));
    }
}

// It takes the place of a list of layers, which a resumed run must share with its checkpoint.
static void describe(nn_model *model)
{
    const tuning *tuned = model->tuned;
    const nn_layer *adapter = any_adapter(tuned->pretrained);
    char text[200] = "";
    append_text(text, sizeof text, "%s in ", tuned->info.family);
    if (tuned->options.bits)
        append_text(text, sizeof text, "%d bits", tuned->options.bits);
    else
        append_text(text, sizeof text, "%s", nn_dtype_name(tuned->info.dtype));
    if (adapter)
        append_text(text, sizeof text, " with adapters of rank %g and alpha %g",
                    layer_setting(adapter, "rank"), layer_setting(adapter, "alpha"));
    model->layers = copy_text(&model->to, text);
}

static nn_model *open_model(nn_context *nn, const char *name, const nn_open_options *options,
                            bool trains)
{
    nn_model *model = model_create_about(nn, name ? name : "model");
    tuning *tuned = model ? model->tuned = allocate(&model->to, 1, sizeof *tuned) : NULL;
    if (tuned) {
        tuned->options = default_options;
        sized_read(&tuned->options, sizeof tuned->options, options);
    }
    bool good = tuned && check_options(&model->to, &tuned->options);
    if (good && trains && nn_context_device_kind(nn) == NN_DEVICE_GPU)
        suit_device(nn);
    if (good && trains && tuned->options.choose_precision &&
        nn_context_precision(nn) == NN_PRECISION_FP32 && multiplies_bf16(nn))
        nn_set_precision(nn, NN_PRECISION_BF16);
    if (good && load(model, name)) {
        tuned->origin = fingerprint(model);
        if (tuned->options.bits && is_language_model(model))
            quantize_embedding(model);
        if (trains)
            choose_what_trains(model);
        describe(model);
        recipe_from_folder(model);
    }
    if (!nn_failed(nn))
        return model;
    nn_model_destroy(model);
    return NULL;
}

nn_model *nn_model_open(nn_context *nn, const char *name, const nn_open_options *options)
{
    return open_model(nn, name, options, false);
}

nn_model *nn_model_open_for_tuning(nn_context *nn, const char *name, const nn_open_options *options)
{
    return open_model(nn, name, options, true);
}

// ---- Training and saving ------------------------------------------------------------------------

nn_layer *changing_variables(nn_model *model)
{
    nn_layer *list = nn_layer_create(model->to.nn, "changing_variables", NULL, NULL);
    nn_state *parameters = nn_layer_parameters(model->network, NULL);
    for (int32_t i = 0; i < nn_state_count(parameters); i++)
        if (!nn_is_frozen(nn_state_variable(parameters, i)))
            nn_add_parameter(list, nn_state_name(parameters, i), nn_state_variable(parameters, i));
    nn_state_destroy(parameters);
    const nn_pretrained *pretrained = model->tuned->pretrained;
    for (int32_t i = 0; i < pretrained->weights.count; i++) {
        short_text name = full_name(&pretrained->weights.items[i]);
        if (pretrained->weights.items[i].is_buffer)
            nn_add_buffer(list, name.text, nn_layer_variable(model->network, name.text));
    }
    return list;
}

nn_status save_folder(nn_model *model, const char *path, bool writes)
{
    const tuning *tuned = model->tuned;
    if (path && (has_suffix(path, ".onnx") || has_suffix(path, ".safetensors")))
        report(&model->to, NN_ERROR_ARGUMENT, "is saved as a folder or a .gguf adapter, not as %s",
               path);
    nn_pretrained_save_options options;
    nn_pretrained_save_options_init(&options, sizeof options);
    options.merge = tuned->options.merge || tuned->info.kind != NN_PRETRAINED_DECODER;
    return (writes ? nn_pretrained_save : nn_pretrained_check_save)(tuned->pretrained, path,
                                                                    &options);
}

nn_status nn_model_check_save(nn_model *model, const char *path)
{
    if (STATUS_OF(model) != NN_OK)
        return STATUS_OF(model);
    return model->tuned ? save_folder(model, path, false) : nn_check_writable(model->to.nn, path);
}
