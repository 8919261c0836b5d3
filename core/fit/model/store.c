// Model files: safetensors or ONNX, with the recipe as metadata.
#include "fit/model/model.h"
#include "fit/tuning/tuning.h"
#include "formats/weights/weights.h"
#include "onnx/encode.h"

#include <nngrad/io/onnx.h>
#include <nngrad/ops.h>

#include <stdlib.h>

#define LIST_KEY "nngrad.layer_list"
#define ONNX_ARRAY "nngrad.onnx"

// ---- Saving -------------------------------------------------------------------------------------

void model_describe(nn_model *model, nn_arrays *arrays)
{
    format_stamp(arrays);
    if (layers_can_be_described(model->network))
        metadata_set_json(arrays, LAYERS_KEY, layers_to_json(&model->to, model->network));
    if (model->layers)
        nn_arrays_set_metadata(arrays, LIST_KEY, model->layers);
    metadata_set_json(arrays, DATA_KEY, recipe_to_json(&model->form));
}

static void embed_onnx(nn_model *model, nn_arrays *arrays)
{
    spool file;
    spool *bytes = arrays && onnx_encode(model->network, &file) ? arrays_keep(arrays, file) : NULL;
    if (bytes)
        arrays_append(arrays, span_of(ONNX_ARRAY), NN_SHAPE((int64_t)file.bytes),
                      (stored_elements){.file = bytes, .type = element_of_dtype(NN_U8)});
}

static void save_safetensors(nn_model *model, const char *path)
{
    if (!is_onnx(model->network) && !layers_can_be_described(model->network))
        report(&model->to, NN_ERROR_UNSUPPORTED,
               "its layers are not all built in, so a safetensors file cannot rebuild them: end "
               "the name in .onnx");
    nn_arrays *arrays = arrays_create(model->to.nn, "model_save");
    model_describe(model, arrays);
    arrays_add_layer(arrays, model->network);
    if (is_onnx(model->network))
        embed_onnx(model, arrays);
    nn_arrays_write(arrays, path);
    nn_arrays_destroy(arrays);
}

// Also after a failure, which would otherwise block the call.
static void restore_precision(nn_context *nn, nn_precision precision)
{
    error_state failure = {nn_error_code(nn), ""};
    append_text(failure.message, sizeof failure.message, "%s", nn_error_message(nn));
    nn_clear_error(nn);
    nn_set_precision(nn, precision);
    if (failure.code != NN_OK)
        nn_fail(nn, failure.code, failure.message);
}

static void save_onnx(nn_model *model, const char *path)
{
    char *description = dump_json(&model->to, recipe_to_json(&model->form));
    nn_onnx_options options;
    nn_onnx_options_init(&options, sizeof options);
    options.metadata = (const char *[]){FORMAT_KEY, FORMAT_VERSION, DATA_KEY, description};
    options.metadata_count = 2;
    nn_scope scope = nn_scope_begin(model->to.nn);
    nn_tensor example = nn_zeros(model->to.nn, NN_F32, recipe_batch_shape(&model->form, 2));
    // Mixed precision is a way to train, and no part of the model.
    nn_precision precision = nn_context_precision(model->to.nn);
    nn_set_precision(model->to.nn, NN_PRECISION_FP32);
    nn_onnx_write(model->network, &example, !is_onnx(model->network), path, &options);
    restore_precision(model->to.nn, precision);
    nn_scope_end(scope);
    free(description);
}

nn_status nn_model_save(nn_model *model, const char *path)
{
    if (STATUS_OF(model) == NN_OK && model->tuned)
        return model->form.outputs.count ? save_classifier(model, path)
                                         : save_folder(model, path, true);
    if (STATUS_OF(model) == NN_OK && check_safetensors_path(model->to.nn, path))
        (path && has_suffix(path, ".onnx") ? save_onnx : save_safetensors)(model, path);
    return STATUS_OF(model);
}

