// Model files: the weights, with the layers and the recipe as metadata.
#include "model/model.h"
#include "weights/weights.h"

#include <stdlib.h>

#define DATA_KEY "nngrad.data"
#define LIST_KEY "nngrad.layer_list"

void model_describe(nn_model *model, nn_arrays *arrays)
{
    format_stamp(arrays);
    if (layers_can_be_described(model->network))
        metadata_set_json(arrays, LAYERS_KEY, layers_to_json(&model->to, model->network));
    if (model->layers)
        nn_arrays_set_metadata(arrays, LIST_KEY, model->layers);
    metadata_set_json(arrays, DATA_KEY, recipe_to_json(&model->form));
}

nn_status nn_model_save(nn_model *model, const char *path)
{
    if (STATUS_OF(model) != NN_OK || !check_safetensors_path(model->to.nn, path))
        return STATUS_OF(model);
    if (!layers_can_be_described(model->network))
        report(&model->to, NN_ERROR_UNSUPPORTED,
               "its layers are not all built in, so a safetensors file cannot rebuild them: end "
               "the name in .onnx");
    nn_arrays *arrays = arrays_create(model->to.nn, "model_save");
    nn_state *state = nn_layer_state(model->network);
    model_describe(model, arrays);
    nn_arrays_add_state(arrays, state, NULL);
    nn_arrays_write(arrays, path);
    nn_state_destroy(state);
    nn_arrays_destroy(arrays);
    return STATUS_OF(model);
}

nn_model *nn_arrays_model(nn_arrays *arrays)
{
    if (STATUS_OF(arrays) != NN_OK || !format_check(arrays, DATA_KEY, "model"))
        return NULL;
    nn_model *model = model_create(arrays->to.nn);
    if (!model)
        return NULL;
    json_t *description = metadata_json(arrays, DATA_KEY);
    const char *prefix = nn_arrays_metadata(arrays, CHECKPOINT_KEY) ? "model." : "";
    nn_layer *network = description && recipe_from_json(&arrays->to, description, &model->form)
                            ? layers_from_arrays(arrays, prefix)
                            : NULL;
    json_decref(description);
    const char *list = nn_arrays_metadata(arrays, LIST_KEY);
    model->layers = list ? copy_text(&arrays->to, list) : NULL;
    model = model_complete(model, network);
    if (!model)
        nn_layer_destroy(network);
    return model;
}

nn_model *nn_model_load(nn_context *nn, const char *path)
{
    nn_arrays *arrays = arrays_read(nn, path);
    nn_model *model = nn_arrays_model(arrays);
    nn_arrays_destroy(arrays);
    return model;
}