// ---- Loading ------------------------------------------------------------------------------------

// Returns the network, or destroys it if the context has failed. The description may be NULL.
static nn_layer *with_recipe(const reporter *to, nn_layer *network, const char *description,
                             recipe *form)
{
    json_t *parsed = network && description ? parse_json(to, span_of(description), DATA_KEY) : NULL;
    if (parsed)
        recipe_from_json(to, parsed, form);
    json_decref(parsed);
    if (!nn_failed(to->nn))
        return network;
    nn_layer_destroy(network);
    return NULL;
}

// With the variables that were stored beside it.
static nn_layer *embedded_network(nn_arrays *arrays, const nn_array *file, const char *prefix)
{
    nn_layer *parsed = nn_onnx_parse(arrays->to.nn, file->data, file->bytes);
    nn_layer *network = nn_onnx_for_stored(parsed, arrays, prefix);
    nn_layer_destroy(parsed);
    return network;
}

static nn_layer *network_from_arrays(nn_arrays *arrays, recipe *form)
{
    const char *description = nn_arrays_metadata(arrays, DATA_KEY);
    bool embedded = nn_arrays_has(arrays, ONNX_ARRAY);
    if (STATUS_OF(arrays) != NN_OK ||
        !format_check(arrays, embedded ? DATA_KEY : LAYERS_KEY, "model"))
        return NULL;
    const nn_array *file = embedded ? nn_arrays_get(arrays, ONNX_ARRAY) : NULL;
    const char *prefix = nn_arrays_metadata(arrays, CHECKPOINT_KEY) ? "model." : "";
    nn_layer *network =
        file ? embedded_network(arrays, file, prefix) : layers_from_arrays(arrays, prefix);
    return with_recipe(&arrays->to, network, description, form);
}

nn_layer *read_network(nn_context *nn, const char *path, recipe *form)
{
    if (path && has_suffix(path, ".onnx")) {
        reporter to = {.nn = nn, .subject = path};
        nn_layer *network = nn_onnx_read(nn, path);
        format_check_version(&to, nn_onnx_metadata(network, FORMAT_KEY));
        return with_recipe(&to, network, nn_onnx_metadata(network, DATA_KEY), form);
    }
    nn_arrays *arrays = arrays_read(nn, path);
    nn_layer *network = network_from_arrays(arrays, form);
    nn_arrays_destroy(arrays);
    return network;
}

nn_layer *nn_load_network(nn_context *nn, const char *path)
{
    recipe form = {0};
    nn_layer *network = read_network(nn, path, &form);
    recipe_free(&form);
    return network;
}

static nn_model *finish_loading(nn_model *model, nn_layer *network, const char *subject)
{
    reporter to = {.nn = model->to.nn, .subject = subject};
    if (network && !model->form.inputs.count)
        report(&to, NN_ERROR_FORMAT,
               "holds a network, but not how to prepare data for it: give it arrays with --input");
    return model_complete_for(model, network, NULL);
}

nn_model *nn_arrays_model(nn_arrays *arrays)
{
    nn_model *model = arrays ? model_create(arrays->to.nn) : NULL;
    if (!model)
        return NULL;
    const char *list = nn_arrays_metadata(arrays, LIST_KEY);
    model->layers = list ? copy_text(&arrays->to, list) : NULL;
    return finish_loading(model, network_from_arrays(arrays, &model->form), arrays->to.subject);
}

nn_model *nn_model_load(nn_context *nn, const char *path)
{
    if (nn_pretrained_recognize(path))
        return nn_model_open(nn, path, NULL);
    if (path && has_suffix(path, ".onnx")) {
        nn_model *model = model_create(nn);
        return model ? finish_loading(model, read_network(nn, path, &model->form), path) : NULL;
    }
    nn_arrays *arrays = arrays_read(nn, path);
    nn_model *model = nn_arrays_model(arrays);
    nn_arrays_destroy(arrays);
    return model;
}
